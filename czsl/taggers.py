"""The three ways to get a tagger: load one, train one, or make one from names."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pipeline.core.storage.caches import user_cache
from pipeline.core.storage.paths import expanded
from pipeline.core.wording import Caller, called_from
from pipeline.runtime.model_files import read_model
from pipeline.runtime.stream import Images
from pipeline.runtime.tagger import Tagger
from pipeline.training.tagging.opening import open_tagger

Names = str | Path | Iterable[str]


def load(folder: str | Path, device: str = "auto") -> Tagger:
    """Open a folder that `save`, `czsl-stage fit` or `export` wrote. It needs no workspace and no network."""
    return open_tagger(read_model(expanded(folder)), device, origin=expanded(folder))


def train(
    data: Any,
    *,
    corrections: Sequence[Any] | str | Path = (),
    unlabelled: Images | None = None,
    model: str = "facet",
    mode: str = "ff",
    seed: int = 0,
    refit: bool | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    skip_bad_images: bool = False,
    attributes: str | Sequence[str] | None = None,
    states: Names | None = None,
    objects: Names | None = None,
    encoding: str | None = None,
    images: str | Path | None = None,
    **params: Any,
) -> Tagger:
    """Train an open-world model on labelled photos. It needs no workspace, git or DVC.

    `data` is the path of anything that `czsl-stage add` reads, or a DataFrame with a table's columns, and `corrections`
    are later ones. `state_column`, which may be a list, `group_column` and the like name its columns. Any other keyword
    is a section of params.yaml, such as `extract={"fast": True}`. With `refit` the model is measured and then trained
    on every photo, which is the default unless the data has a test split. Features are kept in the folder `cache`, if
    one is given, so that the next call encodes only new photos. `states` and `objects` name further labels, which have
    no photo yet. The backbone is SigLIP; `extract={"backbone": "timm/resnet18.a1_in1k"}` is much faster.
    `images` is the folder in which to look for a table's photos, and `encoding` that of a table which is not Unicode.
    `attributes` names the columns to learn, of which none need be an object. `mode="adapters"` first tunes a few
    weights of the backbone, as docs/adapters.md explains. `unlabelled` are photos without labels, as `predict` takes
    them. They are used only if held-out labels show that they help, and the tagger's `summary` says whether they were.
    """
    from pipeline.training.tagging.from_photos import Request, train_on_photos

    tables = [data, *(corrections if isinstance(corrections, list | tuple) else [corrections])]
    keywords = params | {"encoding": encoding, "images": images, "attributes": attributes}
    request = Request(
        tables, model, mode, seed, refit, device, cache, skip_bad_images, states, objects, keywords, unlabelled
    )
    with called_from(Caller.PYTHON):
        trained, _ = train_on_photos(request)
    return open_tagger(trained, device, expanded(cache) if cache else None)


def from_names(
    states: Names,
    objects: Names,
    *,
    device: str = "auto",
    cache: str | Path | None = None,
    encoding: str | None = None,
    **params: Any,
) -> Tagger:
    """Tag with no labelled photo, by SigLIP's reading of the names. The scores are not calibrated.

    `states` and `objects` are lists of names, or paths of files with one on each line. The keywords `extract` and
    `embed` are those sections of params.yaml. Text embeddings are kept in `cache`, or else in the user's cache folder.
    `encoding` is that of a file which is not Unicode.
    """
    from pipeline.training.tagging.from_names import model_from_names

    folder = expanded(cache) if cache else user_cache()
    with called_from(Caller.PYTHON):
        return open_tagger(model_from_names(states, objects, device, folder, encoding, params), device, folder)

"""fit: from labelled photos to an export and its review page, with no workspace."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from pipeline.devices import tune_for_training
from pipeline.errors import CzslError, counted
from pipeline.review.mistakes import suspects
from pipeline.review.model_page import held_out_table, model_page
from pipeline.settings.data import Source, extract_flags, extract_from_flags
from pipeline.tagging.export import require_replaceable
from pipeline.tagging.training import Request, train_export

PAGE, TABLE = "review.html", "held-out.csv"


def fit(
    source: Source, folder: Path, backbone: str | None = None, cache: Path | None = None, fast: bool = False
) -> str:
    """Returns the closing lines. Features are kept in `cache`, or else in the user's cache folder."""
    require_replaceable(folder, alone=False)
    tune_for_training()
    tables, given = [source.path, *source.corrections], {f"{role}_column": name for role, name in source.columns}
    given |= {"encoding": source.encoding, "images": source.images}
    request = Request(
        tables,
        refit=True,
        cache=cache or user_cache_path("czsl"),
        skip_bad=source.skip_bad_images,
        names=(source.states, source.objects),
        given=given | {"extract": extract_from_flags(backbone, fast)},
    )
    try:
        export, review = train_export(request, "fit")
    except CzslError as error:  # its remedy is worded for a workspace
        raise type(error)(re.sub(r"extract\.backbone( in params\.yaml)?", "--backbone", str(error))) from error
    flags = [*source.flags(), *extract_flags(backbone, fast), *[f"--cache={cache}"] * bool(cache)]
    assert review is not None
    command = shlex.join(["czsl-stage", "fit", *tables, "FILE", str(folder), *flags])
    page = model_page(review, f"Review of {folder.resolve().name}", command)
    replace(export, command=command).write(folder, {PAGE: page.html(), TABLE: held_out_table(review).encode()})
    doubted = counted(len(suspects(review).rows), review.unit)
    return "\n".join(
        [*review.summary(), f"Open {folder / PAGE} to see its mistakes, and {doubted} that may be mislabelled."]
    )

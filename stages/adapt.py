"""adapt: learn a new vocabulary from a few labelled photos, with a dataset's few-shot model."""

import logging
import math
import tempfile
from pathlib import Path

import numpy as np

from pipeline.datasets.manifest import Manifest
from pipeline.devices import choose_device
from pipeline.episodes.metrics import summarise
from pipeline.errors import CzslError
from pipeline.features.encoder import Encoder
from pipeline.labels.vectors import embed_labels
from pipeline.models.fine_tuned import FineTunedEpisodic
from pipeline.settings.data import Columns, EmbedSettings
from pipeline.settings.episodic import MetaSchedule
from pipeline.settings.registry import episodic_entry
from pipeline.sources.assemble import check_images
from pipeline.sources.layouts import read_layout
from pipeline.storage.arrays import read_arrays
from pipeline.tagging.few_shot import FewShotTagger
from pipeline.training.building import build_episodic_model, with_weights
from pipeline.training.checkpoint import read_checkpoint
from stages.choose import Wanted, best_run, finished
from stages.evaluate_episodic import EPISODE_OUTCOMES
from stages.feeding import pretrained_backbone
from stages.train_episodic import Variant, variants, why_skipped
from stages.workspace.layout import EPISODIC, Run, Workspace

log = logging.getLogger(__name__)

# The inner step holds a map of this many photos × pairs × channels.
MAX_PHOTO_PAIRS = 500_000


def adapted_tagger(workspace: Workspace, wanted: Wanted, support_path: Path, columns: Columns) -> FewShotTagger:
    with tempfile.TemporaryDirectory() as folder:
        support = _read_support(support_path, columns, Path(folder))
        run, variant = _choose(workspace, wanted, len(support.rows) / len(np.unique(support.pairs)))
        path = workspace.weights_file(run, variant.file_stem)
        card, weights = read_checkpoint(path)
        model = with_weights(build_episodic_model(card), weights, path)
        if isinstance(model, FineTunedEpisodic):
            network, model = model.backbone.network, model.head
        else:
            network = pretrained_backbone(workspace, card.recipe)
        read = card.recipe.columns(episodic_entry(run.model).stages)
        # The vectors must come from where training's did, but the new labels may need spellings of their own.
        spellings = workspace.params.for_dataset(run.dataset).embed.spellings
        embedding = EmbedSettings(**card.labels["embed"] | {"spellings": spellings})
        vectors = embed_labels(support.states, support.objects, embedding, workspace.root)
        encoder = Encoder(network, card.recipe, choose_device(workspace.params.device))
        return FewShotTagger(model, encoder, read, support, vectors, MetaSchedule(**card.schedule), card.meta_learned)


def _read_support(path: Path, columns: Columns, scratch: Path) -> Manifest:
    listing = read_layout(path.absolute(), columns, scratch)
    check_images(listing, scratch / "inventory.json", 0, "Mend or remove them.")
    for finding in listing.findings:
        log.warning("%s: %s", finding.title, ", ".join(finding.items))
    support = Manifest(listing.rows, scratch)
    counts = f"{len(support.rows):,} photos of {len(support.states)} states and {len(support.objects)} objects"
    if len(support.rows) * len(support.states) * len(support.objects) > MAX_PHOTO_PAIRS:
        raise CzslError(
            f"{path} has {counts}, and their product is past the limit of {MAX_PHOTO_PAIRS:,} for few-shot learning. "
            "With this many, train a model: `czsl-stage add`, then `dvc repro`."
        )
    log.info("Learning from %s.", counts)
    return support


def _choose(workspace: Workspace, wanted: Wanted, shots: float) -> tuple[Run, Variant]:
    """Among the models trained at the K nearest to the support set's, the one with the best validation HM."""
    runs = wanted.runs(workspace, EPISODIC)
    if runs and (reason := why_skipped(workspace, runs[0], workspace.manifest(wanted.dataset))):
        raise CzslError(f"'{wanted.dataset}' has no few-shot model. {reason} Or adapt from another dataset's.")
    nearest = min(workspace.params.for_dataset(wanted.dataset).episodes.shots, key=lambda k: abs(math.log(k / shots)))
    merits: dict[Run, dict[Variant, float]] = {run: {} for run in runs}
    for run in runs:
        for variant in variants(workspace, run):
            if variant.shots == nearest and (path := workspace.scores_file(run, variant.file_stem)).exists():
                merits[run][variant] = summarise(read_arrays(path, EPISODE_OUTCOMES)[0]["val"])["HM"].value
    done = finished(runs, lambda run: bool(merits[run]), wanted, "few-shot")
    run = best_run({run: max(merits[run].values()) for run in done}, f"HM at K = {nearest}")
    return run, max(merits[run], key=merits[run].__getitem__)

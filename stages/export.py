"""export: gather a trained model, its backbone and its validation curve into one bundle."""

import logging
from dataclasses import replace
from pathlib import Path

from pipeline.datasets.manifest import Manifest
from pipeline.errors import CzslError
from pipeline.evaluation.blend import Blend
from pipeline.storage.arrays import under
from pipeline.tagging.bundle import Bundle, require_replaceable
from pipeline.training.checkpoint import Card, read_card, read_checkpoint
from stages.choose import Wanted, best_run, finished
from stages.evaluate import open_study
from stages.train import searched, trained, trained_run
from stages.workspace.freshness import require_scored
from stages.workspace.layout import OPEN_WORLD, Run, Workspace

log = logging.getLogger(__name__)


def export(workspace: Workspace, wanted: Wanted, folder: Path, refit: bool) -> None:
    require_replaceable(folder)
    make_bundle(workspace, wanted, refit).write(folder)
    log.info("Exported to %s. Tag photos with `czsl-stage predict --from %s PATH`.", folder, folder)


def make_bundle(workspace: Workspace, wanted: Wanted, refit: bool = False) -> Bundle:
    from pipeline.training.progress import as_arrays
    from stages.feeding import pretrained_backbone

    if reason := workspace.manifest(wanted.dataset).why_no_open_world:
        raise CzslError(f"'{wanted.dataset}' has no model to tag with. {reason} Add photos, or use `czsl-stage adapt`.")
    settings = workspace.params.for_dataset(wanted.dataset)
    gamma = (settings.gamma2, settings.gamma3)
    runs = finished(
        wanted.runs(workspace, OPEN_WORLD), lambda x: workspace.scores_file(x).exists(), wanted, "open-world"
    )
    evaluations, outcomes, scored = {}, {}, {}
    for run in runs:
        study, about = open_study(workspace, run)
        evaluations[run], scored[run] = study.evaluation("val", Blend.of(*gamma)), about["checkpoint"]
        outcomes[run] = study.outcomes("val", Blend.of(*gamma))
    has_auc = evaluations[runs[0]].figures()["AUC"] is not None
    run = best_run({run: found.merit() for run, found in evaluations.items()}, "AUC" if has_auc else "accuracy")
    checkpoint = workspace.weights_file(run)
    card, weights = read_checkpoint(checkpoint)
    require_scored(checkpoint, run, scored[run])
    if refit:
        card, weights = read_checkpoint(_refitted(workspace, run, card))
    if card.end_to_end is None:
        head, backbone = weights, as_arrays(pretrained_backbone(workspace, card.recipe).state_dict())
    else:
        head, backbone = under(weights, "head."), under(weights, "backbone.network.")
    return Bundle(card, head, backbone, gamma, evaluations[run].exact_curve(), refit, outcomes[run])


def _refitted(workspace: Workspace, run: Run, card: Card) -> Path:
    """Trained again on every labelled photo, for as many epochs as validation chose."""
    manifest = workspace.manifest(run.dataset)
    everything = Manifest([row._replace(split="train") for row in manifest.rows], manifest.folder, manifest.imageless)

    def on_everything(chosen: Card, head: Path | None) -> Path:
        again = replace(
            chosen,
            schedule=chosen.schedule | {"epochs": chosen.best_round},
            seen_pairs=everything.pairs_of("train").tolist(),
            manifest=everything.digest,
            history=[],
            best_round=0,
            search=[],
        )
        return trained(workspace, run.dataset, everything, again, head)

    log.info("Training again on all %s photos, for %d epochs.", f"{len(manifest.rows):,}", card.best_round)
    head = None
    if card.end_to_end is not None and card.end_to_end["warm_start"]:
        cached = trained_run(workspace, run._replace(mode="ff"), manifest, searched(workspace, run, manifest).best)
        head = on_everything(read_card(cached), None)
    return on_everything(card, head)

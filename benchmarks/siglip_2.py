"""SigLIP 2 beside SigLIP, both with `fast`, on the val split of each MANIFEST, as CSV. No test photo is read.

A MANIFEST is a workspace's data/raw/NAME/manifest.csv. The Spanish names and prompts are those of spanish.json. Facet's
figure is its open-world AUC, as the mean over the seeds. That of names alone is the share of photos with both labels
right, with no bias.
"""

import csv
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from pipeline.core.devices import tune_for_training
from pipeline.core.settings.data import EmbedSettings, ExtractSettings
from pipeline.core.storage.caches import user_cache
from pipeline.data.manifest import Manifest, read_manifest
from pipeline.evaluation.blend import PAPER_BLEND
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.protocol import Evaluation
from pipeline.models.registry import model_entry
from pipeline.training.dataset import Dataset
from pipeline.training.inference import score_split
from pipeline.training.open_world import train_open_world
from pipeline.training.params import DatasetParams
from pipeline.training.tagging.photos import extracted_datasets

BACKBONES = {"SigLIP": "google/siglip-base-patch16-224", "SigLIP 2": "google/siglip2-base-patch16-224"}
SPANISH = json.loads(Path(__file__).with_name("spanish.json").read_bytes())
LANGUAGES = {
    "English": EmbedSettings(),
    "Spanish": EmbedSettings(prompts=SPANISH["prompts"], spellings=SPANISH["spellings"]),
}


def without_test(manifest: Manifest, train_step: int) -> Manifest:
    """Return the val photos, and the train photos whose row is a multiple of `train_step`."""
    rows = enumerate(manifest.rows)
    return replace(
        manifest, rows=[x for n, x in rows if x.split == "val" or (x.split == "train" and n % train_step == 0)]
    )


def on_validation(data: Dataset, model: str, seed: int = 0) -> Evaluation:
    trained = train_open_world(data, model, seed=seed)
    scores = score_split(trained.model, data.source(model_entry(model), trained.metadata), data.manifest, "val")
    return Evaluator(data.manifest, {"val": scores}).evaluation("val", PAPER_BLEND)


def figures(manifest: Manifest, backbone: str, embed: EmbedSettings, seeds: int) -> list[str]:
    """Return Facet's AUC, or a dash without seeds, and the accuracy of names alone."""
    params = DatasetParams(extract=ExtractSettings(backbone=backbone, fast=True), embed=embed)
    with tempfile.TemporaryDirectory() as folder:
        (data,) = extracted_datasets([manifest], params, Path.cwd(), Path(folder), user_cache(), "cpu")
        areas = [on_validation(data, "facet", seed).metrics()["AUC"] or 0 for seed in range(seeds)]
        accuracy = on_validation(data, "zero-shot").metrics_at(0)["accuracy"]
    return [f"{np.mean(areas):.1f}" if areas else "–", f"{accuracy:.1f}"]


@click.command(help=__doc__)
@click.argument("manifests", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--train-step", default=1, show_default=True, help="Train on every Nth photo only.")
@click.option("--seeds", default=1, show_default=True, help="With 0, names alone are measured.")
def main(manifests: list[Path], train_step: int, seeds: int) -> None:
    tune_for_training()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    columns = [f"{model}, {title}" for model in ("Facet", "Names alone") for title in BACKBONES]
    writer.writerow(["Dataset", "Language", *columns])
    for path in manifests:
        manifest = without_test(read_manifest(path), train_step)
        for language, embed in LANGUAGES.items():
            facet, names = zip(*(figures(manifest, x, embed, seeds) for x in BACKBONES.values()), strict=True)
            writer.writerow([f"`{path.absolute().parent.name}`", language, *facet, *names])
            sys.stdout.flush()


if __name__ == "__main__":
    main()

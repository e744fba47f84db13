"""What adapters gain and what they cost, as CSV. Run it in a workspace that lists the mode `adapters`."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import click
import pandas as pd

from pipeline.encoders.features.extraction import extract_features
from pipeline.encoders.features.store import FeatureStore
from pipeline.encoders.features.token_store import TokenStore
from pipeline.encoders.features.versions import store_folder
from pipeline.encoders.tokens import first_tuned_level
from pipeline.training.adapters.tuned_dataset import tuned_dataset
from pipeline.training.adapters.tuning import tune_adapters
from pipeline.training.checkpoint import read_metadata
from pipeline.training.params import ADAPTERS, CACHED
from stages.dvc.inputs import open_dataset
from stages.workspace.layout import Run
from stages.workspace.opening import open_workspace
from stages.workspace.stage_table import OPEN_WORLD

# The runs of the table of gains. The last two are the plugins of attention_pooling.py.
COLUMNS = {
    "Facet, frozen": ("facet", CACHED),
    "Facet, adapters": ("facet", ADAPTERS),
    "Probe on the embedding": ("embedding-probe", CACHED),
    "Probe with attention pooling": ("attention-pooling", CACHED),
}


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("datasets", nargs=-1, required=True)
def gains(datasets: list[str]) -> None:
    """Print each run's open-world AUC on validation, from its checkpoint. It needs only the stage `train`."""
    rows = []
    for dataset in datasets:
        workspace, row = open_workspace(dataset), {"Dataset": "UT-Zappos" if dataset == "zappos" else f"`{dataset}`"}
        for column, run in COLUMNS.items():
            path = workspace.weights_file(Run(dataset, OPEN_WORLD, *run))
            row[column] = validation_area(path) if path.exists() else "–"
        rows.append(row)
    pd.DataFrame(rows).to_csv(sys.stdout, index=False)


def validation_area(checkpoint: Path) -> str:
    """Return the checkpoint's score. With adapters it is the tuned model's, even if the frozen one was kept."""
    metadata = read_metadata(checkpoint)
    return f"{metadata.adapters['tuned'] if metadata.adapters else metadata.merit:.1f}"


@main.command()
@click.argument("dataset")
@click.option("--photos", default=384, show_default=True, help="How many training photos to time it on.")
def costs(dataset: str, photos: int) -> None:
    """Print how many photos a second each step takes, with an empty cache and with the time to load the tower."""
    data = open_dataset(open_workspace(dataset), dataset)
    spec, settings = data.spec, data.params.adapters.model_copy(update={"epochs": 1, "photos_per_pair": None})
    rows = data.manifest.indices("train")
    sample = replace(data.manifest, rows=[data.manifest.rows[row] for row in rows[:: len(rows) // photos][:photos]])
    level, times = first_tuned_level(spec, settings.blocks, data.device), [time.perf_counter()]
    with tempfile.TemporaryDirectory() as temporary:
        folder, params = Path(temporary), data.params.model_copy(update={"adapters": settings})
        data = replace(data, manifest=sample, params=params, cache=folder, scratch=folder, features=folder / "all.h5")
        TokenStore(folder, spec, level).fill(sample, data.encoder, data.device)
        extract_features(sample, spec, FeatureStore(store_folder(folder, spec)), data.features, data.base, data.device)
        times.append(time.perf_counter())
        adapters = tune_adapters(data, [sample], level, 0)
        times.append(time.perf_counter())
        tuned_dataset(data, adapters)
        times.append(time.perf_counter())
    steps = ["Caching tokens and features", "One epoch of tuning", "Encoding with the tuned blocks"]
    speeds = photos / pd.Series(times).diff().dropna()
    pd.DataFrame({"Step": steps, "Photos a second": speeds.round().astype(int)}).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main()

"""How well `fit`'s model knows when it is wrong, as CSV, in percent.

It is fitted on TABLE's train and val photos and tags its test photos or, with `--split val`, on train and tags val.
OTHER is a table of photos of something else.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

from pipeline.core.settings.data import SIGLIP
from pipeline.evaluation.calibration import calibration_error
from pipeline.evaluation.review.accuracy import Review
from pipeline.evaluation.review.mistakes import suspects
from pipeline.runtime.tagger import Tagger
from pipeline.training.tagging.from_photos import Request, train_on_photos
from pipeline.training.tagging.opening import open_tagger

FEW_PHOTOS, SEEDS, PLANTED = 300, (0, 1, 2), 0.03
BLANK_FRAMES = [Image.new("RGB", (256, 384), x) for x in ("white", "black", "grey", "#ebebeb", "#f0eee8", "#c81e1e")]


def read(table: Path) -> pd.DataFrame:
    frame = pd.read_csv(table, keep_default_na=False)
    return frame.assign(image=[str(table.absolute().parent / image) for image in frame["image"]])


def figures(
    known: pd.DataFrame, new: pd.DataFrame, other: list[str], left_out: list[str], backbone: str, cache: Path
) -> Iterator[tuple[str, float]]:
    def fitted(frame: pd.DataFrame) -> tuple[Tagger, Review | None]:
        keywords = {"extract": {"backbone": backbone}}
        model, review = train_on_photos(Request([frame[["image", "state", "object"]]], cache=cache, keywords=keywords))
        return open_tagger(model, cache=cache, adds=True), review

    def tagged(tagger: Tagger, **options: Any) -> pd.DataFrame:
        tags = pd.DataFrame(tagger.predict(new["image"], details=True, **options))
        tags[["state_right", "object_right"]] = tags[["state", "object"]].values == new[["state", "object"]].values
        return tags.assign(right=tags["state_right"] & tags["object_right"])

    def error(tags: pd.DataFrame, label: str = "") -> float:
        return calibration_error(tags[f"{label}score"].values, tags[f"{label}right"].values)

    tags = tagged(tagger := fitted(known)[0])
    is_known = new.set_index(["state", "object"]).index.isin(known.set_index(["state", "object"]).index)
    for option, both in (("", tags), (", with `--unseen-share 0.05`", tagged(tagger, unseen_share=0.05))):
        yield f"both right, on known pairs{option}", 100 * both["right"][is_known].mean()
        yield f"both right, on new pairs{option}", 100 * both["right"][~is_known].mean()
    for label, name in (("", "the score"), ("state_", "`state_score`"), ("object_", "`object_score`")):
        yield f"AUROC of {name}", 100 * roc_auc_score(tags[f"{label}right"], tags[f"{label}score"])
        yield f"calibration error of {name}", error(tags, label)
    few = (fitted(known.sample(FEW_PHOTOS, random_state=seed))[0] for seed in SEEDS)
    yield f"calibration error, from {FEW_PHOTOS} photos", float(np.mean([error(tagged(x)) for x in few]))
    yield "photos of other things marked", 100 * np.mean([x.unfamiliar for x in tagger.predict(other, details=True)])
    yield "blank frames marked", 100 * np.mean([x.unfamiliar for x in tagger.predict(BLANK_FRAMES, details=True)])

    tags, is_left_out = tagged(fitted(known[~known["object"].isin(left_out)])[0]), new["object"].isin(left_out).values
    yield "left-out objects marked", 100 * tags["unfamiliar"][is_left_out].mean()
    yield "false alarms", 100 * tags["unfamiliar"][~is_left_out].mean()

    found = []
    for generator in map(np.random.default_rng, SEEDS):
        planted, states = (
            generator.choice(len(known), round(PLANTED * len(known)), replace=False),
            known["state"].tolist(),
        )
        for row in planted:
            states[row] = generator.choice(sorted(set(known["state"]) - {states[row]}))
        review = fitted(known.assign(state=states))[1]
        assert review is not None
        found.append(np.isin(planted, suspects(review).rows[: 2 * len(planted)]).mean())
    yield "planted wrong states found", 100 * float(np.mean(found))


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, path_type=Path))
@click.argument("other", type=click.Path(exists=True, path_type=Path))
@click.option("--left-out", required=True, help="Objects to leave out of one training, with commas between them.")
@click.option("--cache", type=Path, required=True, help="A folder that keeps the features.")
@click.option("--backbone", default=SIGLIP, show_default=True)
@click.option("--split", type=click.Choice(["val", "test"]), default="test", show_default=True)
def main(table: Path, other: Path, left_out: str, cache: Path, backbone: str, split: str) -> None:
    frame = read(table)
    known, new = frame[~frame["split"].isin([split, "test"])], frame[frame["split"] == split]
    for name, value in figures(known, new, read(other)["image"].tolist(), left_out.split(","), backbone, cache):
        click.echo(f'"{name}",{value:.1f}')


if __name__ == "__main__":
    main()

"""Attributes with several values: free tags against a logistic regression for each, and a few two-coloured products.

`tags` prints the rows of free-tags.csv, and `mixes` those of mixed-colours.csv.
"""

import csv
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from PIL import Image
from scipy.io import loadmat
from shops import Shop
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, log_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from pipeline.core.schema import BLANK, join_values, split_values
from pipeline.core.settings.data import SIGLIP, Columns
from pipeline.core.storage.caches import user_cache
from pipeline.data.photo_table import value_masks
from pipeline.runtime.spec import LAST_STAGE
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tagger import Tagger

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NO_GARMENTS = {"null", "skin", "hair"}
TEST_SHARE = 0.3
STRENGTHS = (0.001, 0.003, 0.01, 0.03)
# A tag with fewer training photos than this cannot be tuned by itself, and takes the middle strength.
LEAST_TO_TUNE = 6
SINGLES, MIXES = 1500, 60
OUTPUT = csv.writer(sys.stdout, lineterminator="\n")


def write_table(path: Path, rows: list[tuple]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def street_table(folder: Path, path: Path) -> Path:
    """Write the tags of Clothing Co-Parsing as a table. Half of its photos have them as masks."""
    names = [str(name[0]) for name in loadmat(folder / "label_list.mat")["label_list"][0]]
    rows: list[tuple] = [("image", "tags")]
    for file in sorted(folder.glob("annotations/*/*.mat"), key=lambda file: file.stem):
        content = loadmat(file)
        tags = {names[index] for index in np.unique(content.get("groundtruth", content.get("tags")))} - NO_GARMENTS
        rows.append((folder.absolute() / f"photos/{file.stem}.jpg", join_values(tags)))
    return write_table(path, rows)


def regression_probabilities(train: np.ndarray, has_tag: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return one tag's probabilities from a logistic regression whose strength three folds chose."""
    if not has_tag.any():
        return np.zeros(len(test))

    def loss(strength: float) -> float:
        model, folds = LogisticRegression(C=strength), KFold(3, shuffle=True, random_state=0)
        return log_loss(has_tag, cross_val_predict(model, train, has_tag, cv=folds, method="predict_proba"))

    strength = min(STRENGTHS, key=loss) if has_tag.sum() >= LEAST_TO_TUNE else STRENGTHS[len(STRENGTHS) // 2]
    return LogisticRegression(C=strength).fit(train, has_tag).predict_proba(test)[:, 1]


def tag_figures(truth: np.ndarray, probabilities: np.ndarray, is_tagged: np.ndarray) -> list[str]:
    """Return the figures in percent. Means over tags are over those that the test photos have."""
    shown = truth.any(axis=0)
    figures = [
        average_precision_score(truth[:, shown], probabilities[:, shown]),
        average_precision_score(truth, probabilities, average="micro"),
        f1_score(truth, is_tagged, average="micro"),
        f1_score(truth[:, shown], is_tagged[:, shown], average="macro"),
        (truth == is_tagged).all(axis=1).mean(),
    ]
    return [f"{100 * figure:.1f}" for figure in figures]


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=FOLDER)
def tags(folder: Path) -> None:
    """FOLDER is a checkout of bearpaw/clothing-co-parsing. The test photos are drawn at random, with their copies."""
    with tempfile.TemporaryDirectory() as scratch:
        shop = Shop([street_table(folder, Path(scratch, "street.csv"))], Columns(), SIGLIP, user_cache())
    is_test = (np.random.default_rng(0).random(shop.products.max() + 1) < TEST_SHARE)[shop.products]
    tagger = shop.fit([photo for photo, held in zip(shop.photos, is_test, strict=True) if not held])
    attribute, found = tagger.model.schema.states[0], shop.tags(tagger, np.flatnonzero(is_test), details=True)
    cells = [join_values(set(split_values(photo.state)) & set(attribute.labels)) for photo in shop.photos]
    truth = value_masks(attribute, cells)
    ours = np.array([list(tag.probabilities["tags"].values()) for tag in found])
    embeddings = shop.features[:, shop.spec.columns([LAST_STAGE])]
    embeddings = StandardScaler().fit(embeddings[~is_test]).transform(embeddings)
    columns = [regression_probabilities(embeddings[~is_test], own, embeddings[is_test]) for own in truth[~is_test].T]
    theirs = np.stack(columns, axis=1)
    OUTPUT.writerow(["Model", "AP, mean over tags", "AP, pooled", "F1, pooled", "F1, mean over tags", "Whole set"])
    OUTPUT.writerow(["czsl", *tag_figures(truth[is_test], ours, value_masks(attribute, [x.state for x in found]))])
    OUTPUT.writerow(["a logistic regression for each tag", *tag_figures(truth[is_test], theirs, theirs >= 0.5)])
    sure = value_masks(attribute, [tag.state for tag in map(SureTags(tagger.model, 0.9), found)])
    right, tagged = truth[is_test][sure].mean(), sure.any(axis=1).mean()
    click.echo(f"{tagger.summary}\nAt a precision of 0.9, {tagged:.1%} get a tag, and {right:.1%} are right.", err=True)


@main.command()
@click.argument("table", type=click.Path(exists=True, path_type=Path))
@click.option("--column", default="colour", show_default=True)
@click.option("--split", type=click.Choice(["val", "test"]), default="test", show_default=True)
def mixes(table: Path, column: str, split: str) -> None:
    """TABLE has splits. A made-up product is the left half of one photo and the right half of one in another colour."""
    columns, generator = Columns(state=column), np.random.default_rng(0)
    plain = Shop([table], columns, SIGLIP, user_cache())
    has_colour = np.array([photo.state != BLANK for photo in plain.photos])
    train, tested = (np.flatnonzero(has_colour & (plain.splits == name)) for name in ("train", split))
    train = generator.permutation(train)[:SINGLES]
    with tempfile.TemporaryDirectory() as scratch:
        rows: list[tuple] = [("image", column, "object")]
        for pool in (train, tested):
            for left in (plain.photos[row] for row in generator.choice(pool, 2 * MIXES, replace=False)):
                others = (plain.photos[row] for row in generator.permutation(pool))
                right = next((x for x in others if x.object == left.object and x.state != left.state), None)
                if right and len(rows) <= MIXES * (1 if pool is train else 2):
                    path = Path(scratch, f"{len(rows)}.png")
                    halves(left.image, right.image).save(path)
                    rows.append((path, join_values([left.state, right.state]), left.object))
        shop = Shop([table, write_table(Path(scratch, "mixes.csv"), rows)], columns, SIGLIP, user_cache())
        mixed_train, mixed_tested = np.split(np.arange(len(plain.photos), len(shop.photos)), [MIXES])
        OUTPUT.writerow(["A cell with two colours is", "One colour", "Two colours"])
        for name, as_sets in (("two values", True), ("a label of its own", False)):
            tagger = shop.fit([shop.photos[row] for row in (*train, *mixed_train)], as_sets)
            OUTPUT.writerow([name, *(f"{accuracy(shop, tagger, own):.1f}" for own in (tested, mixed_tested))])


def halves(left: str, right: str) -> Image.Image:
    picture = Image.open(left).convert("RGB")
    box = (picture.width // 2, 0, picture.width, picture.height)
    picture.paste(Image.open(right).convert("RGB").resize(picture.size).crop(box), box)
    return picture


def accuracy(shop: Shop, tagger: Tagger, rows: np.ndarray) -> float:
    labels = np.array([shop.photos[row].state for row in rows])
    return 100 * np.mean(labels == [tag.state for tag in shop.tags(tagger, rows)])


if __name__ == "__main__":
    main()

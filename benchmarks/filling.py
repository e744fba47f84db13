"""How right the cells of `predict --fill` are, whether a precision holds when known cells inform them, and its doubts.

TABLE has the columns image, state, colour and object, with a photo for each product. Each split trains on some of its
rows with SigLIP `fast`, and fills a column of other rows. A slip puts another row's label in a known cell. It writes
filling.csv into FOLDER, and prints how many cells are doubted.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import czsl
from pipeline.core.settings.data import SIGLIP
from pipeline.core.storage.caches import user_cache
from pipeline.runtime.filling.answers import Answerer
from pipeline.runtime.stream import refuse
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tagger import Tagger

COLUMNS, NAMES = ["state", "colour", "object"], ["pattern", "colour", "garment"]
PATTERN, COLOUR, GARMENT = range(3)
# The known columns, the share of slips in them, and the columns that are then filled.
CASES = {
    "nothing": ([], 0, [PATTERN, GARMENT]),
    "colour": ([COLOUR], 0, [PATTERN, GARMENT]),
    "garment": ([GARMENT], 0, [PATTERN]),
    "pattern and colour": ([PATTERN, COLOUR], 0, [GARMENT]),
    "garment, 5% slips": ([GARMENT], 0.05, [PATTERN]),
}
PRECISIONS = (0.9, 0.95)
CHECKED_ROWS = 200


def filled_cells(tagger: Tagger, rows: pd.DataFrame, generator: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Yield a record for each cell that is filled in each case, and for each known cell that is checked."""
    model, truth = tagger.model, rows[COLUMNS].to_numpy()
    answerers = [Answerer(model.schema, model.default_spaces, SureTags(model, precision)) for precision in PRECISIONS]
    batches = tagger.scored(map(Path, rows["image"]), model.default_spaces, None, refuse)
    photos = (batch.only([row]) for batch in batches for row in range(len(batch.images)))
    for number, (photo, labels) in enumerate(zip(photos, truth, strict=True)):
        for case, (places, slip_share, blank_places) in CASES.items():
            cells = truth[generator.integers(len(truth))] if generator.random() < slip_share else labels
            known = {place: [cells[place]] for place in places if cells[place]}
            tag = answerers[0].tag(photo, known)
            tags = [tag, *(answerer.sure_part(tag, known, 1) for answerer in answerers)]
            for place in blank_places:
                best, *sure = ([*own.states.values(), own.object][place] for own in tags)
                is_given = dict(zip(map(str, PRECISIONS), map(bool, sure), strict=True))
                yield {"filled": NAMES[place], "known": case, "right": best == labels[place]} | is_given
        for place in (PATTERN, GARMENT) if number < CHECKED_ROWS else ():
            slip = generator.choice(truth[truth[:, place] != labels[place], place])
            for kind, cell in (("as labelled", labels[place]), ("slip", slip)):
                known = {other: [label] for other, label in enumerate(labels) if label} | {place: [cell]}
                yield {"checked": kind, "doubted": any(answerers[0].doubts(photo, known, place))}


def summary(cells: pd.DataFrame) -> Iterator[dict[str, str]]:
    for (filled, known), own in cells.groupby(["filled", "known"], sort=False):
        row = {"filled": filled, "known": known, "right, %": f"{100 * own['right'].mean():.1f}"}
        for precision in PRECISIONS:
            given = own[own[str(precision)].astype(bool)]
            missed = (given.groupby("split")["right"].mean() < precision).sum()
            row[f"filled at {precision}, %"] = f"{100 * len(given) / len(own):.0f}"
            row[f"right at {precision}, %"] = f"{100 * given['right'].mean():.1f}" if len(given) else "–"
            row[f"splits below {precision}"] = str(missed)
        yield row


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--splits", default=5, show_default=True)
@click.option("--labelled", default=1000, show_default=True, help="Rows to train on.")
@click.option("--blank", default=800, show_default=True, help="Rows to fill.")
def main(table: Path, folder: Path, splits: int, labelled: int, blank: int) -> None:
    rows = pd.read_csv(table, keep_default_na=False)[["image", *COLUMNS]]
    rows["image"] = [str(table.parent.absolute() / image) for image in rows["image"]]
    records = []
    for split in range(splits):
        shuffled, extract = rows.sample(frac=1, random_state=split), {"backbone": SIGLIP, "fast": True}
        tagger = czsl.train(shuffled[:labelled], state_column=COLUMNS[:2], extract=extract, cache=user_cache())
        cells = filled_cells(tagger, shuffled[labelled : labelled + blank], np.random.default_rng(split))
        records += [record | {"split": split} for record in cells]
    frame = pd.DataFrame(records)
    result = pd.DataFrame(summary(frame)).sort_values("filled", ascending=False, kind="stable")
    result.to_csv(folder / "filling.csv", index=False)
    click.echo(result.to_string(index=False))
    for kind, own in frame.groupby("checked"):
        click.echo(f"Known cells, {kind}: {own['doubted'].mean():.1%} of {len(own):,} are doubted.")


if __name__ == "__main__":
    main()

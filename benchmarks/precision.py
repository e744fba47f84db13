"""How often `--precision` keeps its promise, and how much it publishes, over repeated draws of the labelled products.

Each draw trains as `fit` does on 500 products of TABLE, and tags up to 3,500 of the others. Hindsight is the most that
any threshold on the same scores could have published of those at the precision. It prints rows for precision.csv.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd
from shops import Shop

from pipeline.core.schema import BLANK
from pipeline.core.settings.data import SIGLIP, Columns
from pipeline.core.storage.caches import user_cache
from pipeline.runtime.sure_tags import SureTags

LABELLED, MOST_TAGGED = 500, 3500
PRECISIONS = (0.9, 0.95)


def hindsight(scores: np.ndarray, is_right: np.ndarray, precision: float) -> float:
    counts = np.arange(1, len(scores) + 1)
    return counts[is_right[np.argsort(-scores)].cumsum() >= precision * counts].max(initial=0) / len(scores)


def one_draw(shop: Shop, seed: int) -> Iterator[dict]:
    """Yield the figures of each attribute at each precision. A product has one photo here."""
    rows = np.random.default_rng(seed).permutation(np.unique(shop.products, return_index=True)[1])
    tagger, others = shop.fit([shop.photos[row] for row in rows[:LABELLED]]), rows[LABELLED:][:MOST_TAGGED]
    tags, labels = shop.tags(tagger, others), np.array([shop.photos[row].labels for row in others])
    is_right = np.array([[*tag.states.values(), tag.object] for tag in tags]) == labels
    scores = np.array([[*tag.state_scores.values(), tag.object_score] for tag in tags])
    for precision in PRECISIONS:
        sure = map(SureTags(tagger.model, precision), tags)
        is_published = np.array([[*tag.states.values(), tag.object] for tag in sure]) != ""
        for place, name in enumerate(tagger.model.schema.names):
            own = labels[:, place] != BLANK
            right, published = is_right[own, place], is_published[own, place]
            yield {
                "attribute": name,
                "precision": precision,
                "kept": right[published].sum() >= precision * published.sum(),
                "published": published.mean(),
                "hindsight": hindsight(scores[own, place], right, precision),
            }


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, path_type=Path))
@click.option("--backbone", default=SIGLIP, show_default=True)
@click.option("--draws", default=20, show_default=True)
def main(table: Path, backbone: str, draws: int) -> None:
    shop = Shop([table], Columns(), backbone, user_cache())
    figures = pd.DataFrame(row for seed in range(draws) for row in one_draw(shop, seed))
    output = csv.writer(sys.stdout, lineterminator="\n")
    output.writerow(["Attribute", "Asked", "Promise kept", "Published", "In hindsight", "Share of that"])
    for (name, precision), own in figures.groupby(["attribute", "precision"], sort=False):
        published, best = own["published"].mean(), own["hindsight"].mean()
        shares = (f"{share:.0%}" for share in (published, best, published / best))
        output.writerow([name, f"{precision:.0%}", f"{own['kept'].sum()} of {draws}", *shares])


if __name__ == "__main__":
    main()

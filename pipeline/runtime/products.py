"""One score for each product, from all of its photos."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline.evaluation.space import PairSpace
from pipeline.runtime.stream import OnError
from pipeline.runtime.tagger import Tagger
from pipeline.runtime.tags import Scored


class ScoredProduct(NamedTuple):
    """A product's place among those given, the photos that count for it, and their mean as a single image."""

    place: int
    photos: list[str]
    scored: Scored


def score_products(
    tagger: Tagger,
    products: Sequence[Sequence[str]],
    spaces: list[PairSpace],
    unseen_share: float | None,
    on_error: OnError,
) -> Iterator[ScoredProduct]:
    """Encode the products' photos, and yield their `product_scores`."""
    photos = (Path(photo) for own in products for photo in own)
    return product_scores(tagger.scored(photos, spaces, unseen_share, on_error), products)


def product_scores(batches: Iterable[Scored], products: Sequence[Sequence[str]]) -> Iterator[ScoredProduct]:
    """Yield the mean of its photos' probabilities for each product that has a readable photo."""
    for place, photos in photos_by_product(batches, products):
        used = photos_that_count(photos)
        yield ScoredProduct(place, [str(photo.images[0]) for photo in used], Scored.mean_of(used))


def photos_by_product(
    batches: Iterable[Scored], products: Sequence[Sequence[str]]
) -> Iterator[tuple[int, list[Scored]]]:
    """Yield a product's place with its scored photos. The batches keep the order, and lack the unreadable photos."""
    for place, group in itertools.groupby(_with_places(batches, products), key=lambda pair: pair[0]):
        yield place, [photo for _, photo in group]


def photos_that_count(photos: Sequence[Scored]) -> Sequence[Scored]:
    """Return a product's familiar photos. The others, such as a size chart, count only if it has none."""
    return [photo for photo in photos if not photo.unfamiliar[0]] or photos


def _with_places(batches: Iterable[Scored], products: Sequence[Sequence[str]]) -> Iterator[tuple[int, Scored]]:
    """Yield each scored photo after its product's place."""
    listed = ((place, Path(photo)) for place, photos in enumerate(products) for photo in photos)
    for batch in batches:
        for row, image in enumerate(batch.images):
            yield next(place for place, path in listed if path == image), batch.only([row])

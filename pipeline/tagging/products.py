"""One answer for each product, from all of its photos."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.tagging.tagger import Tagger
from pipeline.tagging.tags import Column, DetailedTag, OnError, Scored, detailed_tags


def tag_products(
    tagger: Tagger,
    products: Sequence[Sequence[str]],
    columns: list[Column],
    top_k: int,
    unseen_share: float | None,
    on_error: OnError,
) -> Iterator[tuple[int, list[str], list[DetailedTag]]]:
    """For each product with a readable photo: its place, the photos that its tags come from, and those tags.

    Their probabilities are averaged. Unfamiliar photos, such as a size chart, count only if there are no others.
    """
    expected = ((place, Path(photo)) for place, photos in enumerate(products) for photo in photos)
    batches = tagger.scored((Path(photo) for photos in products for photo in photos), columns, unseen_share, on_error)
    photos = (
        (next(place for place, path in expected if path == image), batch, index)
        for batch in batches
        for index, image in enumerate(batch.images)
    )
    for place, group in itertools.groupby(photos, key=lambda photo: photo[0]):
        read = [(batch, index) for _, batch, index in group]
        used = [(batch, index) for batch, index in read if not batch.unfamiliar[index]] or read
        means = [np.mean([x.probabilities[column][[i]] for x, i in used], axis=0) for column in range(len(columns))]
        first, index = used[0]
        scored = Scored([first.images[index]], means, first.unfamiliar[[index]])
        yield place, [str(x.images[i]) for x, i in used], next(detailed_tags(scored, columns, top_k))

"""Tag the labelled products that no model trained on, with each model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.errors import CzslError, counted, some_of
from pipeline.core.schema import BLANK, join_values
from pipeline.core.wording import option
from pipeline.data.listing import Listing
from pipeline.data.photo_table import Photo
from pipeline.data.reading.columns import column_key, id_key
from pipeline.data.splits.copies import duplicates_cover_whole_pairs
from pipeline.data.splits.lookalikes import find_lookalikes, signature_table
from pipeline.runtime.comparing.features import ROWS_AT_ONCE, PhotoFeatures, encode_for_each
from pipeline.runtime.comparing.matching import matched_columns
from pipeline.runtime.comparing.training_record import TrainingRecord
from pipeline.runtime.products import product_scores
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tagger import Tagger, images_at_once
from pipeline.runtime.tags import ranked_tags

# Why a photo is left out, as it ends a sentence that starts with their number.
SAME, COPY, PRODUCT, SHOT, SIBLING = (
    "in training",
    "resized or resaved from a training photo",
    "under the id of a training product",
    "as like a training photo as a repeated shot is",
    "of the same product as one of those",
)


class Entrant(NamedTuple):
    """A model under the name by which the user gave it, with the record of its training photos if there is one.

    `sure` holds its tags to a precision.
    """

    name: str
    tagger: Tagger
    record: TrainingRecord | None
    sure: SureTags | None = None


class Answer(NamedTuple):
    """What a model tags a product, by the attribute's place, and the part of that which is sure enough."""

    cells: list[str]
    sure_cells: list[str]


@dataclass(frozen=True)
class Trial:
    """Labelled products with each entrant's tags. A product is the photos that share a group and their labels.

    `columns` has, for each entrant, the place of the attribute that each of the listing's columns labels. Products with
    the same number in `clusters`, (products,), are variants or lookalikes. `left_out` counts photos by the reason.
    """

    listing: Listing
    entrants: Sequence[Entrant]
    columns: list[dict[int, int]]
    products: list[list[Photo]]
    clusters: np.ndarray
    tags: list[list[Answer]]
    left_out: Counter[str]

    @property
    def unit(self) -> str:
        return "product" if any(product[0].group for product in self.products) else "photo"

    @property
    def only_test_split(self) -> bool:
        return all(photo.split == "test" for photo in self.listing.photos)

    def labels(self, column: int) -> list[str]:
        """Return each product's label in one of the listing's columns. A blank one is empty."""
        cells = ["" if product[0].labels[column] == BLANK else product[0].labels[column] for product in self.products]
        for entrant, columns in zip(self.entrants, self.columns, strict=True):
            attribute = entrant.tagger.model.schema.attributes[columns[column]] if column in columns else None
            if attribute and attribute.several:  # a few rows may not show the reader that commas part values
                return [join_values(attribute.values_in(cell)) for cell in cells]
        return cells

    def answers(self, entrant: int, column: int, only_sure: bool = False) -> list[str]:
        """Return what an entrant tags each product in one of the listing's columns."""
        place = self.columns[entrant][column]
        return [(tag.sure_cells if only_sure else tag.cells)[place] for tag in self.tags[entrant]]


def run_trial(listing: Listing, entrants: Sequence[Entrant], unseen_share: float | None, scratch: Path) -> Trial:
    """Leave out what any entrant trained on, and tag the rest as `predict --sheet` would."""
    columns = [_columns_to_score(entrant, listing) for entrant in entrants]
    left_out: Counter[str] = Counter()
    photos = _without(listing, listing.photos, _recognised(listing, entrants), left_out)
    features = encode_for_each([entrant.tagger for entrant in entrants], [photo.image for photo in photos], scratch)
    shots = set[str]().union(*(_shots(listing, photos, *own) for own in zip(entrants, features, strict=True)))
    photos = _without(listing, photos, lambda photo: SHOT if photo.sha256 in shots else "", left_out)

    places: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for place, photo in enumerate(photos):
        places[photo.group or place, photo.labels].append(place)
    products = [[photos[place] for place in own] for own in places.values()]
    blocks = partial(features[0].blocks, [photo.image for photo in photos])
    groups = find_lookalikes([photo.as_row() for photo in photos], listing.signatures, listing.copies, blocks).groups
    clusters = np.unique([groups[own[0]] for own in places.values()], return_inverse=True)[1]
    tags = [
        list(_answers(entrant, own, products, unseen_share)) for entrant, own in zip(entrants, features, strict=True)
    ]
    return Trial(listing, entrants, columns, products, clusters, tags, left_out)


def _columns_to_score(entrant: Entrant, listing: Listing) -> dict[int, int]:
    schema = entrant.tagger.model.schema
    columns = matched_columns(schema, listing)
    if not columns:
        known = "; ".join(f"'{x.name}' as {some_of(x.real_labels, 5)}" for x in schema.attributes if x.real_labels)
        raise CzslError(
            f"{listing.origin} has none of the labels of {entrant.name}, which tags {known}. Name the columns with "
            f"{option('state-column')} and {option('object-column')}, or spell the labels as in training."
        )
    return columns


def _recognised(listing: Listing, entrants: Sequence[Entrant]) -> Callable[[Photo], str]:
    """Return a function that gives the reason to leave a photo out, if that shows without its features."""
    same, copies, products = set[str](), set[str](), set[str]()
    are_all_alike = duplicates_cover_whole_pairs([photo.as_row() for photo in listing.photos], listing.copies)
    for _, tagger, record, _ in entrants:
        if record is None:
            continue
        same.update(record.hashes)
        if not (record.partial_source and are_all_alike):  # a whole record knows whether copies can be told
            copies |= record.copies_among(listing.signatures)
        if listing.group_column and column_key(listing.group_column) == column_key(tagger.model.schema.group_column):
            products |= record.products

    def reason(photo: Photo) -> str:
        if photo.sha256 in same:
            return SAME
        if photo.sha256 in copies:
            return COPY
        return PRODUCT if id_key(photo.group) in products else ""

    return reason


def _shots(listing: Listing, photos: Sequence[Photo], entrant: Entrant, features: PhotoFeatures) -> set[str]:
    if entrant.record is None:
        return set()
    hashes = [photo.sha256 for photo in photos]
    signatures = signature_table([listing.signatures[picture] for picture in hashes])
    return entrant.record.shots_among(hashes, signatures, partial(features.blocks, [photo.image for photo in photos]))


def _without(
    listing: Listing, photos: Sequence[Photo], reason_for: Callable[[Photo], str], left_out: Counter[str]
) -> list[Photo]:
    """Return the photos without those that have a reason, and without their products. Those are added to `left_out`."""
    reasons = list(map(reason_for, photos))
    seen_products = {photo.group for photo, reason in zip(photos, reasons, strict=True) if reason and photo.group}
    reasons = [x or (SIBLING if photo.group in seen_products else "") for photo, x in zip(photos, reasons, strict=True)]
    left_out.update(filter(None, reasons))
    if all(reasons):
        raise CzslError(
            f"{listing.origin} has no photo that is new to the models: {described(left_out)}. A model always does well "
            "on its own training photos. Label some that it has not seen, or read the summary that `fit` printed."
        )
    return [photo for photo, reason in zip(photos, reasons, strict=True) if not reason]


def described(left_out: Counter[str]) -> str:
    """Return the numbers of the photos that are left out, each with its reason."""
    reasons = [reason for reason in (SAME, COPY, PRODUCT, SHOT, SIBLING) if left_out[reason]]
    return ", ".join(f"{counted(left_out[reason], 'photo')} {reason}" for reason in reasons)


def _answers(
    entrant: Entrant, features: PhotoFeatures, products: Sequence[Sequence[Photo]], unseen_share: float | None
) -> Iterator[Answer]:
    photos, model = [[photo.image for photo in product] for product in products], entrant.tagger.model
    batches = features.batches([photo for own in photos for photo in own], min(ROWS_AT_ONCE, images_at_once(model)))
    scored = (entrant.tagger.score_features(*batch, unseen_share=unseen_share) for batch in batches)
    for _, used_photos, mean in product_scores(scored, photos):
        tag = next(ranked_tags(mean, model.schema, model.default_spaces, 1))[0]
        sure = entrant.sure(tag, len(used_photos)) if entrant.sure else tag
        yield Answer([*tag.states.values(), tag.object], [*sure.states.values(), sure.object])

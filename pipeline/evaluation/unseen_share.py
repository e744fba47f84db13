"""Estimate from the labels what share of new photos will show a pair that no labelled photo does."""

from collections import Counter

from pipeline.data.manifest import Manifest
from pipeline.evaluation.space import PairSpace

# Labels are seldom a fair sample of what comes next, and new pairs are what czsl is for, so the estimate has a floor.
LEAST_SHARE, MOST_SHARE = 0.25, 0.5


def expected_unseen_share(manifest: Manifest) -> float:
    """Return the Good–Turing estimate, the share of products whose pair occurs once, kept within its bounds.

    Those are `LEAST_SHARE` and `MOST_SHARE`. Every row counts, whatever its split. The result is never above the share
    of all pairs that are unseen, so it is zero if every pair has a photo.
    """
    space = PairSpace.of_all(manifest)
    rows = zip(manifest.rows, manifest.pairs.tolist(), strict=True)
    products = {(row.group or row.sha256 or row.image, pair) for row, pair in rows if space.is_candidate[pair]}
    counts = Counter(pair for _, pair in products)
    good_turing = list(counts.values()).count(1) / max(1, len(products))
    share_of_pairs = len(space.unseen) / max(1, len(space.seen) + len(space.unseen))
    return min(max(good_turing, LEAST_SHARE), MOST_SHARE, share_of_pairs)

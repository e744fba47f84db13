"""Thresholds for a promised precision, against hand-worked cases and simulated shops whose truth is known."""

import math

import numpy as np
import pytest
from scipy.special import expit

from pipeline.evaluation.review.precision import Tally, labels_needed, least_counts, mixed_sample, sure_threshold


def alike(count, mistakes=0):
    return np.full(count, 0.99), np.arange(count) >= mistakes, np.arange(count)


def test_it_takes_45_right_tags_to_promise_95_percent_and_77_with_one_mistake():
    """0.95^45 = 0.0994, and 0.95^77 + 77 · 0.05 · 0.95^76 = 0.0973."""
    assert least_counts(0.95, 1).tolist() == [45, 77]
    assert [sure_threshold(*alike(*case), 0.95) <= 0.99 for case in [(44,), (45,), (76, 1), (77, 1)]] == [
        False,
        True,
    ] * 2


def test_many_photos_of_few_products_promise_nothing():
    scores, is_right, products = alike(440)
    assert sure_threshold(scores, is_right, products // 10, 0.95) == math.inf


def test_a_product_is_judged_by_each_of_its_published_tags_equally_often():
    scores, products = np.tile([0.9, 0.6, 0.3], 3000), np.arange(9000) // 3
    tally = Tally.of(scores, scores != 0.6, products)
    assert set(tally.published) == {0, 3000}
    assert sorted(set(tally.mistakes / 3000)) == pytest.approx([0, 1 / 3, 1 / 2], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chance_of_right", "least_coverage"),
    [
        (lambda scores: scores, 0.8),
        (lambda scores: scores**2, 0.4),  # the scores are too sure
        (lambda scores: np.full_like(scores, 0.899), 0),  # every threshold is just short of it
        (lambda scores: np.where(scores > 0.98, 0.8, 0.92), 0),  # the surest tags are the worst
    ],
)
def test_the_promise_is_kept_nine_times_in_ten_whatever_the_scores_mean(chance_of_right, least_coverage):
    generator = np.random.default_rng(0)
    shop = np.sort(expit(generator.normal(2.2, 2, 50_000)))[::-1]
    precisions = np.cumsum(chance_of_right(shop)) / np.arange(1, len(shop) + 1)
    published = []
    for _ in range(400):
        scores = generator.choice(shop, 500)
        threshold = sure_threshold(scores, generator.random(500) < chance_of_right(scores), np.arange(500), 0.9)
        published.append(np.count_nonzero(shop >= threshold))
    assert np.mean([count and precisions[count - 1] < 0.9 for count in published]) <= 0.125
    assert np.mean(published) >= least_coverage * np.count_nonzero(precisions >= 0.9)


def test_the_labels_that_are_said_to_be_needed_mostly_suffice():
    generator = np.random.default_rng(0)

    def labelled(count):
        scores = expit(generator.normal(3, 2, count))
        return scores, generator.random(count) < scores, np.arange(count)

    needed = [labels_needed(*labelled(40), 0.95) for _ in range(40)]
    assert 5 <= np.median(needed) <= 250
    assert np.mean([sure_threshold(*labelled(40 + more), 0.95) < math.inf for more in needed]) >= 0.6
    assert labels_needed(*alike(45), 0.95) == 0
    assert labels_needed(*alike(1000, 300), 0.95) is None
    assert labels_needed(*alike(0), 0.95) == 180


@pytest.mark.parametrize(("share", "known", "new"), [(0, 80, 0), (0.1, 80, 9), (0.3, 70, 30), (0.8, 12, 50)])
def test_a_mixed_sample_has_each_product_once_and_the_share_of_new_pairs(share, known, new):
    """Of 100 products, 50 were held out as known pairs alone, 30 as both, and 20 as new ones alone."""
    products, is_new = np.r_[0:80, 50:100], np.arange(130) >= 80
    drawn = mixed_sample(products, is_new, share)
    assert len(set(products[drawn])) == len(drawn)
    assert np.bincount(is_new[drawn], minlength=2).tolist() == [known, new]

"""The bootstrap over pairs and the accuracy on each pair, against brute force."""

import numpy as np
import pytest

import czsl
from pipeline.evaluation.bootstrap import pair_draws, resampled_metrics
from pipeline.evaluation.by_pair import accuracy_by_pair
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import dense_top_pairs

SPACE = PairSpace(4, 5, np.arange(0, 20, 2))


def evaluation_of(scores, truth):
    return Evaluation(dense_top_pairs([scores], SPACE), truth, SPACE)


@pytest.mark.parametrize(("skill", "decimals"), [(2.0, 9), (2.0, 0), (-1.0, 9)], ids=["good", "tied", "poor"])
def test_each_resample_has_the_figures_of_its_images_written_out(skill, decimals):
    generator = np.random.default_rng(0)
    truth = generator.choice(14, 400, p=generator.dirichlet(np.ones(14)))
    scores = (generator.normal(size=(400, 20)) + skill * np.eye(20)[truth]).round(decimals)
    resampled, shown = resampled_metrics(evaluation_of(scores, truth), 25), np.unique(truth)
    for number, draws in enumerate(pair_draws(SPACE.is_seen[shown], 25)):
        images = np.concatenate([np.flatnonzero(truth == pair) for pair in np.repeat(shown, draws)])
        seen = np.stack(np.divmod(SPACE.seen, 5), axis=1)
        expected = czsl.evaluate(*np.divmod(truth[images], 5), seen, pair_scores=scores[images].reshape(-1, 4, 5))
        for name in ("S", "U", "HM", "AUC"):
            assert resampled[name][number] == pytest.approx(expected[name])


def test_the_draws_keep_the_number_of_each_kind_of_pair_and_favour_none():
    is_seen = np.array([True, False, False, True, False])
    draws = pair_draws(is_seen)
    assert (set(draws[:, is_seen].sum(1)), set(draws[:, ~is_seen].sum(1))) == ({2}, {3})
    np.testing.assert_allclose(draws.mean(0), 1, atol=0.1)
    np.testing.assert_allclose(draws.var(0), np.where(is_seen, 1 / 2, 2 / 3), atol=0.1)  # the binomial's
    assert (pair_draws(is_seen) == draws).all()


def test_one_unseen_pair_gives_no_interval():
    truth = np.array([0, 2, 1, 1])
    assert resampled_metrics(evaluation_of(np.eye(20)[truth], truth)) == {}


def test_each_pair_has_its_accuracy_and_its_commonest_mistake():
    truth, answers = np.array([3, 3, 3, 3, 0, 0]), np.array([3, 8, 5, 8, 0, 0])
    evaluation = evaluation_of(np.eye(20)[answers], truth)
    assert accuracy_by_pair(evaluation, 0.0) == {"pair": [0, 3], "accuracy": [100, 25], "taken for": [None, 8]}
    assert accuracy_by_pair(evaluation, 2.0) == {"pair": [0, 3], "accuracy": [0, 25], "taken for": [1, 1]}

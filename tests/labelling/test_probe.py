"""The probe's maths and the order of the cards, against brute force and other libraries."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from pipeline.evaluation.space import PairSpace
from pipeline.models.probe import experts
from pipeline.models.probe.axes import Axes
from pipeline.models.probe.experts import Examples, Experts, marginals
from pipeline.models.probe.prior import Prior
from pipeline.models.probe.stacking import FOLDS, FROM_NAMES, fit_probe
from pipeline.runtime import choosing
from pipeline.runtime.choosing import most_worth_labelling
from pipeline.runtime.joint import factors


def blobs(count, labelled, seed=0, hint=1.0):
    """Three states and two objects with additive means. The priors are a noisy hint at the truth."""
    generator = np.random.default_rng(seed)
    truth = [np.eye(labels, dtype=np.float32)[generator.integers(labels, size=count)] for labels in (3, 2)]
    points = np.hstack([*truth, np.zeros((count, 7))]) + generator.normal(0, 0.3, (count, 12))
    points = ((points - points.mean(0)) / np.sqrt(points.var(0).sum())).astype(np.float32)
    priors = [(hint * own + generator.normal(size=own.shape)).astype(np.float32) for own in truth]
    return Examples(points, priors, truth).without_labels(np.arange(count) >= labelled), points.var(0), truth


def test_the_axes_keep_the_distances_of_features_that_they_can_span():
    features = (np.random.default_rng(0).normal(size=(50, 8)) * np.arange(1, 9)).astype(np.float32)
    axes = Axes.of(features, np.arange(4, 8))
    coordinates, centred = axes.coordinates(features), features - features.mean(0)
    scaled = np.hstack(
        [centred[:, :4] / centred[:, :4].std(0) / 2, centred[:, 4:] / centred[:, 4:].var(0).sum() ** 0.5]
    )
    np.testing.assert_allclose(np.cov(coordinates.T, bias=True), np.diag(axes.variances), atol=1e-5)
    assert axes.variances.sum() == pytest.approx(1, abs=0.05)
    assert np.corrcoef((coordinates @ coordinates.T).ravel(), (scaled @ scaled.T).ravel())[0, 1] > 0.995


@pytest.mark.slow
def test_the_correction_is_the_regularised_logistic_regression(monkeypatch):
    monkeypatch.setattr(experts, "STEPS", 300)
    examples, variances, _ = blobs(60, 30)
    points, prior, targets = examples.coordinates[:30], examples.priors[0][:30], examples.targets[0][:30]
    spreads = 1 / (variances + experts.CORRECTION_RIDGE)
    spreads = np.append(experts.SLOPE_VARIANCE * spreads / (variances @ spreads), experts.OFFSET_VARIANCE)

    def loss(flat):
        weights = flat.reshape(13, 3)
        likelihood = (targets * log_softmax(prior + points @ weights[:-1] + weights[-1], axis=1)).sum()
        return (weights**2 / spreads[:, None]).sum() / 2 - likelihood

    best = minimize(loss, np.zeros(39)).x.reshape(13, 3)
    found = Experts.fit(examples, variances).corrections[0]
    np.testing.assert_allclose(np.vstack([found.slopes, found.offsets]), best, atol=0.02)


def test_marginals_are_those_that_a_saved_model_gives_of_the_same_pairs():
    generator = np.random.default_rng(1)
    logits, pairs = [generator.normal(size=(5, n)) for n in (3, 4, 2)], [generator.normal(size=(n, 2)) for n in (3, 4)]
    tables = [(own[:, :, None] + logits[-1][:, None] + table).reshape(5, -1) for own, table in zip(logits, pairs)]  # noqa: B905
    spaces = [PairSpace(states, 2, np.zeros(0, int)) for states in (3, 4)]
    expected = factors([softmax(table, axis=1) for table in tables], spaces).label_probabilities()
    for found, own in zip(marginals(logits, pairs), expected, strict=True):
        np.testing.assert_allclose(found, own)


def test_a_known_object_informs_the_state():
    pairs, known = [np.log([[9.0, 1.0], [1.0, 9.0]])], [np.zeros((1, 2)), np.array([[0.0, 1.0]])]
    np.testing.assert_allclose(marginals([np.zeros((1, 2))] * 2, pairs, known)[0], [[0.1, 0.9]])


def test_a_new_label_gets_the_odds_that_its_name_has_against_the_inherited_ones():
    names = np.array([[0.0, 0.0, np.log(6) / 100]], np.float32)
    merged = np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0]], np.float32)
    logits = Prior(names, merged).logits(np.ones((1, 1), np.float32), np.array([[0.5, 0.3, 0.2]], np.float32))
    np.testing.assert_allclose(np.exp(logits), [[0.8, 0.2, 3.0]], atol=1e-3)


def test_labels_that_are_noise_are_not_predicted_when_held_out():
    generator = np.random.default_rng(0)
    points = (generator.normal(size=(120, 200)) / 200**0.5).astype(np.float32)
    targets = [np.eye(2, dtype=np.float32)[generator.integers(2, size=120)] for _ in range(2)]
    examples = Examples(points, [np.zeros((120, 2), np.float32)] * 2, targets)
    _, held_out = fit_probe(examples, points.var(0), [FROM_NAMES] * 2)
    learnt = Experts.fit(examples, points.var(0)).corrections[0](points)
    assert (learnt.argmax(1) == targets[0].argmax(1)).mean() > 0.95
    assert (held_out[0].argmax(1) == targets[0].argmax(1)).mean() < 0.65


def test_without_a_label_the_tags_are_the_priors():
    examples, variances, _ = blobs(200, 0)
    probabilities = fit_probe(examples, variances, [FROM_NAMES] * 2)[0].probabilities(examples)
    for own, prior in zip(probabilities, examples.priors, strict=True):
        np.testing.assert_array_equal(own.argmax(1), prior.argmax(1))


def test_held_out_labels_turn_a_misleading_prior_down_and_a_good_one_up():
    weights = [fit_probe(*blobs(200, 10 * FOLDS, hint=x)[:2], [FROM_NAMES] * 2)[0].weights[0].prior for x in (-2, 3)]
    assert weights[0] < FROM_NAMES.prior / 2 < FROM_NAMES.prior < weights[1]


def test_unlabelled_products_help_where_they_form_the_labels_clusters():
    gains = []
    for seed in range(3):
        examples, variances, truth = blobs(400, 4, seed)
        probes = [fit_probe(own, variances, [FROM_NAMES] * 2)[0] for own in (examples.only(np.arange(4)), examples)]
        without, with_them = ((x.probabilities(examples)[0].argmax(1) == truth[0].argmax(1)).mean() for x in probes)
        gains.append(with_them - without)
    assert np.mean(gains) > 0.02


def test_each_choice_adds_the_most_doubt_that_is_not_yet_covered():
    generator = np.random.default_rng(2)
    points, doubt, is_labelled = generator.normal(size=(40, 5)), generator.random(40), np.arange(40) < 3
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    cover, expected = np.exp((units @ units[3:].T - 1) / choosing.BANDWIDTH), [0, 1, 2]
    for _ in range(12):
        left = sorted(set(range(40)) - set(expected))
        expected.append(max(left, key=lambda photo: cover[[*expected, photo]].max(0) @ doubt[3:]))
    assert most_worth_labelling(points, doubt, 12, ~is_labelled, is_labelled) == expected[3:]


def test_copies_come_after_every_other_photo_and_each_open_photo_comes_once(monkeypatch):
    monkeypatch.setattr(choosing, "ROUND", 4)
    points, is_open = np.repeat(np.eye(6), 3, axis=0), np.arange(18) != 17
    order = most_worth_labelling(points, np.zeros(18), 99, is_open, np.zeros(18, bool))
    assert sorted(order) == list(range(17))
    assert sorted(photo // 3 for photo in order[:6]) == list(range(6))
    for shorter, longer in itertools.pairwise((3, 5, 9)):
        lists = [most_worth_labelling(points, np.zeros(18), x, is_open, ~is_open & False) for x in (shorter, longer)]
        assert lists[0] == lists[1][:shorter]

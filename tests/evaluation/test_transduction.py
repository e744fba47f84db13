"""Adaptation at test time: its equations, how validation chooses its strength, and `czsl.evaluate`."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from toys import czsl as command
from toys import error_of

import czsl
from pipeline.evaluation import transduction
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.strength import choose_strength
from pipeline.evaluation.top_pairs import dense_top_pairs
from pipeline.evaluation.transduction import LogitScale, Unlabelled, fit_scale

SPACE = PairSpace(8, 8, np.flatnonzero(np.arange(64) % 3 == 0))
TRAIN_PAIRS = np.stack(np.divmod(SPACE.seen, 8), axis=1)


def noisy_split(seed, unseen_pairs=6, per_pair=25):
    """Return the pairs and the exact log-likelihoods, (images, pairs), of photos that show only a few of the pairs."""
    generator = np.random.default_rng(seed)
    shown = [*generator.choice(SPACE.seen, 6, replace=False), *generator.choice(SPACE.unseen, unseen_pairs, False)]
    truth = np.repeat(shown, per_pair)
    states, objects = (2 * (2 * np.eye(8)[x] + generator.normal(size=(len(x), 8))) for x in np.divmod(truth, 8))
    return truth, (states[:, :, None] + objects[:, None]).reshape(len(truth), -1)


def arrays_of(truth, logits):
    features = np.eye(64)[truth] + 0.2 * np.random.default_rng(0).normal(size=(len(truth), 64))
    return {"states": truth // 8, "objects": truth % 8, "pair_scores": logits.reshape(-1, 8, 8), "features": features}


def adapted(logits, strength=1.0, blocks=1, features=None):
    unlabelled = Unlabelled(lambda: np.array_split(logits, blocks), SPACE, features)
    return np.concatenate(list(unlabelled.adapted(LogitScale(0.8, 0.3), strength)))


def test_the_adapted_logits_are_those_of_the_equations_written_out_densely(monkeypatch):
    def cosines(vectors):
        unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return unit @ unit.T

    _, logits = noisy_split(0)
    features = np.random.default_rng(0).normal(size=(len(logits), 5)) * [1, 2, 3, 4, 50]
    grid = (logits - logits.mean(1, keepdims=True)).reshape(-1, 8, 8)
    profiles = np.hstack([grid.mean(2), grid.mean(1)])
    left, singular, _ = np.linalg.svd(features - features.mean(0), full_matrices=False)
    neighbours = np.argsort(-cosines(profiles - profiles.mean(0)) - cosines(left * singular**0.5))[:, 1:21]
    own = 0.8 * logits + 0.3 * ~SPACE.is_seen
    probabilities = softmax(own, axis=1)
    expected = voted = own + 0.5 * 6 * np.where(probabilities < 0.01, 0, probabilities)[neighbours].mean(1)
    for _ in range(2):
        expected = voted + 0.5 * np.log(softmax(expected, axis=1).sum(0) + 2)
    np.testing.assert_allclose(adapted(logits, 0.5, 7, features), expected, atol=1e-9)
    monkeypatch.setattr(transduction, "LIKELIEST", 10)
    monkeypatch.setattr(transduction, "SIMILARITIES_AT_ONCE", 5000)
    np.testing.assert_allclose(adapted(logits, 0.5, 1, features), expected, atol=0.1)


@pytest.mark.parametrize("decimals", [9, -1], ids=["distinct", "full of ties"])
def test_the_order_of_the_photos_changes_no_score(decimals):
    logits = noisy_split(0)[1].round(decimals)  # they lie pair by pair
    order = np.random.default_rng(0).permutation(len(logits))
    np.testing.assert_allclose(adapted(logits[order]), adapted(logits)[order], atol=1e-9)


@pytest.mark.parametrize("photos", [1, 2, 5])
def test_fewer_photos_than_neighbours_still_get_scores(photos):
    assert np.isfinite(adapted(noisy_split(0)[1][:photos], features=np.ones((photos, 3)))).all()


def test_the_scale_undoes_a_known_miscalibration():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(4000, 64))
    truth = (logits + generator.gumbel(size=logits.shape)).argmax(1)  # drawn from the softmax
    distorted = (logits - 1.5 * ~SPACE.is_seen) / 40
    assert fit_scale(Unlabelled(lambda: [distorted], SPACE), truth) == pytest.approx((40, 1.5), rel=0.08)


@pytest.mark.slow
def test_a_strength_is_taken_only_for_a_gain_that_many_pairs_share():
    def choice(helped_pairs, unseen_pairs=6):
        truth, logits = noisy_split(0, unseen_pairs)
        hint = np.eye(64)[truth] * np.isin(truth, truth[::25][helped_pairs])[:, None]

        def with_hint(strength):
            help_at = {0.0: 0, 0.25: 1, 0.5: 5, 1.0: -5}[strength]
            return Evaluation(dense_top_pairs([logits + help_at * hint], SPACE), truth, SPACE)

        return choose_strength(with_hint(0.0), with_hint).value

    assert choice(slice(None)) == 0.5
    assert choice([-1]) == 0
    assert choice(slice(None), unseen_pairs=4) == 0


@pytest.mark.slow
def test_evaluate_gives_the_adapted_figures_beside_the_plain_ones():
    test, val = arrays_of(*noisy_split(1)), arrays_of(*noisy_split(2))
    plain = czsl.evaluate(train_pairs=TRAIN_PAIRS, **test)
    both = czsl.evaluate(train_pairs=TRAIN_PAIRS, **test, transductive=val)
    assert {name: value for name, value in both.items() if "(transductive)" not in name} == plain
    assert both["AUC (transductive)"] > plain["AUC"] + 10
    few = czsl.evaluate(train_pairs=TRAIN_PAIRS, **test, transductive=arrays_of(*noisy_split(2, unseen_pairs=2)))
    assert (few["strength (transductive)"], few["AUC (transductive)"]) == (0, plain["AUC"])


@pytest.mark.slow
def test_score_adapts_files_of_either_form_as_evaluate_does(tmp_path):
    splits = {"test": arrays_of(*noisy_split(1)), "val": arrays_of(*noisy_split(2))}
    expected = czsl.evaluate(train_pairs=TRAIN_PAIRS, **splits["test"], transductive=splits["val"])
    for as_product in (False, True):
        for name, arrays in splits.items():
            if as_product:
                logits = arrays.pop("pair_scores")
                arrays.update(state_scores=np.exp(logits[:, :, 0]), object_scores=np.exp(logits[:, 0]))
            np.savez_compressed(tmp_path / name, train_pairs=TRAIN_PAIRS, **arrays)
        printed = command("score", tmp_path / "test.npz", "--transductive", tmp_path / "val.npz", "--json").stdout
        assert json.loads(printed)["AUC (transductive)"] == pytest.approx(expected["AUC (transductive)"], abs=0.01)
    np.savez(tmp_path / "val", train_pairs=TRAIN_PAIRS[1:], **splits["val"])
    assert "other states, objects or" in error_of(
        "score", tmp_path / "test.npz", "--transductive", tmp_path / "val.npz"
    )


@pytest.mark.parametrize(
    ("given", "message"), [(True, "must be a dict"), ({}, "In `transductive`, the array 'states'")]
)
def test_validation_scores_that_are_missing_are_asked_for(given, message):
    with pytest.raises(czsl.CzslError, match=message):
        czsl.evaluate(train_pairs=TRAIN_PAIRS, **arrays_of(*noisy_split(1)), transductive=given)


@pytest.mark.parametrize("features", [np.ones(300), np.ones((299, 2)), np.full((300, 2), np.nan), [["a"]] * 300])
def test_features_that_do_not_fit_the_images_are_refused(features):
    with pytest.raises(czsl.CzslError, match="a row of finite numbers for each of 300 images"):
        czsl.evaluate(train_pairs=TRAIN_PAIRS, **arrays_of(*noisy_split(1)) | {"features": features})

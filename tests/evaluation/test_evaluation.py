"""The evaluator against the field's own, against brute force, and on bad input."""

import json
import tracemalloc
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import czsl, error_of

import czsl as api
from pipeline.core.errors import CzslError
from pipeline.evaluation import external_scores, score_arrays, shortlist, top_pairs
from pipeline.evaluation.blend import BRANCH_ABLATIONS, MODULE_ABLATIONS, Blend, Gamma, PrimitiveScores
from pipeline.evaluation.blend import revised_probability as revised
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.scores import ProductScores
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import Best, TopPairs, dense_top_pairs, product_top_pairs

DATA = Path(__file__).parents[1] / "fixtures"
EXPECTED = json.loads((DATA / "expected.json").read_text())


def accuracies(scores, truth, seen, bias):
    """Return the seen and the unseen accuracy by an arg-max over all scores, where non-candidates are -inf."""
    if np.isinf(bias):
        side = np.where(seen == (bias < 0), scores, -np.inf)
        scores = side if np.isfinite(side).any() else scores
    else:
        scores = scores + bias * ~seen
    right = scores.argmax(1) == truth
    return [right[part].mean() if part.any() else None for part in (seen[truth], ~seen[truth])]


def brute_force(scores, truth, seen):
    """Return the figures of the standard protocol, step by step as docs/evaluation.md states it."""
    if seen[truth].all():
        return {"S": 100 * accuracies(scores, truth, seen, -np.inf)[0], "U": None, "HM": None, "AUC": None}
    gaps = sorted(
        row[seen].max() - row[true] - 1e-4
        for row, true in zip(scores, truth, strict=True)
        if not seen[true] and np.isfinite(row[true]) and np.where(seen, -np.inf, row).argmax() == true
    )
    points = [accuracies(scores, truth, seen, bias) for bias in [*gaps[:: max(len(gaps) // 20, 1)], np.inf]]
    if not seen[truth].any():
        return {"S": None, "U": 100 * max(u for _, u in points), "HM": None, "AUC": None}
    area = sum((u2 - u1) * (s1 + s2) / 2 for (s1, u1), (s2, u2) in pairwise(points))
    return {
        "S": 100 * max(s for s, _ in points),
        "U": 100 * max(u for _, u in points),
        "HM": 100 * max(2 * s * u / (s + u) if s + u else 0 for s, u in points),
        "AUC": 100 * area,
    }


def random_case(seed, kind, levels, closed, shape=(4, 5), images=120):
    """Few `levels` make many ties. The values are exact in binary, so that ties stay ties."""
    generator, size = np.random.default_rng(seed), shape[0] * shape[1]
    seen = np.zeros(size, bool)
    seen[generator.choice(size, generator.integers(1, size), replace=False)] = True
    pool = {"no unseen images": np.flatnonzero(seen), "no seen images": np.flatnonzero(~seen)}.get(kind, size)
    truth = generator.choice(pool, images)
    labels = np.divmod(truth, shape[1])
    factors = [generator.integers(-levels * (kind == "signed"), levels + 1, (images, n)) / levels for n in shape]
    for scores, label in zip(factors, labels, strict=True):
        scores[np.arange(images), label] += generator.integers(0, 2, images)
    if kind == "no right unseen":
        factors = [np.abs(scores) + 1 for scores in factors]
        factors[0][~seen[truth], labels[0][~seen[truth]]] = 0
    candidate = seen | (generator.random(size) < 0.5) if closed else np.ones(size, bool)
    dense = np.where(candidate, (factors[0][:, :, None] * factors[1][:, None]).reshape(images, -1), -np.inf)
    return truth, labels, factors, seen, candidate, dense


KINDS = ["plain", "signed", "no right unseen", "no unseen images", "no seen images"]


@pytest.mark.parametrize("name", EXPECTED)
def test_score_matches_the_fields_evaluator(name):
    figures = json.loads(czsl("score", DATA / f"{name}.npz", "--json").stdout)
    assert {key: figures[key] for key in EXPECTED[name]} == pytest.approx(EXPECTED[name], abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), levels=st.sampled_from([1, 4, 1024]), closed=st.booleans())
def test_figures_match_brute_force(kind, seed, levels, closed):
    truth, labels, factors, seen, candidate, dense = random_case(seed, kind, levels, closed)
    train, candidates = (np.argwhere(mask.reshape(4, 5)) for mask in (seen, candidate))
    world = {"candidate_pairs": candidates} if closed else {}
    expected = pytest.approx(brute_force(dense, truth, seen))
    product = api.evaluate(*labels, train, state_scores=factors[0], object_scores=factors[1], **world)
    pairs = api.evaluate(*labels, train, pair_scores=factors[0][:, :, None] * factors[1][:, None], **world)
    assert product == pairs
    assert {key: product[key] for key in ("S", "U", "HM", "AUC")} == expected


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([1, 4, 1024]), st.sampled_from([(40, 50), (3, 700), (500, 2)]))
def test_the_bounded_search_finds_what_scoring_every_pair_does(seed, levels, shape):
    _, _, factors, seen, _, dense = random_case(seed, "plain", levels, False, shape, images=30)
    space = PairSpace(*shape, np.flatnonzero(seen))
    assert max(len(space.seen), len(space.unseen)) > top_pairs.FEW_CANDIDATES
    found = product_top_pairs(*factors, space)
    for best, mask in ((found.seen, seen), (found.unseen, ~seen)):
        assert (best.pair == np.where(mask, dense, -1).argmax(1)).all()
        assert (best.score == dense[:, mask].max(1)).all()


@pytest.mark.parametrize("kind", ["smooth", "ties and zeros", "signed", "ruled out", "all seen"])
@pytest.mark.parametrize("cornered", [False, True])
def test_a_shortlist_gives_the_leaders_of_scoring_every_pair_at_any_gamma(monkeypatch, kind, cornered):
    generator, shape = np.random.default_rng(0), (9, 14)
    for name, value in {"MANY_CANDIDATES": 10 if cornered else 1000, "CORNER": 5, "LONGEST_LIST": 20}.items():
        monkeypatch.setattr(shortlist, name, value)
    parts = []
    for classes in shape:
        noise = generator.normal(size=(3, 1500, classes))
        values = np.exp(noise + 2 * generator.normal(size=(1500, classes)) * np.array([1, 0, 1])[:, None, None])
        values = {"ties and zeros": values.round(), "signed": values - 0.5}.get(kind, values)
        parts.append(PrimitiveScores(*values.astype(np.float32)))
    seen = generator.random(126) < (2 if kind == "all seen" else 0.2)
    allowed = generator.random(126) < (0.7 if kind == "ruled out" else 2)
    found = shortlist.Shortlist(ProductScores(*parts, allowed), PairSpace(*shape, np.flatnonzero(seen)))
    for gamma in [(0.25, 0.05), (0, 0), (1, 0), (0, 1), (0.5, 0.5), (0.05, 0.5)]:
        for terms in [(), *MODULE_ABLATIONS.values(), *BRANCH_ABLATIONS.values()]:
            blend = Blend.of(*gamma).without(terms)
            dense = revised(parts[0], blend.state)[:, :, None] * revised(parts[1], blend.object)[:, None]
            own = found.top_pairs(blend)
            for best, mask in ((own.seen, seen), (own.unseen, ~seen)):
                scores = np.where(mask & allowed, dense.reshape(1500, -1), -np.inf)
                assert (best.score == scores.max(1)).all()
                assert (best.pair == (scores.argmax(1) if mask.any() else top_pairs.NO_PAIR)).all()


@given(st.integers(0, 10**6), st.sampled_from([2, 64]))
@settings(max_examples=30)
def test_the_exact_curve_holds_every_point_and_its_best_bias_is_best(seed, levels):
    truth, _, _, seen, _, dense = random_case(seed, "plain", levels, False, images=200)
    space = PairSpace(4, 5, np.flatnonzero(seen))
    evaluation = Evaluation(dense_top_pairs([dense], space), truth, space)
    curve = evaluation.exact_curve()
    gaps = np.unique(dense[:, seen].max(1) - dense[:, ~seen].max(1))
    points = {tuple(accuracies(dense, truth, seen, bias)) for bias in [*(gaps - 1e-6), *(gaps + 1e-6)]}
    assert set(zip(curve.seen, curve.unseen, strict=True)) == points
    assert [list(x) for x in zip(curve.seen, curve.unseen, strict=True)] == [
        accuracies(dense, truth, seen, bias) for bias in curve.biases
    ]
    best = max(2 * s * u / (s + u) if s + u else 0 for s, u in points)
    assert evaluation.metrics_at(curve.best_bias())["HM"] == pytest.approx(100 * best)
    s, u = accuracies(dense, truth, seen, curve.best_bias(unseen_share=0.1))
    assert 0.9 * s + 0.1 * u == pytest.approx(max(0.9 * s + 0.1 * u for s, u in points))


def test_the_exact_area_of_a_hand_worked_case():
    # Seen images are lost at biases 1 and 3, and unseen ones won at 2 and 4: one of four orderings is right.
    found = TopPairs(Best(np.zeros(4, int), np.array([1.0, 3, 2, 4])), Best(np.ones(4, int), np.zeros(4)))
    evaluation = Evaluation(found, np.array([0, 0, 1, 1]), PairSpace(1, 2, np.array([0])))
    assert evaluation.metrics()["AUC-exact"] == 25
    assert evaluation.metrics_at(2.5) == {"S": 50, "U": 50, "HM": 50, "accuracy": 50, "state": 100, "object": 50}


def test_no_array_of_images_by_pairs_is_made():
    generator = np.random.default_rng(0)
    states, objects = (generator.dirichlet(np.ones(n), 500) for n in (413, 674))
    train = np.stack(np.divmod(generator.choice(413 * 674, 5592, replace=False), 674), 1)
    tracemalloc.start()
    api.evaluate(states.argmax(1), objects.argmax(1), train, state_scores=states, object_scores=objects)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 413 * 674 / 4  # a quarter of a byte a score


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_streamed_pair_scores_give_the_same_figures(tmp_path, monkeypatch, save, order):
    monkeypatch.setattr(score_arrays, "BLOCK_SCORES", 1300)
    arrays = dict(np.load(DATA / "open-dense.npz"))
    save(tmp_path / "x.npz", **arrays | {"pair_scores": np.asarray(arrays["pair_scores"], order=order)})
    assert external_scores.evaluate_file(tmp_path / "x.npz")["AUC"] == pytest.approx(
        EXPECTED["open-dense"]["AUC"], abs=1e-3
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"states": None}, "'states' is missing"),
        ({"object_scores": None}, "give either"),
        ({"pair_scores": np.ones((2, 2, 2))}, "give either"),
        ({"states": [0, 2]}, "from 0 to 1"),
        ({"objects": [-1, 0]}, "from 0 to 1"),
        ({"objects": [0.5, 0]}, "whole numbers"),
        ({"states": ["a", "b"]}, "whole numbers"),
        ({"states": [0]}, "one label for each of 2"),
        ({"train_pairs": [0, 0]}, "one row of"),
        ({"state_scores": [[np.nan, 1], [1, 1]]}, "finite"),
        ({"state_scores": np.ones((3, 2))}, "shapes"),
        ({"states": np.array([{}, {}])}, "plain numbers"),
    ],
)
def test_a_bad_score_file_is_named_with_its_cause(tmp_path, change, cause):
    good = {"states": [0, 1], "objects": [0, 1], "train_pairs": [[0, 0]]}
    arrays = good | {"state_scores": np.eye(2), "object_scores": np.eye(2)} | change
    np.savez(tmp_path / "x.npz", **{name: array for name, array in arrays.items() if array is not None})
    message = error_of("score", tmp_path / "x.npz")
    assert "x.npz" in message
    assert cause in message


def test_a_cut_score_file_is_refused(tmp_path):
    (tmp_path / "cut.npz").write_bytes((DATA / "open-dense.npz").read_bytes()[:5000])
    with pytest.raises(CzslError, match=r"cut\.npz cannot be read"):
        external_scores.evaluate_file(tmp_path / "cut.npz")


def test_equation_11_by_hand():
    parts = PrimitiveScores(np.array([[0.8, 0.2]]), np.array([[0.5, 1.0]]), np.array([[0.4, 0.6]]))
    assert revised(parts, Blend.of(0.25, 0.05).state)[0] == pytest.approx([0.56 + 0.1 + 0.02, 0.14 + 0.05 + 0.03])


def test_an_ablation_zeroes_its_terms_and_leaves_the_other_gammas():
    blend = Blend.of(0.25, 0.25)
    assert blend.without(MODULE_ABLATIONS["SP"]) == Blend(Gamma(0.5, 0, 0), Gamma(0.5, 0, 0))
    assert blend.without(MODULE_ABLATIONS["SA-SP"]) == Blend(Gamma(0.5, 0.25, 0), Gamma(0.5, 0.25, 0))
    assert blend.without(BRANCH_ABLATIONS["no pf(s|o) & pc(o)"]) == Blend(Gamma(0.5, 0, 0.25), Gamma(0.5, 0.25, 0))
    assert len(set(BRANCH_ABLATIONS.values())) == 8


@pytest.mark.parametrize("kind", ["probabilities", "logs", "tied", "tied pairs"])
def test_scores_that_cannot_mean_what_was_meant_get_a_warning_with_the_cause(kind, caplog):
    generator = np.random.default_rng(0)
    states, objects = (generator.dirichlet(np.ones(3), 40) for _ in range(2))
    change = {"probabilities": np.asarray, "logs": np.log}.get(kind, np.ones_like)
    scores = {"state_scores": change(states), "object_scores": change(objects)}
    scores = {"pair_scores": np.zeros((40, 3, 3))} if kind == "tied pairs" else scores
    api.evaluate(states.argmax(1), objects.argmax(1), [[0, 0], [1, 1], [2, 2]], **scores)
    assert ("log-probabilities" in caplog.text, "are tied" in caplog.text) == (kind == "logs", "tied" in kind)

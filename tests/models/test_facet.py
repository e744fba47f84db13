"""Facet and MetaFacet, part by part, against closed forms and scikit-learn."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy, normalize, one_hot
from toys import additive_features, grid_manifest, held_out_episodes

from pipeline.core.settings.episodic import EpisodicConfig
from pipeline.core.settings.training import TrainingConfig
from pipeline.data.splits.copies import group_names
from pipeline.models import kernel_ridge, moments
from pipeline.models.base import Batch, Problem, Terms
from pipeline.models.discriminants import WARINESS, Discriminants, with_own_effects
from pipeline.models.facet import Facet
from pipeline.models.facet_experts import REGRESSION_VARIANCE, by_name_alone, feasibility
from pipeline.models.few_shot import EpisodicProblem
from pipeline.models.kernel_ridge import NystromSums
from pipeline.models.meta_facet import MetaFacet, ridge_weights
from pipeline.models.moments import Moments, PairSums, Standardise, chosen_columns
from pipeline.models.options import FacetOptions, MetaFacetOptions
from pipeline.training.episodic_loop import meta_train, validation_metrics
from pipeline.training.folds import folds_outside_test
from pipeline.training.loop import fit, validate
from pipeline.training.sources import CachedSource, passes_over
from pipeline.training.stacking import HeldOut, cross_entropies, held_out_evidence, prior_weights, stacked_weights
from pipeline.training.tagging.familiarity import fit_familiarity
from pipeline.training.tuning import set_choices

CPU = torch.device("cpu")
MANIFEST = grid_manifest(per_pair=12, episodic="train")
WIDTHS = (4,) * 15


def effects_of(values, states, objects, batch_size=7):
    sums = Moments(int(states.max()) + 1, int(objects.max()) + 1, values.shape[1], CPU)
    for batch in zip(*(x.split(batch_size) for x in (values, states, objects)), strict=True):
        sums.add(batch[0], Batch(*batch))
    return sums.effects()


def facet(features, epochs=3, manifest=MANIFEST, **options):
    torch.manual_seed(0)
    source, seen = CachedSource(features, CPU), torch.tensor(manifest.pairs_of("train"))
    model = Facet(Problem(6, 6, 60, seen, None, WIDTHS), FacetOptions(width=16, **options))
    with torch.no_grad():
        model.prepare(passes_over(source, manifest, manifest.indices("train")))
    fit(model, source, manifest, TrainingConfig(epochs=epochs, batch_size=32, learning_rate=1e-2), 0)
    return model, source


def meta_facet(features_of=lambda manifest: additive_features(manifest, 60)):
    torch.manual_seed(0)
    manifest, data = held_out_episodes(features_of, 8, queries=3, val_episodes=30)
    model = MetaFacet(EpisodicProblem(60, 8, WIDTHS), MetaFacetOptions(poolings=["mean", "focus", "spread"]))
    with torch.no_grad():
        model.prepare(passes_over(data.source, manifest, manifest.episodic_indices("train")), data.labels)
    return model, data


def test_standardising_in_batches_is_standardising_at_once_and_a_dead_channel_stays_finite():
    values = torch.cat([torch.rand(100, 3) * 9 - 2, 1e4 + 300 * torch.rand(100, 1), torch.zeros(100, 1)], dim=1)
    (layer := Standardise(5)).fit(values.split(7))
    roots = values.sign() * values.abs().sqrt()
    torch.testing.assert_close(
        layer(values)[:, :4], ((roots - roots.mean(0)) / roots.std(0))[:, :4], atol=0.03, rtol=0.03
    )
    assert layer(torch.ones(1, 5)).isfinite().all()


def test_effects_and_noise_are_those_of_ridge_regression(monkeypatch):
    monkeypatch.setattr(moments, "BLOCK", 2)
    torch.manual_seed(0)
    values, states, objects = torch.randn(90, 5), torch.randint(3, (90,)), torch.randint(4, (90,))
    found, design = effects_of(values, states, objects), torch.cat([one_hot(states), one_hot(objects)], dim=1).numpy()
    truth = Ridge(1.0, fit_intercept=False).fit(design, values.numpy())
    rest = values.numpy() - truth.predict(design)
    np.testing.assert_allclose(torch.cat([found.states, found.objects]), truth.coef_.T, atol=1e-5)
    np.testing.assert_allclose(found.noise, rest.T @ rest / 90, atol=1e-5)


def test_a_state_is_not_credited_with_the_look_of_its_usual_object():
    states, objects = torch.tensor([[0, 0]] * 900 + [[1, 1]] * 900 + [[0, 1], [1, 0]] * 100).T
    found = effects_of(torch.stack([states, objects], dim=1) - 0.5, states, objects, 500)
    assert (found.states[1] - found.states[0]).tolist() == pytest.approx([1, 0], abs=0.01)  # class means: 1 and 0.8


def interactions_of(values, states, objects, effects):
    pairs = 4 * states + objects
    sums = PairSums(torch.cat([torch.tensor([0]), pairs]).unique(), 4, values.shape[1])  # pair 0 may have no image
    for batch in zip(*(x.split(7) for x in (values, states, objects)), strict=True):
        sums.add(batch[0], Batch(*batch))
    return sums.interactions(effects)


@pytest.mark.parametrize("width", [5, 20])
def test_the_discriminants_and_the_own_effects_are_gaussian_log_likelihoods_of_every_pair(width):
    torch.manual_seed(0)
    values, states, objects = torch.randn(120, width), torch.randint(3, (120,)), torch.randint(4, (120,))
    found, images, pairs = effects_of(values, states, objects), torch.randn(6, width), 4 * states + objects
    interactions = interactions_of(values, states, objects, found)
    factor, own = interactions.covariance_factor(), with_own_effects(interactions)
    solved, means = Discriminants(found, factor, own, 0.3), (found.states[:, None] + found.objects).flatten(0, 1)

    def truth(means, more_noise=0):
        covariance = found.noise + more_noise + 0.3 * torch.eye(width)
        return torch.distributions.MultivariateNormal(means, covariance).log_prob(images[:, None])

    for (weights, offsets), more_noise in ((solved.plain(), 0), (solved.wary(), WARINESS * factor.T @ factor)):
        ours = ((images @ weights[:, :3])[:, :, None] + (images @ weights[:, 3:])[:, None] + offsets).flatten(1)
        torch.testing.assert_close(ours.log_softmax(1), truth(means, more_noise).log_softmax(1), atol=1e-4, rtol=0)
    assert sorted(own.pairs.tolist()) == [pair for pair in range(12) if (pairs == pair).sum() >= 10] != list(range(12))
    # Shrinking is as if ten more images lay at the additive fit.
    shrunk = torch.stack([torch.cat([values[pairs == x], means[x].expand(10, -1)]).mean(0) for x in own.pairs])
    weights, offsets = solved.own_effects()
    torch.testing.assert_close(images @ weights + offsets, truth(shrunk) - truth(means[own.pairs]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("width", [5, 20])
def test_interactions_are_the_covariance_of_each_images_pair_mean_around_the_additive_fit(width):
    torch.manual_seed(0)
    values, states, objects = torch.randn(90, width), torch.randint(3, (90,)), torch.randint(1, 4, (90,))
    found, pairs = effects_of(values, states, objects), 4 * states + objects
    factor = interactions_of(values, states, objects, found).covariance_factor()
    rest = torch.stack([values[pairs == x].mean(0) for x in pairs]) - found.states[states] - found.objects[objects]
    torch.testing.assert_close(factor.T @ factor, rest.T @ rest / 90)
    assert len(factor) <= width


def test_own_effects_tell_pairs_apart_that_are_not_the_sum_of_their_parts():
    generator = np.random.default_rng(0)
    features = (generator.normal(size=(36, 60))[MANIFEST.pairs] + generator.normal(size=(432, 60))).astype("f4")
    everything = MANIFEST.training_on([True] * len(MANIFEST.rows))
    model, _ = facet(features, 1, everything, networks=False, regression=False)
    right = []
    for weight in (0.0, 2.0):  # that of the discriminant is 120 / 60
        model.own_effect.fill_(weight)
        right.append((model.eval().pair_scores(torch.tensor(features)).argmax(1).numpy() == MANIFEST.pairs).mean())
    assert right[0] < 0.8 < 0.95 < right[1]


def test_the_regression_is_a_logistic_regression_with_a_gaussian_prior():
    features, everything = additive_features(MANIFEST, 60, noise=3.0), MANIFEST.training_on([True] * 432)
    model, source = facet(features, 1, everything, networks=False, stages=["features"])
    fit(model, source, everything, TrainingConfig(epochs=60, batch_size=432, learning_rate=2e-2, cosine_decay=True), 0)
    values = model.standardise(torch.tensor(features)[:, model.columns]).numpy()
    truth = LogisticRegression(C=REGRESSION_VARIANCE).fit(values, MANIFEST.pairs // 6)
    np.testing.assert_allclose(model.regression.weights.detach()[:, :6], truth.coef_.T, atol=0.01)


def test_a_hole_in_a_block_of_seen_pairs_is_more_feasible_than_a_pair_between_blocks():
    is_seen = torch.block_diag(torch.ones(3, 4), torch.ones(3, 4))
    is_seen[0, 0] = 0
    found = feasibility(is_seen)
    assert found[0, 0] > max(found[:3, 4:].max(), found[3:, :4].max()) + 2


def test_columns_follow_the_caches_layout():
    found = chosen_columns((1, 1, 1, 1, 2) * 3, ["features", "stem"], ["spread", "mean"])
    assert {stage: x.tolist() for stage, x in found.items()} == {"stem": [0, 12], "features": [4, 5, 16, 17]}


def test_facet_learns_unseen_pairs_and_stacking_improves_it_without_a_look_at_test():
    features = additive_features(MANIFEST, 60, noise=3.0)
    features[:, 36:] *= np.random.default_rng(1).normal(size=(len(features), 24)) * 9  # this blinds some experts
    features[MANIFEST.indices("test")] = np.nan
    model, source = facet(features)

    groups, prior = group_names(MANIFEST.rows), prior_weights(model)
    held_out = held_out_evidence(model, source, MANIFEST, 0, lambda x: facet(features, manifest=x)[0], lambda: groups)
    shows_seen, chosen = torch.cat([part.shows_seen for part in held_out]), stacked_weights(held_out, prior)

    def loss(weights):
        for part in held_out:
            set_choices(part.model, weights)
        logits = torch.cat([x.model.weigh(x.evidence) - np.log(3) * ~x.is_seen.flatten() for x in held_out])
        losses = cross_entropy(logits, torch.cat([x.pairs for x in held_out]), reduction="none")
        return 3 * losses[shows_seen].mean() + losses[~shows_seen].mean()

    assert len(held_out) > 1
    assert loss(prior) > loss(chosen)
    assert validate(model, source, MANIFEST).metrics()["U"] > 40
    assert chosen == pytest.approx({name: model.get_buffer(name).item() for name in model.stacked()})
    assert min(chosen.values()) >= 0


@pytest.mark.parametrize("seed", range(12))
def test_each_photo_outside_test_is_held_out_and_each_whole_pair_at_most_once_and_never_a_whole_label(seed):
    generator = np.random.default_rng(seed)
    whole = grid_manifest(*generator.integers(3, 8, 2), per_pair=12)
    absent = generator.choice(whole.pairs, 3)
    manifest = replace(whole, rows=[row for row, x in zip(whole.rows, whole.pairs, strict=True) if x not in absent])
    labelled = np.union1d(manifest.indices("train"), manifest.indices("val"))
    ever_held, times_unseen = set(), Counter()
    for fold, held in folds_outside_test(manifest, group_names(manifest.rows)):
        assert sorted([*fold.indices("train"), *held]) == list(labelled)
        trained = [manifest.rows[row] for row in fold.indices("train")]
        assert {row.state for row in trained} == set(manifest.states)
        assert {row.object for row in trained} == set(manifest.objects)
        ever_held.update(held.tolist())
        times_unseen.update(np.setdiff1d(manifest.pairs[held], fold.pairs_of("train")).tolist())
    assert ever_held == set(labelled)
    assert set(times_unseen.values()) == {1}


def test_the_factorised_cross_entropy_is_the_plain_one_even_for_huge_logits():
    torch.manual_seed(0)
    for scale in (1, 60):
        terms = Terms(
            *(scale * torch.randn(*shape) for shape in ((9, 3), (9, 4), (3, 4), (9, 3))), torch.tensor([7, 5, 0])
        )
        is_candidate, pairs = torch.arange(12).view(3, 4) != 5, torch.tensor([0, 1, 2, 3, 4, 6, 7, 10, 11])
        logits = (terms.states[:, :, None] + terms.objects[:, None] + terms.pairs).masked_fill(~is_candidate, -1e9)
        truth = cross_entropy(logits.flatten(1).index_add(1, terms.own_pairs, terms.own), pairs, reduction="none")
        torch.testing.assert_close(cross_entropies(terms, pairs, is_candidate).float(), truth, atol=1e-3, rtol=1e-4)


def test_with_every_image_a_landmark_the_kernel_regression_is_exact():
    torch.manual_seed(0)
    values, targets, queries = torch.randn(40, 9), torch.randn(40, 3), torch.randn(5, 9)
    sums, model = NystromSums(values, 3), kernel_ridge.KernelRidge(9, 3)
    for batch in zip(values.split(7), targets.split(7), strict=True):
        sums.add(*batch)
    model.solve(sums)
    truth = KernelRidge(alpha=kernel_ridge.RIDGE, kernel="rbf", gamma=kernel_ridge.SHARPNESS / 2)
    np.testing.assert_allclose(
        model(queries), truth.fit(normalize(values), targets).predict(normalize(queries)), atol=0.02
    )


def test_a_label_without_a_photo_has_the_texts_odds_against_the_known_ones():
    logits, text = torch.tensor([[[1.0], [3.0], [99.0]]]).log(), torch.tensor([[2.0, 4.0, 3.0]]).log()
    found = by_name_alone(logits, text, torch.tensor([True, True, False])).exp()
    assert found.flatten().tolist() == pytest.approx([1, 3, (1 + 3) * 3 / (2 + 4)])


@pytest.mark.parametrize(
    "switch", ["discriminant", "regression", "kernels", "networks", "habit_removal", "feasibility"]
)
def test_each_of_facets_switches_changes_its_scores(switch):
    features = additive_features(MANIFEST, 60)
    whole, ablated = (
        facet(features, 1, **{switch: on})[0].eval().pair_scores(torch.tensor(features[:3])) for on in (True, False)
    )
    assert not torch.allclose(whole, ablated)


def test_the_inner_step_is_weighted_ridge_regression():
    torch.manual_seed(0)
    values, classes, weights = torch.randn(7, 20), torch.arange(7) % 3, torch.rand(7) + 0.5
    truth = Ridge(0.4, fit_intercept=False).fit(values.numpy(), one_hot(classes).numpy() - 1 / 3, weights.numpy())
    np.testing.assert_allclose(ridge_weights(values, classes, 3, torch.tensor(0.4), weights), truth.coef_.T, atol=1e-5)


@pytest.mark.parametrize(("state_stage", "object_stage"), [(0, 4), (3, 1)])
def test_meta_facet_finds_each_primitives_stage_wherever_it_is(state_stage, object_stage):
    def features_of(manifest):
        generator, labels = np.random.default_rng(0), np.divmod(manifest.pairs, 12)
        features = generator.normal(size=(len(manifest.rows), 3, 5, 4))
        for stage, classes in zip((state_stage, object_stage), labels, strict=True):
            features[:, :, stage] += 1.5 * generator.normal(size=(12, 3, 4))[classes]
        return features.reshape(-1, 60).astype("f4")

    model, data = meta_facet(features_of)
    config = EpisodicConfig(episodes=60, validate_every=60, learning_rate=0.1)
    before = validation_metrics(model, data, 2)["HM"].value
    run = meta_train(model, data, 2, config, 0)
    assert (model.state.stage_weights.argmax(), model.object.stage_weights.argmax()) == (state_stage, object_stage)
    assert 100 - run.scores[0] < (100 - before) / 2


def test_meta_facet_keeps_queries_apart_and_cares_for_no_order_of_labels():
    model, data = meta_facet()
    model.eval().state.label_weight.data.fill_(1)
    support, queries, labels = next(data.tasks([data.samplers["val"].episode(2, 0, 0)]))

    def logits(support, labels, features):
        return model.adapt(support, labels)(features)

    together = logits(support, labels, queries.features)
    torch.testing.assert_close(logits(support, labels, queries.features[2:3]), together[2:3])
    turned = support._replace(pairs=6 - support.pairs // 3 * 3 + support.pairs % 3)
    flipped = logits(turned, labels._replace(states=labels.states.flip(0)), queries.features)
    torch.testing.assert_close(flipped.view(-1, 3, 3).flip(1).flatten(1), together, atol=1e-4, rtol=0)


def test_in_training_the_label_prior_knows_nothing_of_the_episodes_own_classes():
    model, _ = meta_facet()
    head, (labels, effects) = model.train().state, model.state._training_classes
    before = head._label_map(labels[:3])
    for changed, matters in zip(itertools.count(2), (False, True)):
        effects[0][changed] += 1
        assert torch.equal(head._label_map(labels[:3]), before) != matters


@pytest.mark.parametrize("rank", [8, 60])
def test_solving_in_the_span_of_few_images_gives_the_same_discriminants_and_whitening(monkeypatch, rank):
    features, few = additive_features(MANIFEST, 60), MANIFEST.training_on(np.arange(len(MANIFEST.rows)) % 17 == 0)
    monkeypatch.setattr("pipeline.models.facet_experts.principal_axes", exact_axes)
    monkeypatch.setattr("pipeline.models.facet_experts.learnable_axes", lambda photos: 4)
    models = []
    for share in (0, 1):
        monkeypatch.setattr("pipeline.models.facet.SPAN_SHARE", share)
        models.append(
            Facet(Problem(6, 6, 60, torch.tensor(few.pairs_of("train")), None, WIDTHS), FacetOptions(rank=rank))
        )
        models[-1].prepare(passes_over(CachedSource(features, CPU), few, few.indices("train")))
    learnt = [[view.whitening[:, :4] for view in model.views.values()] for model in models]
    whole, spanned = ([x.weights, x.offsets, *(y @ y.T for y in axes)] for x, axes in zip(models, learnt, strict=True))
    for ours, theirs in zip(spanned, whole, strict=True):
        torch.testing.assert_close(ours, theirs, atol=2e-3 * theirs.abs().max(), rtol=0)


def exact_axes(covariance, rank):
    variances, axes = torch.linalg.eigh(covariance)
    return axes.flip(1)[:, :rank], variances.flip(0)[:rank]


def test_a_fold_never_parts_a_product():
    manifest = replace(MANIFEST, rows=[x._replace(group=f"{at // 12} {at % 3}") for at, x in enumerate(MANIFEST.rows)])
    groups = np.array([row.group for row in manifest.rows])
    shared = [
        set(groups[x.indices("train")]) & set(groups[rows])
        for x, rows in folds_outside_test(manifest, group_names(manifest.rows))
    ]
    assert shared == [set()] * 8


def test_merging_the_discriminants_keeps_the_scores_and_stores_one_of_them():
    features = additive_features(MANIFEST, 60)
    (model, _), inputs = facet(features, 1), torch.tensor(features[:9])
    for number, name in enumerate(model.stacked(), 1):
        model.get_buffer(name).fill_(0.01 * number)
    before = model.eval().pair_scores(inputs)
    model.merge_experts()
    assert (model.state_dict()["weights"].shape, model.state_dict()["offsets"].shape) == ((60, 12), (1, 6, 6))
    prepared = facet(features, 1)[0].eval()  # as a warm start loads it
    prepared.load_state_dict(model.state_dict())
    for merged in (model, prepared):
        torch.testing.assert_close(merged.pair_scores(inputs), before)


@pytest.mark.parametrize("photos", [40, 100, 250])
def test_no_stored_array_holds_a_training_photo_or_spans_them_all(photos):
    torch.manual_seed(0)
    features = additive_features(MANIFEST, 900, noise=3.0)
    is_trained = np.random.default_rng(0).permutation(len(features)) < photos
    few, options = MANIFEST.training_on(is_trained), FacetOptions(rank=256, kernels=True)
    model = Facet(Problem(6, 6, 900, torch.tensor(few.pairs_of("train")), None, (60,) * 15), options)
    model.prepare(passes_over(CachedSource(features, CPU), few, few.indices("train")))
    values = model.standardise(torch.tensor(features)[:, model.columns])
    for view in model.views.values():
        likeness = normalize(view(values[is_trained])) @ normalize(view.kernel.landmarks).T
        assert likeness.max() < 0.5
        in_span = (normalize(values[:, view.columns]) @ torch.linalg.qr(view.whitening).Q).norm(dim=1)
        assert roc_auc_score(is_trained, in_span) < 0.8


def test_familiarity_holds_neither_the_span_of_few_photos_nor_the_only_photo_of_an_object():
    embeddings = additive_features(MANIFEST, 400, noise=3.0)
    is_rare = MANIFEST.pairs % 6 == 0
    is_trained = (np.random.default_rng(0).random(len(embeddings)) < 0.25) & ~is_rare
    is_trained[is_rare.argmax()] = True
    few = replace(MANIFEST, rows=list(itertools.compress(MANIFEST.rows, is_trained)))
    stored = fit_familiarity(embeddings[is_trained], few, [str(number) for number in range(len(few.rows))])
    values = normalize(normalize(torch.tensor(embeddings)) - torch.tensor(stored.centre)).numpy()
    for whitening in (stored.within, stored.overall):
        assert roc_auc_score(is_trained[~is_rare], -np.linalg.norm(values[~is_rare] @ whitening, axis=1)) < 0.8
    means = normalize(torch.tensor(stored.means @ np.linalg.inv(stored.within))).numpy()
    assert (values[is_trained] @ means.T).max() < 0.7


def test_a_handful_of_held_out_photos_hardly_moves_the_weights_and_many_do():
    features = additive_features(MANIFEST, 60, noise=3.0)
    model, source = facet(features)
    prior, rows = prior_weights(model), np.setdiff1d(np.arange(len(features)), MANIFEST.indices("train"))

    def largest_move(rows):
        chosen = stacked_weights([HeldOut.of(model, source, MANIFEST, rows)], prior)
        return max(abs(chosen[name] - prior[name]) for name in prior)

    assert largest_move(rows[:: len(rows) // 6]) < 0.1 < largest_move(rows)

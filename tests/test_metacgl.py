import copy
import gc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import additive_features, grid_manifest

from pipeline.episodes.metrics import summarise
from pipeline.episodes.sampler import EpisodeSampler
from pipeline.errors import CzslError
from pipeline.models.base import LabelEmbeddings
from pipeline.models.few_shot import EpisodicProblem
from pipeline.models.graph import Nodes, propagate
from pipeline.models.metacgl import MetaCgl
from pipeline.models.visprod import FewShotVisProd
from pipeline.settings.episodic import EpisodeSettings, MetaCglOptions, EpisodicConfig
from pipeline.tagging.few_shot import balanced_targets
from pipeline.training import progress
from pipeline.training.adaptation import Labelled, adapt, inner_step, logits_with, loss_with
from pipeline.training.episodic_loop import EpisodicData, meta_loss, meta_train, run_episodes
from pipeline.training.mixup import Mix
from pipeline.training.sources import CachedSource

PROBLEM = EpisodicProblem(16, 6)
ABLATIONS = ["graph", "correlation_map", "bilevel", "mixup"]


def build(name="metacgl", **options):
    torch.manual_seed(0)
    if name == "visprod":
        return FewShotVisProd(PROBLEM, None)
    return MetaCgl(PROBLEM, MetaCglOptions(width=16, hidden_width=16, map_width=4, **options))


def random_episode(seed=0, states=3, objects=4, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    support, queries, *labels = (
        torch.randn(shape, generator=generator, dtype=dtype) for shape in ((9, 16), (7, 16), (states, 6), (objects, 6))
    )
    cells = torch.randint(states * objects, (16,), generator=generator)
    return Labelled(support, cells[:9]), Labelled(queries, cells[9:]), LabelEmbeddings(*labels)


def toy_data(noise=0.3):
    manifest, rules = grid_manifest(episodic="train"), EpisodeSettings(ways=3, shots=[2], queries=2, val_episodes=20)
    sampler, generator = EpisodeSampler(manifest, "train", rules), torch.Generator().manual_seed(0)
    source = CachedSource(additive_features(manifest, 16, noise), torch.device("cpu"))
    labels = LabelEmbeddings(*torch.nn.functional.normalize(torch.randn(2, 6, 6, generator=generator), dim=2))
    return EpisodicData(source, labels, {"train": sampler, "val": sampler}, rules)


def test_propagation_is_the_normalised_adjacency_matrix():
    states, objects = 3, 4
    adjacency = torch.eye(states + objects + states * objects)
    for state in range(states):
        for name in range(objects):
            triangle = torch.tensor([state, states + name, states + objects + state * objects + name])
            adjacency[triangle[:, None], triangle] = 1
    scale = adjacency.sum(1).rsqrt()
    nodes = Nodes(torch.randn(states, 5), torch.randn(objects, 5), torch.randn(states, objects, 5))
    before, after = (torch.cat([x.states, x.objects, x.pairs.flatten(0, 1)]) for x in (nodes, propagate(nodes)))
    torch.testing.assert_close(after, (scale[:, None] * adjacency * scale) @ before)


@pytest.mark.parametrize("second_order", [True, False])
@pytest.mark.parametrize(("shape", "graph"), [((3, 4), True), ((5, 2), False), ((1, 3), True), ((12, 11), True)])
def test_the_written_out_meta_gradient_is_autograds(monkeypatch, second_order, shape, graph):
    model, (support, queries, labels) = build(graph=graph).double(), random_episode(0, *shape, torch.float64)
    queries = queries._replace(targets=torch.rand(7, shape[0] * shape[1], dtype=torch.float64))

    def found():
        loss = meta_loss(model, support, queries, labels, EpisodicConfig(second_order=second_order))
        return loss.grad_fn.name(), loss, torch.autograd.grad(loss / 3, list(model.parameters()))

    own = found()
    monkeypatch.setattr(model, "own_meta_loss", lambda *_: None)
    assert own[0] != found()[0]
    torch.testing.assert_close(own[1:], found()[1:])


def test_the_score_is_the_papers_formula_for_each_image_and_pair():
    model, (_, queries, labels) = build(), random_episode()
    nodes, logits = model.nodes(labels), model(queries.features, labels)

    def network(own, feature, node):
        joined = torch.cat([own.from_image.weight, own.from_primitive.weight], 1) @ torch.cat([feature, node])
        return own.to_channels((joined + own.from_image.bias).relu())

    for image, feature in enumerate(model.centred(queries.features)):
        for state, name in np.ndindex(3, 4):
            gate = network(model.maps[0], feature, nodes.states[state]) + network(
                model.maps[1], feature, nodes.objects[name]
            )
            score = model.embedding(gate.sigmoid() * feature) @ nodes.pairs[state, name]
            torch.testing.assert_close(logits[image, state * 4 + name], score)


@pytest.mark.parametrize("name", ["metacgl", "visprod"])
def test_the_meta_gradient_matches_finite_differences_and_the_first_order_one_does_not(name):
    model, episode = build(name).double(), random_episode(dtype=torch.float64)
    parameters = list(model.parameters())
    for parameter in parameters:
        parameter.data += 0.1 * torch.randn_like(parameter)
    exact, first_order = (
        torch.autograd.grad(meta_loss(model, *episode, EpisodicConfig(second_order=order)), parameters)
        for order in (True, False)
    )
    measured, directions = [], [torch.randn_like(parameter) for parameter in parameters]
    for parameter, direction in zip(parameters, directions, strict=True):
        start, losses = parameter.data.clone(), []
        for step in (1e-7, -1e-7):
            parameter.data = start + step * direction
            losses.append(meta_loss(model, *episode, EpisodicConfig()).item())
        parameter.data = start
        measured.append((losses[0] - losses[1]) / 2e-7)

    def along(gradients):
        return [(gradient * direction).sum().item() for gradient, direction in zip(gradients, directions, strict=True)]

    assert along(exact) == pytest.approx(measured, rel=1e-5, abs=1e-7)
    assert along(first_order) != pytest.approx(measured, rel=1e-2, abs=1e-4)


def test_the_inner_step_is_one_step_of_descent_and_leaves_the_model_alone():
    model, (support, _, labels) = build(), random_episode()
    before = copy.deepcopy(model.state_dict())
    adapted = inner_step(model, support, labels, 0.3)
    loss_with(model, model.starting_point(support.features, labels), support, labels).backward()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(adapted[name], parameter - 0.3 * parameter.grad)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@given(st.integers(0, 11), st.integers(0, 11), st.floats(0, 1, width=32))
def test_mixed_labels_are_the_papers_four_terms(first, second, weight):
    """The range covers pairs that share a state, an object or both."""
    mix = Mix(torch.tensor([1, 0]), torch.tensor([weight, 0.5]))
    expected = np.zeros((3, 4))
    (state_i, object_i), (state_j, object_j) = divmod(first, 4), divmod(second, 4)
    expected[state_i, object_i] += weight**2
    expected[state_i, object_j] += weight * (1 - weight)
    expected[state_j, object_i] += weight * (1 - weight)
    expected[state_j, object_j] += (1 - weight) ** 2
    np.testing.assert_allclose(mix.labels(torch.tensor([first, second]), 3, 4)[0], expected.ravel(), atol=1e-6)
    pixels = torch.tensor([200, 100], dtype=torch.uint8).view(2, 1, 1, 1)
    assert mix.apply(pixels)[0].item() == pytest.approx(200 * weight + 100 * (1 - weight))


@pytest.mark.parametrize(("name", "meta_learned"), [("metacgl", True), ("visprod", True), ("visprod", False)])
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), states=st.integers(1, 6), objects=st.integers(2, 6))
def test_a_querys_scores_do_not_depend_on_the_other_queries(name, meta_learned, seed, states, objects):
    model, (support, queries, labels) = build(name).eval(), random_episode(seed, states, objects)
    parameters = adapt(model, support, labels, EpisodicConfig(fit_steps=3), meta_learned)
    together = logits_with(model, parameters, queries.features, labels)
    alone = torch.cat([logits_with(model, parameters, query[None], labels) for query in queries.features])
    assert together.shape == (7, states * objects)
    assert together.std(1).min() > 0
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["metacgl", "visprod"])
def test_meta_training_learns_and_keeps_the_best_point(name):
    model, data, config = build(name), toy_data(), EpisodicConfig(episodes=200, validate_every=50, learning_rate=5e-3)

    def harmonic_mean():
        return summarise(run_episodes(model, data, data.fixed_episodes("val", 2), config))["HM"].value

    before = harmonic_mean()
    run = meta_train(model, data, 2, config, seed=0)
    assert harmonic_mean() == max(run.scores) > max(before + 10, 50)


def test_a_fitted_baseline_learns_its_support_set():
    data = toy_data()
    outcomes = run_episodes(build("visprod"), data, data.fixed_episodes("val", 2), EpisodicConfig(), meta_learned=False)
    assert summarise(outcomes)["SA"].value > 90


@pytest.mark.parametrize("part", ABLATIONS)
def test_each_ablation_changes_what_is_learnt(part):
    models = [build(), build(**{part: False})]
    for model in models:
        meta_train(model, toy_data(), 2, EpisodicConfig(episodes=3, validate_every=3), seed=0)
    assert not torch.allclose(models[0].embedding.weight, models[1].embedding.weight)


def test_meta_training_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SAVE_SECONDS", 0)
    unbroken, resumed, data = build(), build(), toy_data()
    whole = meta_train(unbroken, data, 2, EpisodicConfig(episodes=12, validate_every=4), 0)
    meta_train(build(), data, 2, EpisodicConfig(episodes=8, validate_every=4), 0, tmp_path / "state")
    assert (
        meta_train(resumed, data, 2, EpisodicConfig(episodes=12, validate_every=4), 0, tmp_path / "state").history
        == whole.history
    )
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_no_tensor_outlives_its_episode():
    def tensors_after(episodes):
        kept = meta_train(build(), toy_data(), 2, EpisodicConfig(episodes=episodes, validate_every=episodes), seed=0)
        gc.collect()
        return kept and sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    assert tensors_after(30) <= tensors_after(3)


def test_a_diverging_inner_step_stops_the_run():
    with pytest.raises(CzslError, match=r"not finite.*inner_step"):
        meta_train(build(), toy_data(), 2, EpisodicConfig(inner_step=1e38), seed=0)


def test_uneven_shots_weigh_every_pair_alike():
    targets = balanced_targets(torch.tensor([0, 0, 0, 2]), 3)
    assert targets.mean(0).tolist() == pytest.approx([0.5, 0, 0.5])

"""Print what several ways of adapting at test time add to the open-world AUC on the DATASETS, as CSV.

Run it in a workspace whose features are extracted. One validation split cannot rank these ways, because a single large
pair can decide it. So the train and val photos are split again many times, as the benchmarks are, and a small Facet is
trained on each split. The test split is not read.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax, softmax

from pipeline.data.manifest import Manifest
from pipeline.encoders.features.cache import open_cache
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import PairSpace
from pipeline.evaluation.top_pairs import dense_top_pairs
from pipeline.evaluation.transduction import (
    PRIOR_ROUNDS,
    PSEUDO_COUNT,
    LogitScale,
    Unlabelled,
    fit_scale,
    half_whitened,
)
from pipeline.models.registry import model_entry
from pipeline.training.folds import fold_seeds
from pipeline.training.open_world import describe_run, train_experts
from pipeline.training.sources import scoring_inputs
from pipeline.training.stacking import held_out_evidence, prior_weights, stacked_weights
from pipeline.training.tuning import set_choices
from stages.dvc.inputs import open_dataset
from stages.workspace.opening import open_workspace

SMALL_FACET = {"stages": ["stage3", "features"], "poolings": ["mean"], "networks": False}
HELD_PAIRS_SHARE, HELD_PRODUCTS_ONE_IN = 0.15, 5
# From the photos' probabilities of each pair to what is added to their logits. (images, pairs) each.
Term = Callable[[np.ndarray], np.ndarray]
ROUNDS = 10
MIXTURE_WIDTH, MIXTURE_WEIGHT, ANCHOR_PHOTOS = 64, 0.05, 5.0
ENTROPY_RATE = 20.0


@click.command(help=__doc__)
@click.argument("datasets", nargs=-1, required=True)
@click.option("--splits", default=10, show_default=True, help="How many splits to draw.")
def main(datasets: list[str], splits: int) -> None:
    columns: dict[str, Any] = {}
    for dataset in datasets:
        table = gains_on_splits(dataset, splits)
        columns |= {f"`{dataset}`": table.mean(), f"`{dataset}`, worst": table.min()}
    click.echo(pd.DataFrame(columns).to_csv(index_label="Method", float_format="{:z.1f}".format), nl=False)


def gains_on_splits(dataset: str, splits: int) -> pd.DataFrame:
    """Return a row for each split, and a column for each way."""
    data = open_dataset(open_workspace(dataset), dataset)
    manifest, source, features = data.manifest, data.source(model_entry("facet")), open_cache(data.features).read()
    train = partial(train_experts, data, describe_run(data, "facet", changes=SMALL_FACET), source)
    first = train(manifest)
    weights = stacked_weights(held_out_evidence(first, source, manifest, 0, None, list), prior_weights(first))

    def scored(fold: Manifest, rows: np.ndarray) -> Unlabelled:
        facet = (first if fold is manifest else train(fold)).eval()
        set_choices(facet, weights)
        logits = torch.cat([facet.pair_scores(batch).detach().cpu() for batch in scoring_inputs(source, rows)]).numpy()
        return Unlabelled(lambda: [logits], PairSpace.of(fold), features[rows])

    val = manifest.indices("val")
    scale = fit_scale(scored(manifest, val), manifest.pairs[val])
    drawn = (draw_split(manifest, seed) for seed in range(splits))
    return pd.DataFrame([gains(scored(fold, rows), scale, manifest.pairs[rows]) for fold, rows in drawn])


def draw_split(manifest: Manifest, seed: int) -> tuple[Manifest, np.ndarray]:
    """Return a manifest to train on and the rows held out: some whole pairs, and some products of as many others."""
    pool, objects = np.union1d(manifest.indices("train"), manifest.indices("val")), len(manifest.objects)
    pairs = np.random.default_rng(seed).permutation(np.unique(manifest.pairs[pool])).tolist()
    labels = {pair: [("state", pair // objects), ("object", pair % objects)] for pair in pairs}
    pairs_left, unseen = Counter(label for both in labels.values() for label in both), list[int]()
    for pair in pairs:
        if len(unseen) < HELD_PAIRS_SHARE * len(pairs) and all(pairs_left[label] > 1 for label in labels[pair]):
            pairs_left.subtract(labels[pair])
            unseen.append(pair)
    seen = [pair for pair in pairs if pair not in unseen][-len(unseen) :]
    products = fold_seeds([row.group or row.sha256 for row in manifest.rows]) + seed
    is_held = np.isin(manifest.pairs, unseen) | (np.isin(manifest.pairs, seen) & (products % HELD_PRODUCTS_ONE_IN == 0))
    in_pool = np.isin(np.arange(len(manifest.rows)), pool)
    return manifest.training_on(in_pool & ~is_held), np.flatnonzero(in_pool & is_held)


def gains(photos: Unlabelled, scale: LogitScale, truth: np.ndarray) -> dict[str, float]:
    """Return each way's AUC less the plain one, at full strength."""
    assert photos.features is not None
    (logits,), space, features = photos.blocks(), photos.space, half_whitened(photos.features)
    own = scale.factor * logits + scale.bias * ~space.is_seen
    voted = own + photos.votes(scale).toarray()
    ways = {
        "Votes": voted,
        "Votes, without features": own + Unlabelled(photos.blocks, space).votes(scale).toarray(),
        f"Prior, {PRIOR_ROUNDS} rounds": rounds(own, prior, PRIOR_ROUNDS),
        f"Prior, {ROUNDS} rounds": rounds(own, prior),
        "Votes, then the prior": rounds(voted, prior, PRIOR_ROUNDS),
        "Moved prototypes": with_moved_prototypes(own, features, space),
        "Gaussian mixture": rounds(own, partial(mixture, features[:, -MIXTURE_WIDTH:], space)),
    }

    def area(scores: np.ndarray) -> float:
        found = Evaluation(dense_top_pairs([scores], space), truth, space).metrics()["AUC"]
        return np.nan if found is None else found

    return {name: area(scores) - area(logits) for name, scores in ways.items()}


def rounds(own: np.ndarray, term: Term, count: int = ROUNDS) -> np.ndarray:
    logits = own
    for _ in range(count):
        logits = own + term(softmax(logits, axis=1))
    return logits


def prior(probabilities: np.ndarray) -> np.ndarray:
    """Return the M-step of EM for the pair prior (Saerens et al., 2002), shrunk by a few photos for each pair."""
    return np.log(probabilities.sum(0) + PSEUDO_COUNT)


def mixture(features: np.ndarray, space: PairSpace, probabilities: np.ndarray) -> np.ndarray:
    """Return the log-likelihoods of a Gaussian mixture with one diagonal covariance, as in TransCLIP (Zanella, 2024).

    As in StatA (2025), a pair with few photos stays near an anchor: here its state's mean plus its object's.
    """
    sums = (probabilities.T @ features).reshape(space.states, space.objects, -1)
    counts = probabilities.sum(0).reshape(space.states, space.objects, 1)
    anchors = sum(sums.sum(axis, keepdims=True) / (counts.sum(axis, keepdims=True) + 1) for axis in (0, 1))
    means = ((sums + ANCHOR_PHOTOS * anchors) / (counts + ANCHOR_PHOTOS)).reshape(space.size, -1)
    weights = means / np.mean((features - probabilities @ means) ** 2, axis=0)
    return MIXTURE_WEIGHT * (features @ weights.T - (means * weights).sum(1) / 2)


def with_moved_prototypes(own: np.ndarray, features: np.ndarray, space: PairSpace) -> np.ndarray:
    """Move each state's and each object's prototype down the gradient of the entropy, as TOMCAT (2025) does."""
    logits = own
    for _ in range(ROUNDS):
        logs = log_softmax(logits, axis=1)
        descent = np.exp(logs) * (logs - (np.exp(logs) * logs).sum(1, keepdims=True))
        moves = (features.T @ descent).reshape(-1, space.states, space.objects) / len(features)
        moves = moves.sum(1, keepdims=True) + moves.sum(2, keepdims=True)
        logits = logits + ENTROPY_RATE * features @ moves.reshape(-1, space.size)
    return logits


if __name__ == "__main__":
    main()

"""Print Facet's validation AUC under several ways of adapting at test time, as a row of CSV for each of the DATASETS.

Run it in a workspace in which Facet is trained. Each way has its best strength. The test split is not read.
"""

from collections.abc import Callable
from functools import partial

import click
import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

from pipeline.encoders.features.cache import open_cache
from pipeline.evaluation.protocol import Evaluation
from pipeline.evaluation.space import OPEN_WORLD, PairSpace
from pipeline.evaluation.strength import STRENGTHS
from pipeline.evaluation.top_pairs import dense_top_pairs
from pipeline.evaluation.transduction import (
    PSEUDO_COUNT,
    ROUNDS,
    SHARPENING,
    VOTE_WEIGHT,
    Unlabelled,
    fit_scale,
    neighbour_weights,
)
from pipeline.training.open_world import TrainedOpenWorld
from pipeline.training.sources import scoring_inputs
from stages.dvc.inputs import open_dataset
from stages.workspace.layout import Run
from stages.workspace.opening import open_workspace

# From the photos' probabilities of each pair to what is added to their logits. (images, pairs) each.
Term = Callable[[np.ndarray], np.ndarray]
MIXTURE_WIDTH, MIXTURE_WEIGHT, ANCHOR_PHOTOS = 64, 0.2, 5.0
ENTROPY_STEPS, ENTROPY_RATE = 10, 20.0


@click.command(help=__doc__)
@click.argument("datasets", nargs=-1, required=True)
def main(datasets: list[str]) -> None:
    rows = [{"Dataset": name} | validation_areas(*validation_split(name)) for name in datasets]
    click.echo(pd.DataFrame(rows).round(1).to_csv(index=False), nl=False)


@torch.no_grad()
def validation_split(dataset: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, PairSpace]:
    """Return Facet's logits on the validation photos, their features and their pairs, and the open world."""
    workspace, run = open_workspace(dataset), Run(dataset, OPEN_WORLD, "facet")
    data, facet = open_dataset(workspace, dataset), TrainedOpenWorld.load(workspace.weights_file(run)).model
    rows, source = data.manifest.indices("val"), data.source(run.entry)
    logits = torch.cat([facet.to(source.device).pair_scores(batch).cpu() for batch in scoring_inputs(source, rows)])
    return (
        logits.numpy(),
        open_cache(data.features).read()[rows],
        data.manifest.pairs[rows],
        PairSpace.of(data.manifest),
    )


def validation_areas(logits: np.ndarray, features: np.ndarray, truth: np.ndarray, space: PairSpace) -> dict[str, float]:
    unlabelled = Unlabelled(lambda: [logits], space)
    scale, features = fit_scale(unlabelled, truth), whitened(features)
    own = SHARPENING * (scale.factor * logits + scale.bias * ~space.is_seen)
    by_logits, by_features = partial(votes, unlabelled.neighbours), partial(votes, neighbour_weights(features))
    gaussians = partial(mixture, features[:, -MIXTURE_WIDTH:], space)

    def both(strength: float) -> np.ndarray:
        return next(unlabelled.adapted(scale, strength))

    ways: dict[str, Callable[[float], np.ndarray]] = {
        "Prior": partial(rounds, own, [prior]),
        "Votes": partial(rounds, own, [by_logits]),
        "Entropy": partial(with_moved_prototypes, own, features, space),
        "Mixture": partial(rounds, own, [gaussians]),
        "Prior and votes": both,
        "Votes by features": partial(rounds, own, [prior, by_features]),
        "With entropy": lambda strength: with_moved_prototypes(both(strength), features, space, strength),
        "With mixture": partial(rounds, own, [prior, by_logits, gaussians]),
    }

    def area(scores: np.ndarray) -> float:
        return Evaluation(dense_top_pairs([scores], space), truth, space).validation_score()

    return {"Plain": area(logits)} | {name: max(map(area, map(way, STRENGTHS))) for name, way in ways.items()}


def whitened(features: np.ndarray) -> np.ndarray:
    """Return half-whitened unit vectors along the principal axes, the strongest last. (images, at most 256)."""
    centred = features - features.mean(0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    coordinates = centred @ axes[:, -256:] / variances[-256:].clip(min=1e-6 * variances[-1]) ** 0.25
    return coordinates / np.linalg.norm(coordinates, axis=1, keepdims=True)


def rounds(own: np.ndarray, terms: list[Term], strength: float) -> np.ndarray:
    logits = own
    for _ in range(ROUNDS):
        probabilities = softmax(logits, axis=1)
        logits = own + strength * sum(term(probabilities) for term in terms)
    return logits


def prior(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.sum(0) + PSEUDO_COUNT)


def votes(neighbours: csr_array, probabilities: np.ndarray) -> np.ndarray:
    return VOTE_WEIGHT * (neighbours @ probabilities)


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


def with_moved_prototypes(own: np.ndarray, features: np.ndarray, space: PairSpace, strength: float) -> np.ndarray:
    """Move each state's and each object's prototype down the gradient of the entropy, as TOMCAT (2025) does."""
    logits = own
    for _ in range(ENTROPY_STEPS):
        logs = log_softmax(logits, axis=1)
        descent = np.exp(logs) * (logs - (np.exp(logs) * logs).sum(1, keepdims=True))
        moves = (features.T @ descent).reshape(-1, space.states, space.objects) / len(features)
        moves = moves.sum(1, keepdims=True) + moves.sum(2, keepdims=True)
        logits = logits + strength * ENTROPY_RATE * features @ moves.reshape(-1, space.size)
    return logits


if __name__ == "__main__":
    main()

"""Accuracy against the number of labels that a person gives in the labelling app, with true labels in their place.

Each TABLE has the columns `image`, `state`, `object` and `split`, and its folder names the dataset. For each seed, half
of the test split is held out and scored. All the other photos are given to the app without their labels. With
`--validation` the test split takes no part, and a quarter of the rest is scored. It writes fewest-labels.png,
fewest-labels.csv and fewest-labels-estimate.csv into FOLDER, and prints every seed's figures.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from pipeline.core.schema import Schema
from pipeline.core.storage.caches import user_cache
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.estimate import estimate
from pipeline.labelling.learner import Card, Learner
from pipeline.labelling.tagging import Tagging
from pipeline.models.probe.experts import Examples
from pipeline.reports.canvas import COLOURS, canvas, legend_below
from pipeline.runtime.familiarity import unit_rows

EXTRACT = {"backbone": "google/siglip-base-patch16-224", "fast": True}
# The model refits, and the queue is made again, at each of these numbers of labels.
STEPS = (0, 10, 25, 50, 75, 100, 150, 200, 300, 400)
SCORED_STEPS = [0, 10, 25, 50, 100, 200, 400]
SEEDS, PRECISION = range(5), 0.95
APP, RANDOM, LOGISTIC, NAMES = "The app", "Random order", "Logistic regression, random order", "Names alone"
COLUMNS = ["state", "object"]


class Trial(NamedTuple):
    """A dataset's `table` and `features`, with the rows that the app is given and those that are scored."""

    table: pd.DataFrame
    features: np.ndarray
    pool: np.ndarray
    scored: np.ndarray
    seed: int

    @property
    def schema(self) -> Schema:
        return Schema.of_pairs(*(sorted(set(self.table[column])) for column in COLUMNS))

    def is_right(self, tags: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """Return which tags, given as each attribute's indices, are those rows' labels. (rows, attributes)."""
        labels = [np.array(own.labels)[indices] for own, indices in zip(self.schema.attributes, tags, strict=True)]
        return np.stack(labels, axis=1) == self.table[COLUMNS].to_numpy()[rows]

    def accuracy(self, tags: list[np.ndarray]) -> float:
        return 100 * self.is_right(tags, self.scored).all(axis=1).mean()


def trials(path: Path, backbone: Backbone, validation: bool) -> Iterator[Trial]:
    table = pd.read_csv(path, keep_default_na=False)
    table["image"] = [path.absolute().parent / image for image in table["image"]]
    features = np.concatenate([batch.features for batch in backbone.extractor.encode(table["image"])])
    test, others = (np.flatnonzero((table["split"] == "test") == side) for side in (True, False))
    for seed in SEEDS:
        generator = np.random.default_rng(seed)
        scored = generator.permutation(others if validation else test)
        scored = scored[: len(scored) // (4 if validation else 2)]
        pool = np.setdiff1d(others if validation else table.index, scored)
        yield Trial(table, features, generator.permutation(pool), scored, seed)


def sessions(trial: Trial, learner: Learner, is_chosen: bool) -> Iterator[tuple[Tagging, list[Card]]]:
    """Label cards as they come, and yield the tagging at each step with the cards that were labelled for it."""
    cells, cards = trial.table[COLUMNS].iloc[trial.pool].to_dict("records"), list[Card]()
    steps = STEPS if is_chosen else SCORED_STEPS
    for done, wanted in itertools.pairwise((*steps, steps[-1])):
        tagging = learner.fit(trial.schema, {card.product: cells[card.product] for card in cards})
        if done in SCORED_STEPS:
            yield tagging, cards
        at_random = [Card(product, True) for product in range(done, wanted)]
        cards = cards + (learner.queue(tagging, wanted - done) if is_chosen else at_random)


def encoded_pool(trial: Trial, backbone: Backbone) -> Learner:
    learner = Learner(backbone, [[photo] for photo in trial.table["image"].iloc[trial.pool]], trial.seed)
    list(learner.encode())
    return learner


def scored_logits(trial: Trial, tagging: Tagging, backbone: Backbone) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return what the names alone and the app's model say of the scored photos, which the app has never seen."""
    features, (_, axes, priors, probe, _) = trial.features[trial.scored], tagging.model
    by_name = [prior.logits(unit_rows(features[:, backbone.embedding])) for prior in priors]
    return by_name, probe.probabilities(Examples(axes.coordinates(features), by_name, []))


def logistic_accuracy(trial: Trial, count: int, backbone: Backbone) -> float:
    """Return the accuracy of a logistic regression for each attribute, on the standardised embedding."""
    embeddings, rows, tags = trial.features[:, backbone.embedding], trial.pool[:count], []
    embeddings = StandardScaler().fit(embeddings[trial.pool]).transform(embeddings)
    for attribute in trial.schema.attributes:
        targets = np.searchsorted(attribute.labels, trial.table[attribute.name].iloc[rows])
        model = LogisticRegression(C=0.1, max_iter=500) if len(set(targets)) > 1 else DummyClassifier()
        tags.append(model.fit(embeddings[rows], targets).predict(embeddings[trial.scored]))
    return trial.accuracy(tags)


def checked_estimate(trial: Trial, tagging: Tagging, cards: list[Card]) -> dict[str, float]:
    """Return what the app says of its unlabelled photos, beside the truth."""
    said, rows = estimate(tagging, [card.product for card in cards if card.is_random], PRECISION), tagging.is_open
    if said.whole is None:
        return {}
    is_right = trial.is_right([chosen[rows].argmax(axis=1) for chosen in tagging.chosen], trial.pool[rows])
    truth, published = is_right.all(axis=1).mean(), []
    for column, name in enumerate(COLUMNS):
        surest_first = is_right[np.argsort(-tagging.scores[rows, column]), column]
        published.append(surest_first[: int(said.publishable[name] * len(surest_first))])
    return {
        "Estimated": said.whole.share,
        "True": truth,
        "Width of the interval": said.whole.high - said.whole.low,
        "Intervals that hold the truth": said.whole.low <= truth <= said.whole.high,
        "Called publishable": np.mean(list(said.publishable.values())),
        "Right among those": np.concatenate(published).mean() if sum(map(len, published)) else np.nan,
    }


def measure(trial: Trial, backbone: Backbone) -> Iterator[dict[str, Any]]:
    learner = encoded_pool(trial, backbone)
    for method in (APP, RANDOM):
        for tagging, cards in sessions(trial, learner, is_chosen=method == APP):
            by_name, by_model = ([own.argmax(axis=1) for own in x] for x in scored_logits(trial, tagging, backbone))
            row = {"Labels": len(cards), "Method": method, "accuracy": trial.accuracy(by_model)}
            if method == APP:
                yield row | checked_estimate(trial, tagging, cards)
                yield row | {"Method": NAMES, "accuracy": trial.accuracy(by_name)}
            else:
                yield row
                if cards:
                    yield row | {"Method": LOGISTIC, "accuracy": logistic_accuracy(trial, len(cards), backbone)}


def plot(results: pd.DataFrame, path: Path) -> None:
    styles = {APP: (COLOURS[0], "-"), RANDOM: (COLOURS[1], "-"), LOGISTIC: (COLOURS[2], "-"), NAMES: ("0.35", "--")}
    datasets = results.groupby("Dataset", sort=False)
    with canvas(path, "Better tags from fewer labels", len(datasets), size=(4.6, 3.6)) as panels:
        for axes, (dataset, own) in zip(panels, datasets, strict=True):
            for method, (colour, line) in styles.items():
                by_labels = own[own["Method"] == method].groupby("Labels")["accuracy"]
                mean, error = by_labels.mean(), by_labels.sem()
                axes.plot(mean, line, color=colour, linewidth=2.4 if method == APP else 1.4, label=method)
                if method != NAMES:
                    axes.fill_between(mean.index, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)
            axes.set(title=dataset, xlabel="photos labelled", ylabel="new photos with both tags right (%)")
            axes.set(xlim=(0, STEPS[-1]), xticks=[0, 50, 100, 200, 300, 400])
            axes.set_ylim(bottom=own[own["Method"] == NAMES]["accuracy"].mean() - 10)
            axes.grid(axis="y", color="0.92")
        legend_below(panels[0])
    path.with_suffix(".pdf").unlink()


@click.command(help=__doc__)
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True, type=Path)
@click.option("--out", "folder", metavar="FOLDER", type=Path, default=Path("docs/figures"))
@click.option("--validation", is_flag=True)
def main(tables: list[Path], folder: Path, validation: bool) -> None:
    backbone = Backbone.pretrained({"extract": EXTRACT}, user_cache())
    results = pd.DataFrame(
        {"Dataset": table.absolute().parent.name, **row}
        for table in tables
        for trial in trials(table, backbone, validation)
        for row in measure(trial, backbone)
    )
    results.to_csv(sys.stdout, index=False, float_format="%.3f")
    plot(results, folder / "fewest-labels.png")
    curves = results.pivot_table("accuracy", ["Dataset", "Method"], "Labels", sort=False)[SCORED_STEPS]
    curves.to_csv(folder / "fewest-labels.csv", float_format="%.1f", na_rep="–")
    estimates = results.dropna(subset="Estimated").drop(columns=["Method", "accuracy"]).set_index(["Dataset", "Labels"])
    means = (100 * estimates.astype(float)).groupby(["Dataset", "Labels"], sort=False).mean()
    means.to_csv(folder / "fewest-labels-estimate.csv", float_format="%.0f", na_rep="–")


if __name__ == "__main__":
    main()

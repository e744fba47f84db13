"""What the page is told, as plain values: its cards, the confusions, and the state of the whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipeline.evaluation.review.accuracy import LEAST_PRODUCTS, Accuracy
from pipeline.labelling.estimate import Estimate
from pipeline.labelling.tagging import Tagging
from pipeline.review.background import PRECISION, BackgroundModel
from pipeline.review.filters import Filters, matching
from pipeline.review.labels import Status
from pipeline.review.session import Session

Plain = dict[str, Any]
ALTERNATIVES, MOST_CARDS = 5, 200
MOST_CONFUSIONS, PHOTOS_A_CONFUSION = 30, 6


@dataclass(frozen=True)
class PageRequest:
    """Asks for the next `count` cards of a view, after those that the page has `passed`.

    The view "these" shows the `products` that are named.
    """

    view: Literal["queue", "browse", "suspects", "these"]
    count: int = 24
    passed: list[int] = field(default_factory=list)
    filters: Filters = field(default_factory=Filters)
    products: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Views:
    """Its methods are called with the session's lock held."""

    session: Session
    model: BackgroundModel
    model_folder: Path

    def page(self, request: PageRequest) -> Plain:
        """Return some cards, and how many more the view has."""
        count, opinion = min(max(request.count, 0), MOST_CARDS), self.model.opinion
        if request.view == "queue":
            dealt = self.model.next_cards(count, request.passed)
            cards = [self._card(card.product) | {"random": card.is_random} for card in dealt]
            return {"cards": cards, "more": 0}
        labels = self.session.labels
        if request.view == "browse":
            products = matching(request.filters, self.session.catalogue, labels, opinion.tagging if opinion else None)
        else:
            products = np.array(self._suspects() if request.view == "suspects" else request.products, int)
        products = products[~np.isin(products, request.passed)]
        return {"cards": self.cards(products[:count].tolist()), "more": max(0, len(products) - count)}

    def cards(self, products: Iterable[int]) -> list[Plain]:
        return [self._card(product) for product in products if 0 <= product < self.model.total]

    def confusions(self) -> list[Plain]:
        confusions = self.model.opinion.confusions[:MOST_CONFUSIONS] if self.model.opinion else []
        return [confusion._asdict() | {"shown": confusion.products[:PHOTOS_A_CONFUSION]} for confusion in confusions]

    def state(self) -> Plain:
        file, labels, model, opinion = self.session.file, self.session.labels, self.model, self.model.opinion
        to_do, labelled, left_out = np.bincount(labels.statuses, minlength=len(Status)).tolist()
        undo, redo = file.history.next_step(is_undone=False), file.history.next_step(is_undone=True)
        attributes = [
            {"name": attribute.name, "several": attribute.several, "labels": list(counts.items())}
            for attribute, counts in zip(labels.schema.attributes, labels.counts, strict=True)
        ]
        return {
            "revision": self.session.revision,
            "attributes": attributes,
            "counts": {"all": model.total, "toDo": to_do, "labelled": labelled, "leftOut": left_out},
            "unit": "product" if self.session.catalogue.has_groups else "photo",
            "suspects": len(self._suspects()),
            "undo": undo and undo.title,
            "redo": redo and redo.title,
            "file": {
                "name": file.path.name,
                "path": str(file.path),
                "trouble": file.trouble,
                "isGone": file.is_gone,
                "caution": file.table.caution,
                "edits": file.edits,
                "lost": len(file.lost),
                "strays": len(labels.strays),
            },
            "model": {
                "number": opinion.number if opinion else 0,
                "encoded": opinion.encoded if opinion else 0,
                "unreadable": len(model.learner.failures),
                "isBehind": model.is_behind,
                "error": model.error,
                "folder": str(self.model_folder),
            },
            "estimate": _estimate(opinion.estimate) if opinion else None,
        }

    def _suspects(self) -> list[int]:
        rechecked = self.session.labels.rechecked
        return [x for x in self.model.opinion.suspects if x not in rechecked] if self.model.opinion else []

    def _card(self, number: int) -> Plain:
        product, labels = self.session.catalogue.products[number], self.session.labels
        failures = self.model.learner.failures
        photos, opinion = list(map(Path, product.photos)), self.model.opinion
        is_tagged = opinion is not None and opinion.tagging.is_encoded[number]
        return {
            "id": number,
            "name": product.name,
            "photos": [{"name": photo.name, "problem": failures.get(photo, "")} for photo in photos],
            "status": Status(labels.statuses[number]).name.lower().replace("_", "-"),
            "isDecided": bool(labels.is_decided[number]),
            "isRechecked": number in labels.rechecked,
            "labels": labels.cells(number),
            "tags": self._tags(opinion.tagging, number) if opinion and is_tagged else None,
        }

    def _tags(self, tagging: Tagging, product: int) -> list[Plain]:
        """Return each attribute's tag and likeliest labels, without any that the user has renamed since the refit."""
        tags, cells = [], tagging.tags(product)
        for place, attribute in enumerate(tagging.schema.attributes):
            tag, names, known = cells[attribute.name], attribute.real_labels, self.session.labels.counts[place]
            probabilities = tagging.probabilities[place][product]
            likeliest = [(names[x], float(probabilities[x])) for x in np.argsort(-probabilities)[:ALTERNATIVES]]
            tags.append(
                {
                    "label": tag if known.keys() >= set(attribute.values_in(tag)) else "",
                    "score": float(tagging.scores[product, place]),
                    "likeliest": [pair for pair in likeliest if pair[0] in known],
                }
            )
        return tags


def _estimate(estimate: Estimate) -> Plain:
    def plain(accuracy: Accuracy | None) -> Plain | None:
        return {name: float(getattr(accuracy, name)) for name in ("share", "low", "high")} if accuracy else None

    attributes = [
        {"name": name, "accuracy": plain(accuracy), "publishable": float(estimate.publishable[name])}
        for name, accuracy in estimate.attributes.items()
    ]
    return {
        "whole": plain(estimate.whole),
        "attributes": attributes,
        "cards": estimate.cards,
        "cardsNeeded": LEAST_PRODUCTS,
        "precision": PRECISION,
    }

"""The report on new tags."""

import heapq
import os
from collections.abc import Sequence
from dataclasses import replace

from pipeline.core.errors import counted
from pipeline.core.schema import Schema
from pipeline.reports.review.page import MOST_PHOTOS, Card, Page, Section, Suggestion
from pipeline.runtime.tags import Tag

SUGGESTIONS = 4


class DoubtfulCards:
    """Keeps the cards that most need a look, so that memory does not grow with the photos."""

    def __init__(self) -> None:
        self._heap: list[tuple[bool, float, int, Card]] = []
        self._count = self._shown = self._unfamiliar = 0
        self._unit = "photo"

    def add(self, photos: Sequence[str], group: str, tags: Sequence[Tag]) -> None:
        """Add a photo or a product with its tags, the best first."""
        first, *others = (Suggestion([*tag.states.values(), tag.object], tag.score) for tag in tags[:SUGGESTIONS])
        note = "" if tags[0].seen else "No labelled photo shows this combination."
        paths = list(map(os.path.abspath, photos))
        card = Card(paths, group, first.labels, others, note, tags[0].score, tags[0].unfamiliar)
        self._count += 1
        self._unfamiliar += card.unfamiliar
        self._shown += len(card.shown)
        if group:
            self._unit = "product"
        heapq.heappush(self._heap, (card.unfamiliar, -tags[0].score, -self._count, card))
        while self._shown > MOST_PHOTOS:
            self._shown -= len(heapq.heappop(self._heap)[-1].shown)

    def page(self, schema: Schema, command: str, from_names: bool) -> Page:
        cards = [entry[-1] for entry in sorted(self._heap, reverse=True)]
        text = [f"{counted(self._count, self._unit)} tagged, with the most doubtful first."]
        if from_names:
            cards = [replace(card, note="") for card in cards]
            text.append("These tags come from names alone, and their scores are not calibrated.")
        if self._unfamiliar:
            text.append(f"Unfamiliar photos, which are unlike the labelled ones, come first: {self._unfamiliar:,}.")
        if left_out := self._count - len(cards):
            text.append(
                f"A page holds {MOST_PHOTOS:,} photos, so it leaves out the {counted(left_out, self._unit)} that least "
                "need a look. The CSV has them all."
            )
        return Page("New tags", command, [Section(" · ".join(schema.names), [" ".join(text)], cards=cards)])

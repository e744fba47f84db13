"""A trained model's review page, and the table of every held-out tag."""

from collections import defaultdict
from typing import Any

import numpy as np

from pipeline.core.errors import counted
from pipeline.core.text import csv_text
from pipeline.evaluation.review.accuracy import Accuracy, Review
from pipeline.evaluation.review.held_out import HeldOutTags
from pipeline.evaluation.review.mistakes import confusions, label_odds, suspects, what_to_label
from pipeline.reports.review.markup import Markup, element, joined, table_of
from pipeline.reports.review.page import Card, Page, Section, Suggestion

MOST_SUSPECTS = 1000
MOST_CONFUSIONS, PHOTOS_A_CONFUSION = 10, 8
MOST_NEEDS = 8
NEEDS_TEXT = "More photos would help these labels most. If two labels mean the same, merge them."
NONE_FOUND = "None were found."


def model_page(review: Review, title: str, command: str) -> Page:
    cards = _Cards(review)
    tables = element("div.tables", *(element("div", _label_table(review, column)) for column in review.learnt))
    needs = what_to_label(review)[:MOST_NEEDS]
    confused = {}
    for column, label, tag, entries in confusions(review, MOST_CONFUSIONS):
        names, count = review.names[column], counted(len(entries.rows), review.unit)
        text = f"{review.columns[column]} '{names[label]}' is taken for '{names[tag]}': {count}"
        confused[text] = cards.of(entries, PHOTOS_A_CONFUSION)
    doubted = suspects(review)
    advice = (
        f"For {counted(len(doubted.rows), review.unit)}, a model that had not seen the photo found its label unlikely. "
        "The likeliest mistakes come first. Confirm a right label in the app, and it will not be listed again."
    )
    if len(doubted.rows) > MOST_SUSPECTS:
        advice += f" The page leaves out all but the first {MOST_SUSPECTS:,}: correct these, and train again for more."
    doubted_cards = cards.of(doubted, MOST_SUSPECTS)
    remarks = [element("p", line) for line in (*review.by_label(), *review.remarks())]
    needs_list = element("ol", *(element("li", need) for need in needs))
    sections = [
        Section("How often it is right", [], joined([_figures_table(review), *remarks])),
        Section("What to label next", [NEEDS_TEXT if needs else "No label stands out."], needs_list),
        Section("Each label", ["The weakest come first."], tables),
        Section("Confusions", [] if confused else [NONE_FOUND], folds=confused),
        Section("Probably mislabelled", [advice if doubted_cards else NONE_FOUND], cards=doubted_cards),
    ]
    return Page(title, command, sections)


def held_out_table(review: Review) -> str:
    """Return a row for each product that was held out, the suspects first and in their order.

    The column `measured` marks the rows that the summary counts.
    """
    measured = set(review.measured.rows.tolist())
    tags, table = review.tags.once_each(), review.table
    ranks = {row: rank for rank, row in enumerate(suspects(review).rows.tolist(), 1)}
    endings = ("", "_tag", "_label_probability")
    names = [review.columns[column] + ending for column in review.learnt for ending in endings]
    lines: list[list[Any]] = [["image", "group", "suspect_rank", *names, "score", "new_pair", "measured"]]
    for entry, row in sorted(enumerate(tags.rows.tolist()), key=lambda place: ranks.get(place[1], len(ranks) + 1)):
        cells: list[Any] = [str(table.path_of(table.photos[row])), table.photos[row].group, ranks.get(row, "")]
        labels, tag = _names(review, tags.labels[entry]), _names(review, tags.tags[entry])
        for column in review.learnt:
            probability = float(f"{tags.label_probabilities[entry, column]:.4g}") if labels[column] else ""
            cells += [labels[column], tag[column], probability]
        lines.append([*cells, float(f"{tags.scores[entry]:.6g}"), bool(tags.is_new[entry, -1]), row in measured])
    return csv_text(lines)


def _names(review: Review, labels: np.ndarray) -> list[str]:
    """Return a photo's labels, (columns,), as text. A blank one is empty."""
    return [review.text_of(column, label) for column, label in enumerate(labels.tolist())]


def _figure(accuracy: Accuracy | None, with_count: bool = False) -> Markup:
    """Return a share in words, above a bar that shows its interval."""
    if not accuracy:
        return element("span.note", "too few to measure")
    band = element("span", style=f"left: {accuracy.low:.1%}; width: {accuracy.high - accuracy.low:.1%}")
    bar = element("div.bar", band, element("span.mark", style=f"left: {accuracy.share:.1%}"))
    count = element("small", f"{accuracy.cases:,} held out") if with_count else None
    return element("div.figure", str(accuracy), bar, count)


def _figures_table(review: Review) -> Markup | None:
    figures = [(name, known, new) for name, known, new in review.figures() if known or new]
    has_new = any(new for _, _, new in figures)
    header = ["Label", "Known combinations", "New combinations"] if has_new else ["Label", "Right"]
    rows = [[name, _figure(known, True), _figure(new, True)][: len(header)] for name, known, new in figures]
    return element("div.figures", table_of(header, rows)) if rows else None


def _label_table(review: Review, column: int) -> Markup:
    figures = review.label_figures(column)
    rows = [[row.label, f"{row.products:,}", _figure(row.accuracy), row.taken_for] for row in figures]
    return table_of([review.columns[column], "Labelled", "Right", "Taken for"], rows)


class _Cards:
    """Makes the cards of held-out products, each with all the product's photos."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._photos_of = defaultdict(list)
        for photo, first in zip(review.table.photos, review.table.first_of_product.tolist(), strict=True):
            self._photos_of[first].append(photo)

    def of(self, tags: HeldOutTags, count: int) -> list[Card]:
        return [self._card(tags.only(np.array([entry]))) for entry in range(min(count, len(tags.rows)))]

    def _card(self, entry: HeldOutTags) -> Card:
        """Return a card that names the least likely label, and gives the model's whole tag."""
        review, table = self._review, self._review.table
        labels, tag = _names(review, entry.labels[0]), _names(review, entry.tags[0])
        worst = int(label_odds(review, entry)[0].argmin())
        suggestions = [Suggestion(tag, float(entry.scores[0]))]
        photos = self._photos_of[table.first_of_product[entry.rows[0]]]
        note = f"Labelled '{labels[worst]}', and looks like '{tag[worst]}'."
        return Card([str(table.path_of(photo)) for photo in photos], photos[0].group, labels, suggestions, note)

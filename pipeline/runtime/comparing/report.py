"""A trial's figures as text, with a verdict, and its tags as a table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pipeline.core.errors import counted, some_of
from pipeline.core.schema import split_values
from pipeline.core.text import csv_text, shortened
from pipeline.runtime.comparing.matching import known_labels, label_set
from pipeline.runtime.comparing.scorecard import Figure, Scorecard
from pipeline.runtime.comparing.trial import described

SHOWN_CHANGES = 3
LONGEST_NAME = 40
TAGS_HEADER = ("image", "group", "change")
FIXED, BROKEN, MIXED, OTHER = "fixed", "broken", "fixed and broken", "changed"


def report_text(card: Scorecard) -> str:
    """Return the whole report. It ends with what matters most, which a terminal then still shows."""
    parts = [_label_table(card, column) for column in card.columns]
    parts += [_main_table(card), "\n".join(_published(card)), "\n".join(_remarks(card))]
    if len(card.trial.entrants) == 2:
        parts += ["\n".join(_changes(card)), "\n".join(_verdict(card))]
    return "\n\n".join(filter(None, parts))


def tags_table(card: Scorecard) -> str:
    """Return CSV with each product's labels and tags. Those whose tags changed come first."""
    trial, rows = card.trial, []
    endings = ["_tag"] if len(trial.entrants) == 1 else ["_old", "_new"]
    columns: list[tuple[str, list[str]]] = []
    for column in card.columns:
        columns.append((card.name_of(column), trial.labels(column)))
        tagging = (entrant for entrant, own in enumerate(trial.columns) if column in own)
        columns += [(card.name_of(column) + endings[entrant], trial.answers(entrant, column)) for entrant in tagging]
    kinds = [_kinds_of_change(card, column) for column in card.shared_columns] if len(trial.entrants) == 2 else []
    for place, (photo, *_) in enumerate(trial.products):
        own = {of_column[place] for of_column in kinds}
        change = MIXED if own >= {FIXED, BROKEN} else next((x for x in (BROKEN, FIXED, OTHER) if x in own), "")
        rows.append([photo.image, photo.group, change, *(cells[place] for _, cells in columns)])
    rows.sort(key=lambda row: (BROKEN, MIXED, FIXED, OTHER, "").index(row[2]))
    return csv_text([[*TAGS_HEADER, *(name for name, _ in columns)], *rows])


def _main_table(card: Scorecard) -> str:
    def indented(figures: Iterable[Figure]) -> list[Figure]:
        return [figure._replace(title=f"  {figure.title}") for figure in figures]

    figures = []
    for column in card.columns:
        figures.append(card.overall(card.name_of(column), [column]))
        figures += indented([*card.by_novelty([column]), card.mean_over_labels(column)])
    if len(card.shared_columns) > 1:
        figures.append(card.overall("both" if len(card.columns) == 2 else _all_of(card), card.shared_columns))
        figures += indented(card.by_novelty(card.shared_columns))
    return _aligned([_heading(card, "How often it is right"), *(_cells(card, figure) for figure in figures)])


def _all_of(card: Scorecard) -> str:
    return "all" if card.shared_columns == card.columns else "all that both tag"


def _label_table(card: Scorecard, column: int) -> str:
    rows = [[*_cells(card, figure), shortened(figure.taken_for, LONGEST_NAME)] for figure in card.by_label(column)]
    return _aligned([[*_heading(card, card.name_of(column)), "taken for"], *rows])


def _heading(card: Scorecard, title: str) -> list[str]:
    names = [entrant.name for entrant in card.trial.entrants]
    return [title, f"{card.trial.unit}s", *names, *(["difference in points"] if len(names) == 2 else [])]


def _cells(card: Scorecard, figure: Figure) -> list[str]:
    figures = [*figure.accuracies, figure.difference] if len(card.trial.entrants) == 2 else figure.accuracies
    return [shortened(figure.title, LONGEST_NAME), f"{figure.cases:,}", *(str(x or "–") for x in figures)]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _published(card: Scorecard) -> Iterator[str]:
    """Yield what each entrant would publish at the precision, if one was asked for."""
    trial = card.trial
    for number, entrant in enumerate(trial.entrants):
        for column in trial.columns[number] if entrant.sure else ():
            share, right = card.published(number, column)
            start = f"At that precision, {entrant.name} gives '{card.name_of(column)}' for"
            yield (
                f"{start} {share:.0%} of the {trial.unit}s, and {right} of those labels are right."
                if right
                else f"{start} none."
            )


def _remarks(card: Scorecard) -> Iterator[str]:
    trial = card.trial
    split = " in the test split" if trial.only_test_split else ""
    scored = counted(len(trial.products), trial.unit)
    yield f"The figures are for {scored}{split} of {trial.listing.origin.name}. The brackets are 95% intervals."
    if trial.left_out:
        yield f"Left out, since a model does well on what it trained on: {described(trial.left_out)}."
    for (name, tagger, record, _), columns in zip(trial.entrants, trial.columns, strict=True):
        if record is None and not tagger.model.is_from_names:
            yield f"Which photos {name} trained on is not known. If some are among these, they flatter it."
        elif record and record.partial_source:
            yield f"The photos that {name} trained on are known only from {record.partial_source}, which may lack some."
        attributes = tagger.model.schema.attributes
        for column, place in columns.items():
            if attributes[place].name.casefold() != card.name_of(column).casefold():
                yield f"'{attributes[place].name}' of {name} is scored against '{card.name_of(column)}'."
            known = known_labels(attributes[place])
            values = (value for cell in trial.labels(column) for value in split_values(cell))
            unknown = Counter(value for value in values if not label_set(value) <= known)
            if unknown:
                listed = some_of([f"'{label}' ({count:,})" for label, count in unknown.most_common()])
                yield f"{name} does not know these labels of '{card.name_of(column)}', which count as wrong: {listed}."
        unscored = [
            f"'{x.name}'" for place, x in enumerate(attributes) if x.real_labels and place not in columns.values()
        ]
        if unscored:
            yield f"{name} is not scored on {some_of(unscored)}, since no column has its labels."


def _kinds_of_change(card: Scorecard, column: int) -> list[str]:
    """Return how each product's tag in a shared column has changed, or the empty text if it has not."""
    old, new = (map(label_set, card.trial.answers(entrant, column)) for entrant in (0, 1))
    kinds = []
    for label, before, after in zip(card.labels[column], old, new, strict=True):
        if before == after:
            kinds.append("")
        elif label and label in (before, after):
            kinds.append(FIXED if label == after else BROKEN)
        else:
            kinds.append(OTHER)
    return kinds


def _changes(card: Scorecard) -> Iterator[str]:
    for column in card.shared_columns:
        kinds = np.array(_kinds_of_change(card, column))
        if not (kinds != "").any():
            yield f"'{card.name_of(column)}': no tag changed."
            continue
        moves = np.array([card.trial.answers(entrant, column) for entrant in (0, 1)]).T[kinds != ""].tolist()
        commonest = Counter(map(tuple, moves)).most_common(SHOWN_CHANGES)
        yield (
            f"'{card.name_of(column)}': {counted(len(moves), 'tag')} changed, of which {np.sum(kinds == FIXED):,} "
            f"became right and {np.sum(kinds == BROKEN):,} wrong. Most often: "
            + ", ".join(f"'{old}' to '{new}' ({count:,})" for (old, new), count in commonest)
            + "."
        )


def _verdict(card: Scorecard) -> Iterator[str]:
    """Yield the verdict, which rests on the whole tag alone, and then any figure that is shown to go another way."""
    old, new = (entrant.name for entrant in card.trial.entrants)
    if not card.shared_columns:
        yield f"{new} and {old} tag no column in common, so they cannot be compared."
        return
    whole = card.overall("", card.shared_columns)
    assert whole.difference
    change, low, high = (100 * value for value in whole.difference)
    subject = "its whole tag" if len(card.shared_columns) > 1 else f"its '{card.name_of(card.shared_columns[0])}'"
    if whole.difference.sign > 0:
        by = f"{change:.1f} points ({low:.1f} to {high:.1f})"
        yield f"{new} is better than {old}: {subject} is right more often, by {by}."
    elif whole.difference.sign < 0:
        by = f"{-change:.1f} points ({-high:.1f} to {-low:.1f})"
        yield f"{new} is worse than {old}: {subject} is right less often, by {by}."
    else:
        yield (
            f"{new} is not shown to differ from {old}. In how often {subject} is right, it may be up to {-low:.1f} "
            f"points worse or {high:.1f} better. More labelled {card.trial.unit}s would narrow that."
        )
    for column in card.shared_columns:
        name = card.name_of(column)
        for figure in (card.overall(f"'{name}'", [column]), card.mean_over_labels(column)):
            if figure.difference and figure.difference.sign not in (0, whole.difference.sign):
                where = figure.title if figure.title == f"'{name}'" else f"the mean over the labels of '{name}'"
                yield f"It is {'better' if figure.difference.sign > 0 else 'worse'} in {where}: {figure.difference}."
    unrecorded = [x.name for x in card.trial.entrants if x.record is None and not x.tagger.model.is_from_names]
    if unrecorded:
        yield f"That holds only if {' and '.join(unrecorded)} trained on none of these photos."

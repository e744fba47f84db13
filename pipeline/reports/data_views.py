"""A dataset's audit: for the terminal, and for its page."""

import unicodedata
from itertools import zip_longest
from pathlib import Path

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from pipeline.core.errors import counted
from pipeline.core.schema import BLANK
from pipeline.core.text import markdown, shortened
from pipeline.data.audit import Audit, Counts, pair_map
from pipeline.data.manifest import Manifest, has_both_labels
from pipeline.reports.canvas import COLOURS, canvas
from pipeline.reports.lettering import Lettering
from pipeline.reports.table import Table

# In the order of `ABSENT`, `SEEN`, `UNSEEN` and `UNUSED`.
KINDS = ("absent", "seen in train", "unseen: val or test only", "in no open-world split")
KIND_COLOURS = ("#F0F0F0", COLOURS[0], COLOURS[1], "#999999")
MARKS = "·#o?"
TERMINAL_STATES, TERMINAL_OBJECTS = 60, 100
# An axis of the plotted map names at most this many labels.
MOST_NAMES = 130
LISTED_CASES = 20


def audit_text(name: str, manifest: Manifest, audit: Audit, full_list: Path) -> str:
    """Return the audit for the terminal. `full_list` is the file that has the cases which are not shown."""
    lines = [f"{name}: {summary(manifest)} Source: {audit.layout}.", *audit.notes]
    for title, counts in (("split", audit.splits), ("episodic split", audit.episodic_splits)):
        if counts:
            lines += ["", *_aligned(title, counts)]
    lines += ["", *_text_map(manifest)]
    for finding in audit.findings:
        lines += ["", f"{finding.title}: {len(finding.items):,}"]
        lines += [f"  {item}" for item in finding.items[:LISTED_CASES]]
        if len(finding.items) > LISTED_CASES:
            lines.append(f"  … all are listed in {full_list}")
    return "\n".join(lines)


def audit_markdown(manifest: Manifest, audit: Audit) -> list[str]:
    parts = [markdown(" ".join([summary(manifest), f"Source: {audit.layout}.", *audit.notes]))]
    if audit.splits:
        parts.append(splits_table(audit).markdown())
    for finding in audit.findings:
        cases = [f"- {markdown(item)}" for item in finding.items[:LISTED_CASES]]
        if len(finding.items) > LISTED_CASES:
            cases.append("- … and more, which the dataset's `audit.json` under `data/results` lists.")
        parts += [f"**{markdown(finding.title)}: {len(finding.items):,}**", "\n".join(cases)]
    if not audit.findings:
        parts.append("No picture is in two splits or has two labels, and train has every state and every object.")
    return parts


def splits_table(audit: Audit) -> Table:
    rows = [{"split": split} | counts for split, counts in audit.splits.items()]
    caption = "A pair is seen if the train split shows it."
    return Table("The open-world splits", caption, tuple(rows[0]) if rows else (), (), rows)


def summary(manifest: Manifest) -> str:
    states, objects = (len(set(labels) - {BLANK}) for labels in (manifest.states, manifest.objects))
    present = len(set(manifest.pairs[has_both_labels(manifest.rows)].tolist()))
    grid = f"{counted(states, 'state')} × {counted(objects, 'object')}"
    return f"{counted(len(manifest.rows), 'image')} of {counted(present, 'pair')}, out of {grid}."


def plot_pair_map(path: Path, dataset: str, manifest: Manifest) -> None:
    grid, labels = pair_map(manifest), Lettering.of(manifest)
    height, width = (2.4 + 0.125 * count if count <= MOST_NAMES else 10.5 for count in grid.shape)
    with canvas(path, f"{dataset}: states × objects", size=(max(width, 6.0), height), labels=labels) as (axes,):
        axes.imshow(grid, ListedColormap(KIND_COLOURS), vmin=0, vmax=3, aspect="auto", interpolation="nearest")
        for axis, names, kind in ((axes.yaxis, labels.states, "state"), (axes.xaxis, labels.objects, "object")):
            if len(names) <= MOST_NAMES:
                axis.set_ticks(range(len(names)), names, fontsize=7, rotation=90 if kind == "object" else 0)
            else:
                axis.set_label_text(f"{kind}s, in alphabetical order")
        keys = [Patch(color=KIND_COLOURS[kind], label=KINDS[kind]) for kind in np.unique(grid)]
        axes.figure.legend(handles=keys, loc="outside lower center", ncols=4, fontsize=8)


def _aligned(title: str, counts: Counts) -> list[str]:
    names = list(next(iter(counts.values())))
    rows = [
        f"{split:<14}" + "".join(f"  {row[name]:>{max(len(name), 9)},}" for name in names)
        for split, row in counts.items()
    ]
    return [f"{title:<14}" + "".join(f"  {name:>9}" for name in names), *rows]


def _text_map(manifest: Manifest) -> list[str]:
    """Return the map as lines, with the states down the side and the objects' names running down over the columns."""
    grid = pair_map(manifest)[:TERMINAL_STATES, :TERMINAL_OBJECTS]
    states, state_key = _for_terminal("States", manifest.states[:TERMINAL_STATES])
    objects, object_key = _for_terminal("Objects", manifest.objects[:TERMINAL_OBJECTS])
    gap = " " if len(objects) <= TERMINAL_OBJECTS // 2 else ""
    margin = min(16, max(map(len, states)))
    heads = zip_longest(*(name[:8] for name in objects), fillvalue=" ")
    lines = [f"{'':>{margin}} {gap.join(letters)}".rstrip() for letters in heads]
    for name, row in zip(states, grid, strict=True):
        lines.append(f"{shortened(name, margin):>{margin}} {gap.join(MARKS[kind] for kind in row)}")
    lines.append("   ".join(f"{MARKS[kind]} {KINDS[kind]}" for kind in np.unique(grid)))
    lines += state_key + object_key
    if grid.size < len(manifest.states) * len(manifest.objects):
        lines.append("This is a corner of the map. The report has all of it.")
    return lines


def _for_terminal(title: str, labels: list[str]) -> tuple[list[str], list[str]]:
    """Return the labels with a number in place of each that would break the columns, and a key line if there is one."""
    shown = [label if _is_narrow(label) else str(number) for number, label in enumerate(labels, 1)]
    key = [f"{number} {label}" for number, label in zip(shown, labels, strict=True) if number != label]
    return shown, [f"{title}: {', '.join(key)}"] if key else []


def _is_narrow(label: str) -> bool:
    """Return whether a terminal gives each of its letters one cell, from left to right."""
    kinds = (unicodedata.east_asian_width, unicodedata.category, unicodedata.bidirectional)
    return {kind(letter) for letter in label for kind in kinds}.isdisjoint({"W", "F", "Mn", "Mc", "R", "AL"})

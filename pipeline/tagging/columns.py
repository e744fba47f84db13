"""The columns in which tags are written."""

from collections.abc import Sequence

from pipeline.tagging.tags import DetailedTag, Tag

DETAILS = ("object_score", "unfamiliar")


class TagColumns:
    """One state column is `state`. Several go by their own names, or with `state_` in front if that name is taken."""

    def __init__(self, state_columns: Sequence[str], details: bool) -> None:
        taken = {*Tag._fields, *DETAILS} - {"state"}
        states = [f"state_{name}" if name in taken else name for name in state_columns]
        states, self._details = states if len(states) > 1 else ["state"], details
        self.labels = [*states, "object", "score"]
        self.names = [*self.labels, "seen", *([*(f"{name}_score" for name in states), *DETAILS] if details else [])]

    def cells(self, tag: Tag | DetailedTag) -> list[object]:
        states = tag.states.values() if isinstance(tag, DetailedTag) else [tag.state]
        cells: list[object] = [*states, tag.object, f"{tag.score:.6g}", tag.seen]
        if self._details and isinstance(tag, DetailedTag):
            cells += [*(f"{score:.6g}" for score in (*tag.state_scores.values(), tag.object_score)), tag.unfamiliar]
        return cells

"""The columns in which tags are written to a table."""

from pipeline.core.schema import Schema
from pipeline.runtime.tags import Tag

DETAILS = ("object_score", "unfamiliar")
# A state attribute with one of these names gets `state_` in front of it.
TAKEN_NAMES = ("image", "rank", "object", "score", "seen", *DETAILS)


class TagColumns:
    """A single state attribute's column is `state`, and several go by their own names.

    So does a column of free tags without an object. With `own_names`, every attribute goes by its own name, the object
    too. `attributes` are the attributes' columns, `labels` are those that lower ranks repeat, and `names` are all.
    """

    def __init__(self, schema: Schema, details: bool, own_names: bool = False) -> None:
        states = [f"state_{name}" if name in TAKEN_NAMES else name for name in schema.names[:-1]]
        object_ = "object"
        if own_names:
            name = schema.object.name
            object_ = f"object_{name}" if name != object_ and name in TAKEN_NAMES else name
        elif len(states) == 1 and (schema.object.real_labels or not schema.with_several):
            states = ["state"]
        self._details = details
        self.attributes = [*states, object_]
        self.labels = [*self.attributes, "score"]
        self.names = [*self.labels, "seen"]
        if details:
            self.names += [*(f"{name}_score" for name in self.attributes), "unfamiliar"]

    def cells(self, tag: Tag) -> list[object]:
        cells: list[object] = [*tag.states.values(), tag.object, f"{tag.score:.6g}", tag.seen]
        if self._details:
            cells += [*(f"{score:.6g}" for score in (*tag.state_scores.values(), tag.object_score)), tag.unfamiliar]
        return cells

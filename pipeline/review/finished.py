"""The finished table: every product, with a person's label where there is one and the model's tag elsewhere."""

from collections.abc import Iterator

from pipeline.core.schema import BLANK
from pipeline.core.text import csv_text
from pipeline.data.reading.columns import column_key
from pipeline.labelling.tagging import Tagging
from pipeline.review.catalogue import Catalogue
from pipeline.review.labels import Labels, Status


def finished_table(catalogue: Catalogue, labels: Labels, tagging: Tagging) -> str:
    """Return it as CSV. An attribute has three columns: the label, its source, and the score if the model gave it."""
    sheet = catalogue.sheet
    ids = {name: cells for name, cells in sheet.ids.items() if name != column_key(sheet.group_column)}
    group = [sheet.group_column or "group"] if catalogue.has_groups else []
    asked = [attribute for attribute, counts in enumerate(labels.counts) if counts]
    names = [labels.columns[attribute].name + ending for attribute in asked for ending in ("", "_source", "_score")]

    def rows() -> Iterator[list[object]]:
        yield [*group, *ids, "image", *names]
        for number, product in enumerate(catalogue.products):
            known_by = [cells.get(catalogue.own_photos(number)[0], "") for cells in ids.values()]
            answers = _answers(number, asked, labels, tagging)
            yield [*([product.group] if group else []), *known_by, "; ".join(product.photos), *answers]

    return csv_text(rows())


def _answers(product: int, attributes: list[int], labels: Labels, tagging: Tagging) -> Iterator[str]:
    cells, decided = labels.cells(product), labels.decided(product)
    tags = tagging.tags(product) if "" in cells else {}
    for attribute in attributes:
        column, cell = labels.columns[attribute], cells[attribute]
        if labels.statuses[product] == Status.LEFT_OUT:
            yield from ("", "left out", "")
        elif cell:
            yield from ("" if cell == BLANK else cell, "person" if column.key in decided else "sheet", "")
        elif tags[column.name]:
            yield from (tags[column.name], "model", f"{tagging.scores[product, attribute]:.3f}")
        else:
            yield from ("", "", "")

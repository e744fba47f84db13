"""The options with which `fit` and `add` read labelled photos."""

from collections.abc import Sequence
from typing import Any

import click

from pipeline.core.settings.data import Source
from pipeline.data.names import read_names
from pipeline.data.reading.columns import with_attributes
from stages.commands import options as shared

source_options = shared.combine_options(
    click.option("--attributes", metavar="A,B", help="The table's columns to learn, such as colour,pattern,category."),
    shared.column_options("image", "state", "object", "group", "split", "episodic_split", several_states=True),
    shared.table_options,
    click.option("--skip-bad-images", is_flag=True, help="Go on without the images that are missing or unreadable."),
    shared.name_options("Further {} that have no photo yet. Tagging them needs a backbone that reads text."),
)


def source_from(paths: Sequence[str], options: dict[str, Any]) -> Source:
    """Return the data, its corrections, and how the values of `source_options` say to read them."""
    tables = shared.take_table_options(options)
    names: dict[str, Any] = {
        f"{kind}s": read_names(options[f"{kind}s"], kind, tables.encoding) if options[f"{kind}s"] else []
        for kind in ("state", "object")
    }
    columns = shared.take_columns(options, several_states=True)
    if options["attributes"] is not None:
        columns = with_attributes(columns, options["attributes"])
    return Source(
        path=paths[0],
        corrections=list(paths[1:]),
        columns=columns,
        skip_bad_images=options["skip_bad_images"],
        **tables.model_dump() | names,
    )

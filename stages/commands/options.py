"""The options that several commands share, and the settings that their values become."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pipeline.core.settings.base import parse
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.core.storage.paths import expanded

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
MODE_HELP = "ff trains on frozen features, adapters tunes a few weights of the backbone, and end-to-end all of them."
COLUMN_HELP = {
    "image": "The table's column of photos.",
    "state": "The table's column of states, such as colours, or `none`.",
    "object": "The table's column of objects, such as garments, or `none`.",
    "group": "The table's column that says which photos show one product, such as a SKU.",
    "split": "The table's column of train, val and test. `none` ignores it.",
    "episodic_split": "The table's column of splits for the few-shot task. `none` ignores it.",
}


class UserPath(click.Path):
    """A path in which `~` is the home folder. A shell leaves it alone in quotes and in `--from=~/model`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(expanded(value), param, ctx)


PATH = UserPath(path_type=Path)


def combine_options(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def run_options(default: str, dataset_required: bool = True) -> Decorator:
    """Return the options that choose among a workspace's runs. `default` says which are meant without them."""
    return combine_options(
        click.option("--dataset", required=dataset_required, metavar="NAME", help="A dataset of the workspace."),
        click.option("--model", metavar="NAME", help=f"A model, such as facet. Default: {default}."),
        click.option(
            "--mode", type=click.Choice(["ff", "adapters", "end-to-end"]), help=f"{MODE_HELP} Default: {default}."
        ),
        click.option("--seed", type=int, callback=_checked_seed, metavar="N", help=f"The seed. Default: {default}."),
    )


def column_options(*roles: str, several_states: bool = False) -> Decorator:
    """Return a `--ROLE-column` option for each role. `take_columns` reads their values."""
    texts = dict(COLUMN_HELP)
    if several_states:
        texts["state"] += " Give it again to learn several."
    return combine_options(
        *(click.option(_flag(role), metavar="NAME", multiple=True, help=texts[role]) for role in roles)
    )


def take_columns(options: dict[str, Any], several_states: bool = False) -> Columns:
    """Remove the values of `column_options` from a command's options, and return them."""
    columns: dict[str, Any] = {}
    for role in COLUMN_HELP:
        names = list(dict.fromkeys(options.pop(f"{role}_column", ())))
        if len(names) > 1 and not (several_states and role == "state"):
            raise click.UsageError(f"{_flag(role)} is given more than once. Name one column.")
        if names:
            columns[role] = names if len(names) > 1 else names[0]
    return Columns(**columns)


def take_table_options(options: dict[str, Any]) -> TableOptions:
    """Remove the values of `table_options` from a command's options, and return them."""
    return parse(TableOptions, {key: options.pop(key) for key in TableOptions.model_fields}, "The flags")


def name_options(text: str) -> Decorator:
    """Return `--states` and `--objects`. In their help `text`, `{}` stands for those words."""
    kinds = ("states", "objects")
    return combine_options(*(click.option(f"--{kind}", metavar="A,B|FILE", help=text.format(kind)) for kind in kinds))


def _flag(role: str) -> str:
    return f"--{role.replace('_', '-')}-column"


def _checked_seed(ctx: click.Context, param: click.Parameter, seed: int | None) -> int | None:
    """Refuse a seed that torch would not take. As the option's type, this range would clutter `--help`."""
    return click.IntRange(0, 2**63 - 1)(seed, param, ctx)


def _checked_device(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    """Refuse a device that is misspelt, absent or unusable, before any work."""
    if name not in (None, "auto", "cpu"):
        from pipeline.core.devices import choose_device

        choose_device(name)
    return name


device_option = click.option(
    "--device",
    metavar="NAME",
    callback=_checked_device,
    help="auto, cpu, mps, cuda or cuda:N. Default: auto, or a workspace's own.",
)
cache_option = click.option(
    "--cache", type=PATH, metavar="DIR", help="Where encoded photos are kept. Default: $CZSL_CACHE, or your own cache."
)
table_options = combine_options(
    click.option("--images", metavar="DIR", help="Where to look for a table's photos. Default: beside the table."),
    click.option("--encoding", metavar="NAME", help="The encoding of a table that is not Unicode, such as cp1252."),
)
top_k_option = click.option(
    "--top-k", type=click.IntRange(min=1), default=1, show_default=True, metavar="N", help="Tags for each photo."
)

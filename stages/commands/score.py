"""`czsl-stage score`: evaluate a file of scores that any program made."""

import json
from pathlib import Path

import click

from pipeline.evaluation.external_scores import evaluate_file
from stages.commands.options import UserPath

SCORES_FILE = UserPath(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("file", metavar="FILE.npz", type=SCORES_FILE)
@click.option(
    "--transductive",
    "validation",
    metavar="VAL.npz",
    type=SCORES_FILE,
    help="Also give the figures after adaptation to the unlabelled images. These validation scores choose how.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(file: Path, validation: Path | None, as_json: bool) -> None:
    """Evaluate any program's scores by the papers' protocol. The manual's page on evaluation lists the arrays."""
    figures = evaluate_file(file, validation)
    width = max(map(len, figures)) + 1
    lines = (f"{name:<{width}}{'undefined' if value is None else f'{value:8.4f}'}" for name, value in figures.items())
    click.echo(json.dumps(figures) if as_json else "\n".join(lines))

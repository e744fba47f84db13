"""`czsl-stage`. A command's module is imported only when it runs, so tagging needs no library of training."""

import importlib
import io
import logging
import os
import sys
from typing import Any

import click

from pipeline import __version__
from pipeline.core.errors import CzslError
from pipeline.core.hardware import let_idle_threads_sleep
from stages.commands.failures import explained

# What `--help` lists, under its headings.
SUMMARIES = {
    "Tag your photos": {
        "fit": "Train a model on labelled photos, and say how often it is right.",
        "predict": "Tag photos, folders or a table's products, and print the tags as CSV.",
        "review": "Label photos in your browser, with a model that learns as you go.",
        "test": "Score saved models on labelled photos, and say which is better.",
        "serve": "Tag photos that are sent over HTTP.",
    },
    "Train and compare models in a workspace (a folder for `dvc repro`)": {
        "init": "Make a workspace, or bring one up to this version of czsl.",
        "add": "Add your own photos to the workspace as a dataset.",
        "remove": "Take a dataset and its results out. Your photos stay.",
        "check": "Check params.yaml and the files that it names.",
        "export": "Write a trained model to a folder that needs no workspace.",
        "adapt": "Learn new states and objects from a few photos, and tag others.",
    },
    "Run one stage of `dvc repro` by hand": {
        "download": "Fetch or read a dataset, split it, and audit it.",
        "extract": "Run the backbone on every image, and store the features.",
        "embed": "Store a vector for the name of every label.",
        "train": "Train the models that params.yaml lists.",
        "infer": "Store the trained models' scores on the val and test splits.",
        "evaluate": "Compute the main figures from the stored scores.",
        "ablate": "Measure what each part of the papers' models adds.",
        "gamma-grid": "Evaluate SAD-SP with each pair of weights in gamma_grid.",
        "analyse": "Examine SAD-SP's attention and its disentangled features.",
        "report": "Write the tables, plots and pages to reports/.",
    },
    "Other commands": {
        "score": "Evaluate any program's scores by the papers' protocol.",
        "clean": "Free the disk that old results and cached features take.",
    },
}
STAGE_COMMANDS = SUMMARIES["Run one stage of `dvc repro` by hand"]


class Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for summaries in SUMMARIES.values() for name in summaries]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in STAGE_COMMANDS:
            return importlib.import_module("stages.commands.stage").command_for(cmd_name, STAGE_COMMANDS[cmd_name])
        if cmd_name in (*self.list_commands(ctx), "worker"):
            return importlib.import_module(f"stages.commands.{cmd_name}").command
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, summaries in SUMMARIES.items():
            with formatter.section(heading):
                formatter.write_dl(list(summaries.items()))

    def invoke(self, ctx: click.Context) -> Any:
        let_idle_threads_sleep()  # before a command's module imports torch
        try:
            with explained():
                return super().invoke(ctx)
        except CzslError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def main() -> None:
    """Tag photos with a state and an object, such as "sliced apple", also in combinations that training never showed.

    Results go to the standard output, and messages to the standard error.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    for package in ("pipeline", "stages"):
        logger = logging.getLogger(package)
        logger.handlers = [logging.StreamHandler(sys.stderr)]
        logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)

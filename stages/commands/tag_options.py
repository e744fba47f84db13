"""The options with which `predict` and `test` turn scores into tags."""

import click

unseen_share_option = click.option(
    "--unseen-share",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The share of the photos that you expect to show a combination that training did not.",
)

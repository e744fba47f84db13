"""The options with which `predict` and `test` turn scores into tags."""

import click

unseen_share_option = click.option(
    "--unseen-share",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help="The share of the photos that you expect to show a combination that training did not.",
)
precision_option = click.option(
    "--precision",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="Give only the labels that are sure enough for this share of them to be right, such as 0.95.",
)

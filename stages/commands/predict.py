"""`czsl-stage predict`: choose a model, and tag photos with it.

Tagging one photo should take about a second. So the readers of tables are imported only when an option asks for them.
"""

from pathlib import Path
from typing import Any

import click

from pipeline.core.settings.data import Columns, Source, TableOptions
from pipeline.core.storage.paths import require_writable
from pipeline.reports.review.app_command import command_to_label
from pipeline.reports.review.page import require_page_path
from pipeline.runtime.allowed import allowed_spaces
from pipeline.runtime.sure_tags import SureTags
from pipeline.training.tagging.opening import open_tagger
from stages.commands import options as shared
from stages.commands.chosen_model import choose_model, require_one_model
from stages.commands.options import PATH
from stages.commands.tag_job import TagJob
from stages.commands.tag_options import precision_option, unseen_share_option


@click.command()
@click.option("--from", "folder", type=PATH, metavar="DIR", help="A model's folder, as `fit` or `export` wrote it.")
@shared.run_options("the best on validation", dataset_required=False)
@shared.name_options("The {} to choose from, by their names alone.")
@click.option("--backbone", metavar="NAME", help="With --states and --objects: a SigLIP or a CLIP. Default: SigLIP.")
@click.option("--fast", is_flag=True, help="With --states and --objects: faster, and a little less accurate.")
@click.option("--allowed", type=PATH, metavar="TABLE", help="Choose only among this table's states and objects.")
@unseen_share_option
@precision_option
@shared.top_k_option
@click.option("--details", is_flag=True, help="Add each label's score, and mark photos unlike the training ones.")
@click.option("--review", type=PATH, metavar="FILE.html", help="Also write the tags as a page to look at or send.")
@click.option("--sheet", type=PATH, metavar="TABLE", help="Tag this table's products, and print it with the tags.")
@click.option("--fill", is_flag=True, help="With --sheet: fill its own blank cells, ready to import.")
@click.option("--output", type=PATH, metavar="FILE", help="With --fill: write this .csv or .xlsx, and print nothing.")
@shared.column_options("image", "group", "state", "object", several_states=True)
@shared.table_options
@shared.cache_option
@shared.device_option
@click.argument("paths", nargs=-1, type=PATH)
def command(paths: list[Path], sheet: Path | None, review: Path | None, allowed: Path | None, **options: Any) -> None:
    """Tag photos, folders or a table's products, and print the tags as CSV.

    The model is a folder (--from), the best one of a workspace's dataset (--dataset), or made from the names of the
    labels alone (--states and --objects). PATHS are photos or folders; with --sheet, give none.
    """
    columns, tables = shared.take_columns(options, several_states=True), shared.take_table_options(options)
    _require_fitting_options(bool(paths), bool(sheet), bool(review), columns, tables, options)
    require_one_model(options)
    if review:
        require_page_path(review)
        require_writable(review.resolve().parent)
    pairs = None
    if allowed:
        from pipeline.data.names import read_allowed

        pairs = read_allowed(allowed, tables.encoding)
    chosen = choose_model(options, tables, paths)
    spaces, precision = allowed_spaces(chosen.model, pairs), options["precision"]
    sure = SureTags(chosen.model, precision, options["unseen_share"], spaces) if precision else None
    origin = options["folder"] or Path()
    # Photos that are reviewed are trained on next, and a sheet is filled again at another precision.
    tagger = open_tagger(chosen.model, chosen.device, chosen.cache, adds=bool(review or options["fill"]), origin=origin)
    ranking = options["top_k"], options["unseen_share"], options["details"]
    job = TagJob(tagger, sure.spaces if sure else spaces, *ranking, review, sure)
    job.warn_of_missing_familiarity()
    if sheet and options["fill"]:
        from stages.commands.filling import fill_sheet

        fill_sheet(job, sheet, options["output"], columns, tables)
    elif sheet:
        job.print_sheet(sheet, columns, tables)
    else:
        job.print_photos(paths)
    source = [f"--sheet={sheet}", *Source(path="", columns=columns, **tables.model_dump()).flags()] if sheet else paths
    job.say_what_was_sure()
    job.write_review(command_to_label([*source, *chosen.flags]))
    job.failures.raise_if_any(job.tagged, [sheet] if sheet else paths)


def _require_fitting_options(
    has_paths: bool, has_sheet: bool, has_review: bool, columns: Columns, tables: TableOptions, options: dict[str, Any]
) -> None:
    if has_paths == has_sheet or (has_paths and (columns != Columns() or tables.images or options["fill"])):
        raise click.UsageError("Give either PATHS, or --sheet with any --fill, --images and names of columns.")
    if not options["fill"] and (options["output"] or columns.state or columns.object):
        raise click.UsageError("--output, --state-column and --object-column are for --fill.")
    if options["fill"] and (options["top_k"] > 1 or options["details"] or has_review):
        raise click.UsageError("--fill writes only the sheet's own columns. Leave out --top-k, --details and --review.")
    if options["precision"] and options["top_k"] > 1:
        raise click.UsageError("A precision is promised for the best tag alone. Leave out --top-k or --precision.")

"""`czsl-stage fit`: from labelled photos to a model's folder and its reports, with no workspace."""

from pathlib import Path
from typing import Any

import click

from pipeline.core.errors import counted
from pipeline.core.settings.data import extract_flags, extract_from_flags
from pipeline.core.storage.caches import user_cache, writable_cache
from pipeline.core.wording import Caller, called_from
from pipeline.data.lookalike_table import lookalike_sets, lookalike_table
from pipeline.evaluation.review.accuracy import Review
from pipeline.evaluation.review.mistakes import suspects
from pipeline.reports.review.app_command import command_to_review
from pipeline.reports.review.model_page import held_out_table, model_page
from pipeline.runtime.comparing.training_record import write_record
from pipeline.runtime.model_files import write_model
from pipeline.runtime.model_folder import require_model_folder
from pipeline.runtime.reports_folder import COPIES, PAGE, TABLE, write_reports
from pipeline.training.params import ADAPTERS, CACHED
from stages.commands.options import PATH, cache_option, device_option
from stages.commands.source_options import source_from, source_options


@click.command()
@click.argument("data", metavar="DATA [CORRECTIONS]...", nargs=-1, required=True)
@click.argument("folder", metavar="DIR", type=PATH)
@source_options
@click.option("--backbone", metavar="NAME", help="A pretrained image model: its hub name or folder. Default: SigLIP.")
@click.option("--fast", is_flag=True, help="Run several times as fast, and a little less accurately.")
@click.option("--adapters", is_flag=True, help="Also tune the backbone. It is slow, and kept only if it helps.")
@click.option(
    "--unlabelled",
    metavar="PHOTOS",
    type=PATH,
    multiple=True,
    help="A folder of photos without labels. They are used only if they help.",
)
@cache_option
@device_option
def command(data: list[str], folder: Path, backbone: str | None, fast: bool, **options: Any) -> None:
    """Train a model on your labelled photos, say how often it is right, and write it to DIR. It needs no workspace.

    DATA is a table (CSV, TSV, xlsx, JSON), or a folder or zip file with a table or with labelled folders. CORRECTIONS
    are later tables, such as `review` saves, which correct and add to it. Reports go to the folder DIR-reports.
    """
    source = source_from(data, options)
    cache, device = options["cache"], options["device"] or "auto"
    require_model_folder(folder)
    from pipeline.core.devices import tune_for_training
    from pipeline.training.tagging.from_photos import Request, train_on_photos

    tune_for_training()
    keywords = {f"{role}_column": name for role, name in source.columns}
    keywords |= {"encoding": source.encoding, "images": source.images, "extract": extract_from_flags(backbone, fast)}
    with called_from(Caller.COMMAND), writable_cache(cache or user_cache()) as writable:
        request = Request(
            [source.path, *source.corrections],
            mode=ADAPTERS if options["adapters"] else CACHED,
            refit=True,
            device=device,
            cache=writable,
            skip_bad_images=source.skip_bad_images,
            states=source.states,
            objects=source.objects,
            keywords=keywords,
            unlabelled=options["unlabelled"] or None,
        )
        model, review = train_on_photos(request)
        assert review is not None
        write_model(model, folder)
        flags = extract_flags(backbone, fast)
        flags += [f"--{key}={options[key]}" for key in ("cache", "device") if options[key]]
        where_to_look = _write_reports(review, folder, command_to_review(source, flags))
    click.echo("\n".join([model.summary, *where_to_look]))


def _write_reports(review: Review, folder: Path, app_command: str) -> list[str]:
    """Write the reports and the record of the training photos, and return sentences that name the reports."""
    assert review.lookalikes is not None
    sets = lookalike_sets(review.table, review.lookalikes)
    reports = {
        PAGE: model_page(review, f"Review of {folder.resolve().name}", app_command).html(),
        TABLE: held_out_table(review).encode(),
        COPIES: lookalike_table(review.table, sets).encode(),
    }
    paths = write_reports(folder, reports)
    write_record(folder, paths[PAGE].parent, review.lookalikes)
    doubted = counted(len(suspects(review).rows), review.unit)
    sentences = [f"Open {paths[PAGE]} to see its mistakes, and {doubted} that may be mislabelled."]
    if sets:
        disputed = sum(bool(own.disputed) for own in sets)
        listed = f"{paths[COPIES]} lists {counted(len(sets), 'set')} of copies and repeated shots."
        sentences.insert(0, f"{listed} The labels disagree in {f'{disputed:,}' if disputed else 'none'} of them.")
    return sentences

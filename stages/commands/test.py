"""`czsl-stage test`: score one or two saved models on the same labelled photos."""

import tempfile
from pathlib import Path
from typing import Any

import click

from pipeline.core.errors import CzslError
from pipeline.core.settings.data import Source
from pipeline.core.storage.atomic import write_text
from pipeline.core.storage.caches import user_cache, writable_cache
from pipeline.core.storage.paths import require_writable
from pipeline.core.wording import Caller, called_from
from pipeline.data.photos_to_score import read_labelled
from pipeline.runtime.comparing.earlier_reports import record_from_table
from pipeline.runtime.comparing.report import TAGS_HEADER, report_text, tags_table
from pipeline.runtime.comparing.scorecard import Scorecard
from pipeline.runtime.comparing.training_record import find_record
from pipeline.runtime.comparing.trial import Entrant, run_trial
from pipeline.runtime.model_files import read_model
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.sure_tags import SureTags
from pipeline.training.tagging.opening import open_tagger
from stages.commands import options as shared
from stages.commands.options import PATH
from stages.commands.tag_options import precision_option, unseen_share_option


@click.command()
@click.option(
    "--from",
    "folders",
    type=PATH,
    metavar="DIR",
    multiple=True,
    required=True,
    help="A model's folder. To compare two, give the old one and then the new one.",
)
@click.argument("data", type=PATH)
@shared.column_options("image", "state", "object", "group", "split", several_states=True)
@shared.table_options
@click.option("--skip-bad-images", is_flag=True, help="Go on without the images that are missing or unreadable.")
@unseen_share_option
@precision_option
@click.option("--output", type=PATH, metavar="FILE.csv", help="Also write every product's labels and tags.")
@shared.cache_option
@shared.device_option
def command(folders: list[Path], data: Path, output: Path | None, **options: Any) -> None:
    """Say how often a saved model is right on labelled photos or, of two models, whether the second is better.

    DATA is anything that `fit` reads. The photos that either model trained on are left out, if its reports say which.
    """
    if len(folders) > 2:
        raise click.UsageError("Give --from once, or twice to compare an old model with a new one.")
    columns, tables = shared.take_columns(options, several_states=True), shared.take_table_options(options)
    source = Source(path=str(data), columns=columns, skip_bad_images=options["skip_bad_images"], **tables.model_dump())
    if output:
        _require_tags_path(output)
    models, precision, unseen_share = list(map(read_model, folders)), options["precision"], options["unseen_share"]
    sure = [
        _sure_tags(*own, precision, unseen_share) if precision else None for own in zip(models, folders, strict=True)
    ]
    with (
        called_from(Caller.COMMAND),
        writable_cache(options["cache"] or user_cache()) as cache,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary,
    ):
        scratch = Path(temporary)
        listing = read_labelled(source, [model.schema for model in models], scratch, cache)
        entrants = [
            Entrant(
                name=str(folder),
                tagger=open_tagger(model, options["device"] or "auto", cache, adds=True, origin=folder),
                record=find_record(folder) or record_from_table(folder, scratch),
                sure=own_sure,
            )
            for folder, model, own_sure in zip(folders, models, sure, strict=True)
        ]
        card = Scorecard(run_trial(listing, entrants, unseen_share, scratch))
    click.echo(report_text(card))
    if output:
        write_text(output.resolve(), tags_table(card))


def _sure_tags(model: SavedModel, folder: Path, precision: float, unseen_share: float | None) -> SureTags:
    try:
        return SureTags(model, precision, unseen_share)
    except CzslError as error:
        raise CzslError(f"{folder}: {error}") from error


def _require_tags_path(path: Path) -> None:
    """Raise unless the path can be written, and is absent or an earlier table of this command's."""
    require_writable(path.resolve().parent)
    if path.exists():
        with path.open("rb") as file:
            if not file.readline().startswith(f"{','.join(TAGS_HEADER)},".encode()):
                raise CzslError(f"{path} exists, and is not a table that `test` wrote. Give --output another name.")

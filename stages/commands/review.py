"""`czsl-stage review`: the labelling app, and its finished table."""

import contextlib
import logging
import os
import secrets
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Any

import click

from pipeline.core.errors import CzslError, counted
from pipeline.core.progress import progress_bar
from pipeline.core.settings.data import TableOptions, extract_from_flags
from pipeline.core.storage.atomic import atomic_file
from pipeline.core.storage.caches import user_cache, writable_cache
from pipeline.core.storage.paths import require_writable
from pipeline.core.wording import Caller, called_from
from pipeline.data.listing import Finding, warn_of
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.learner import Learner
from pipeline.review.background import BackgroundModel
from pipeline.review.finished import finished_table
from pipeline.review.opening import Start, open_session
from pipeline.review.session import Session
from pipeline.runtime.model_folder import require_model_folder
from stages.commands.options import PATH, cache_option, device_option
from stages.commands.source_options import source_from, source_options
from stages.web.review.app import review_app
from stages.web.review.views import Views
from stages.web.server import address_of, listen, run

log = logging.getLogger(__name__)


@click.command()
@click.argument("paths", metavar="[PHOTOS]...", nargs=-1, type=PATH)
@click.option("--labels", type=PATH, required=True, metavar="FILE", help="The CSV file that keeps your decisions.")
@click.option("--sheet", type=PATH, multiple=True, metavar="TABLE", help="Your own products and labels, to start from.")
@click.option("--from", "folder", type=PATH, metavar="DIR", help="A saved model, whose tags to start from.")
@source_options
@click.option("--backbone", metavar="NAME", help="A pretrained image model: its hub name or folder. Default: SigLIP.")
@click.option("--fast", is_flag=True, help="Run several times as fast, and a little less accurately.")
@click.option("--save-to", type=PATH, metavar="DIR", help="Where the app saves its model. Default: beside FILE.")
@click.option("--export", type=PATH, metavar="OUT.csv", help="Write the finished table, and open no app.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Default: any that is free.")
@click.option("--no-browser", is_flag=True, help="Print the app's link, and leave it to you to open it.")
@cache_option
@device_option
def command(paths: list[Path], labels: Path, sheet: list[Path], export: Path | None, **options: Any) -> None:
    """Label photos in your browser, with a model that learns as you go.

    PHOTOS are folders or photos. The labels come from --states and --objects, from --sheet, from the model of --from,
    or from what FILE already has. Every decision goes into FILE at once. `fit` reads it, and a spreadsheet opens it.
    """
    if options["folder"] and (options["backbone"] or options["fast"]):
        raise click.UsageError("The model of --from has its own backbone. Leave out --backbone and --fast.")
    source = source_from([str(labels)], options)
    if export:
        _require_export_path(export, [labels, *sheet, *paths])
    elif options["save_to"]:
        require_model_folder(options["save_to"])
    with contextlib.ExitStack() as stack:
        listener = None if export else stack.enter_context(listen(port=options["port"]))
        stack.enter_context(called_from(Caller.COMMAND))
        cache = stack.enter_context(writable_cache(options["cache"] or user_cache()))
        device = options["device"] or "auto"
        saved = Backbone.of_model(options["folder"], cache, device) if options["folder"] else None
        schema = saved.tagger.model.schema if saved and saved.tagger else None
        tables = TableOptions(encoding=source.encoding, images=source.images)
        start = Start(labels, cache, paths, sheet, source.states, source.objects, schema, source.columns, tables)
        session = stack.enter_context(contextlib.closing(open_session(start)))
        log.info("%s to look at. Loading the model.", counted(len(session.catalogue.products_of), "photo"))
        extract = extract_from_flags(options["backbone"], options["fast"])
        backbone = saved or Backbone.pretrained({"extract": extract}, cache, device)
        learner = Learner(backbone, [list(map(Path, product.photos)) for product in session.catalogue.products])
        model = stack.enter_context(BackgroundModel(session, learner))
        if export:
            _write_finished(session, model, export)
        elif listener:
            token = secrets.token_urlsafe(24)
            views = Views(session, model, (options["save_to"] or labels.with_name(f"{labels.stem}-model")).absolute())
            _announce(f"{address_of(listener)}/{token}/", labels, opens=not options["no_browser"])
            run(review_app(views, token), listener)


def _require_export_path(export: Path, inputs: list[Path]) -> None:
    if export.suffix.lower() != ".csv" or export.is_dir():
        raise CzslError(f"{export} is not named as a CSV file. Give --export a name that ends in .csv.")
    existing = [path for path in inputs if path.exists() and export.exists()]
    if export.resolve() in map(Path.resolve, inputs) or any(map(export.samefile, existing)):
        raise CzslError(f"{export} is one of the tables that are read. Give --export another name.")
    require_writable(export.resolve().parent)


def _write_finished(session: Session, model: BackgroundModel, export: Path) -> None:
    with progress_bar("encode", model.total, "product", if_slow=True) as bar:
        model.encode_all(lambda done: bar.update(done - bar.n))
    text = finished_table(session.catalogue, session.labels, model.caught_up().tagging)
    with atomic_file(export.resolve()) as partial:
        partial.write_bytes(text.encode("utf-8-sig", errors="replace"))
    if failures := [f"{photo}: {cause}" for photo, cause in model.learner.failures.items()]:
        warn_of([Finding("Photos that cannot be read, and so give no tag", failures)])
    log.info("Wrote %s, with %s.", export, counted(model.total, "row"))


def _announce(link: str, labels: Path, opens: bool) -> None:
    """Print the link, and open it. A Linux without a desktop would start a text browser in this terminal."""
    log.info("Decisions are saved to %s as you make them. Press Ctrl+C to stop. The app is at:", labels)
    click.echo(link)
    has_desktop = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if opens and has_desktop:
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

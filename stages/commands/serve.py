"""`czsl-stage serve`: tag photos that are sent over HTTP."""

import logging
from pathlib import Path

import click

from pipeline.core.hardware import is_cpu
from pipeline.data.names import read_allowed
from pipeline.runtime.allowed import allowed_spaces
from pipeline.runtime.model_files import read_model
from pipeline.training.tagging.opening import open_tagger
from stages.commands import options as shared
from stages.commands.options import PATH
from stages.web.server import LOOPBACK, address_of, is_loopback, listen, run
from stages.web.serving.app import tagging_app
from stages.web.serving.limits import Limits

log = logging.getLogger(__name__)


def _limit_option(name: str, text: str) -> shared.Decorator:
    """Return `--max-NAME`, which sets that field of `Limits`."""
    kind, default = click.IntRange(min=1), getattr(Limits, name)
    return click.option(f"--max-{name}", name, type=kind, default=default, show_default=True, metavar="N", help=text)


@click.command()
@click.option("--from", "folder", type=PATH, required=True, metavar="DIR", help="A model's folder, as `fit` wrote it.")
@click.option("--host", default=LOOPBACK, show_default=True, help="The address to listen on. 0.0.0.0 is all of them.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free port.")
@click.option("--proxy-host", multiple=True, metavar="NAME", help="A name by which a proxy on this machine is reached.")
@click.option("--allowed", type=PATH, metavar="TABLE", help="Choose only among this table's states and objects.")
@_limit_option("images", "Photos in one request.")
@_limit_option("megabytes", "The size of one request.")
@_limit_option("megapixels", "The size of one photo.")
@_limit_option("requests", "Requests under way at once. Further ones get a 503.")
@shared.device_option
def command(
    folder: Path,
    host: str,
    port: int,
    proxy_host: tuple[str, ...],
    allowed: Path | None,
    device: str | None,
    **limits: int,
) -> None:
    """Tag photos that are sent over HTTP, until Ctrl+C.

    \b
    Try it with:  curl -F image=@photo.jpg http://127.0.0.1:8000/predict
    """
    model, device = read_model(folder), device or "auto"
    spaces = allowed_spaces(model, read_allowed(allowed, None) if allowed else None)
    tagger = open_tagger(model, device, origin=folder)
    app = tagging_app(tagger, spaces, Limits(**limits), is_cpu(device))
    listener = listen(host, port)
    if not is_loopback(listener.getsockname()[0]):
        log.warning("Anyone who can reach this port can use the model: the server has no login and no TLS.")
    address = address_of(listener)
    log.info("Serving %s at %s. Send photos to /predict, and see /docs. Ctrl+C stops it.", folder, address)
    run(app, listener, proxy_host)

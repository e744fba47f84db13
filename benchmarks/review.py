"""How quick the labelling app is, as rows of CSV. It runs the real server, and asks over HTTP."""

import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import requests
from PIL import Image

from pipeline.core.storage.caches import user_cache
from pipeline.data.images.files import find_images
from pipeline.data.names import read_names
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.learner import Learner
from pipeline.review.background import BackgroundModel
from pipeline.review.edits import Decision
from pipeline.review.opening import Start, open_session
from pipeline.review.session import Session
from pipeline.runtime.extractor import Encoded
from stages.web.review.app import review_app
from stages.web.review.views import Views
from stages.web.server import address_of, listen, make_server

PAGE, ROUNDS = 24, 15
NEW_PHOTOS = 400
PHOTOS, LABELLED = 50_000, 2_000
# A browser asks one server for this many pictures at a time.
CONNECTIONS = 6


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("photos", type=Path)
@click.argument("flags", nargs=-1)
def first(photos: Path, flags: list[str]) -> None:
    """Time the first cards, on copies of PHOTOS that the cache has not seen. FLAGS go to `czsl-stage review`."""
    with tempfile.TemporaryDirectory() as folder:
        for photo in list(find_images([photos]))[:NEW_PHOTOS]:
            Path(folder, photo.name).write_bytes(photo.read_bytes() + folder.encode())
        command = [sys.executable, "-m", "stages", "review", folder, f"--labels={folder}/labels.csv", "--no-browser"]
        start = time.perf_counter()
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                link, loaded = process.stdout.readline().strip(), time.perf_counter()
                click.echo(f"from the command to its link,{loaded - start:.1f} s")
                for title, count in (("the first cards", 1), ("a full page", PAGE)):
                    while len(cards := _ask(link, "cards", view="queue")["cards"]) < count:
                        time.sleep(0.25)
                    click.echo(f"from the link to {title},{time.perf_counter() - loaded:.1f} s")
                addresses, start = [f"{link}photo/{card['id']}/0/small" for card in cards], time.perf_counter()
                with ThreadPoolExecutor(CONNECTIONS) as pool:
                    assert all(answer.ok for answer in pool.map(requests.get, addresses))
                click.echo(f"that page's pictures,{1000 * (time.perf_counter() - start):.0f} ms")
            finally:
                process.kill()


@main.command()
@click.argument("folder", type=Path)
@click.option("--states", required=True)
@click.option("--objects", required=True)
def large(folder: Path, states: str, objects: str) -> None:
    """Time requests with 50,000 photos, which are made in FOLDER, each while the model refits after a decision.

    The names go through SigLIP's text tower. The photos' features are made up, since encoding would take an hour.
    """
    names = read_names(states, "state"), read_names(objects, "object")
    _make_photos(folder / "photos")
    (folder / "labels.csv").unlink(missing_ok=True)
    (folder / ".labels.csv.history").unlink(missing_ok=True)
    session = open_session(Start(folder / "labels.csv", user_cache(), [folder / "photos"], (), *names))
    _label(session, range(LABELLED), names)
    backbone = Backbone.pretrained({"extract": {"fast": True}}, user_cache())
    extractor: Any = _MadeUpFeatures(backbone.spec.total_width, *map(len, names))
    learner = Learner(replace(backbone, extractor=extractor), [[Path(x.photos[0])] for x in session.catalogue.products])
    filters = {"search": "img 7", "status": "to do", "labels": {"state": names[0][0]}, "order": "doubtful"}
    with BackgroundModel(session, learner) as model, _served(Views(session, model, folder / "model")) as link:
        model.encode_all(int)
        model.caught_up()
        to_do = iter(range(LABELLED, PHOTOS))

        def decide(count: int) -> None:
            cells = {"seen": ["", ""], "labels": [names[0][0], names[1][0]]}
            _ask(link, "decide", decisions=[{"product": next(to_do), **cells} for _ in range(count)], names=[])

        _report(
            {
                "a decision": lambda: decide(1),
                "a page of the queue": lambda: _ask(link, "cards", view="queue"),
                "a page of all photos by doubt": lambda: _ask(
                    link, "cards", view="browse", filters={"order": "doubtful"}
                ),
                "a page with a search and filters": lambda: _ask(link, "cards", view="browse", filters=filters),
                f"a decision on {PAGE} cards": lambda: decide(PAGE),
            }
        )
    _label(session, range(next(to_do), PHOTOS - ROUNDS), names)
    last = iter(range(PHOTOS - ROUNDS, PHOTOS))
    _report({"saving a decision to a file of 50,000 rows": lambda: _label(session, [next(last)], names)})


@dataclass
class _MadeUpFeatures:
    """Stands in for the backbone: a photo's features are its state's direction, its object's, and noise."""

    width: int
    states: int
    objects: int

    def encode(self, photos: Sequence[Path]) -> Iterator[Encoded]:
        numbers = np.array([int(photo.stem.removeprefix("IMG_")) for photo in photos])
        directions = np.random.default_rng(0).standard_normal((self.states + self.objects, self.width), np.float32)
        noise = np.random.default_rng(numbers[0]).standard_normal((len(photos), self.width), np.float32)
        states, objects = _pair_of(numbers, self.states, self.objects)
        yield Encoded(list(photos), [], directions[states] + directions[self.states + objects] + 8 * noise, [])


def _pair_of(number: Any, states: int, objects: int) -> tuple[Any, Any]:
    return number % states, number // states % objects


def _make_photos(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(parents=True)
        content = io.BytesIO()
        Image.new("RGB", (32, 32)).save(content, "JPEG")
        for number in range(PHOTOS):
            (folder / f"IMG_{number:05}.jpg").write_bytes(content.getvalue() + str(number).encode())


def _label(session: Session, products: Sequence[int], names: tuple[list[str], list[str]]) -> None:
    pairs = (_pair_of(product, *map(len, names)) for product in products)
    decisions = [Decision(x, ["", ""], [names[0][s], names[1][o]]) for x, (s, o) in zip(products, pairs, strict=True)]
    session.edit(lambda editor: editor.decide(decisions))


@contextlib.contextmanager
def _served(views: Views) -> Iterator[str]:
    with listen() as listener:
        server = make_server(review_app(views, "token"), listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"{address_of(listener)}/token/"
        finally:
            server.should_exit = True
            thread.join()


def _ask(link: str, path: str, **body: Any) -> Any:
    answer = requests.post(f"{link}api/{path}", json=body)
    answer.raise_for_status()
    return answer.json()


def _report(requests_by_title: dict[str, Callable[[], object]]) -> None:
    """Make the requests in turn, several times over, and print the median and the longest time of each."""
    milliseconds: dict[str, list[float]] = {title: [] for title in requests_by_title}
    for _ in range(ROUNDS):
        for title, request in requests_by_title.items():
            start = time.perf_counter()
            request()
            milliseconds[title].append(1000 * (time.perf_counter() - start))
            time.sleep(0.1)
    for title, times in milliseconds.items():
        click.echo(f'"{title}",{statistics.median(times):.0f} ms,{max(times):.0f} ms')


if __name__ == "__main__":
    main()

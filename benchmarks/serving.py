"""Measure `czsl-stage serve` with eight clients, each of which sends one photo at a time from FOLDER.

`speed` compares it with `predict` on the same photos, neither with its start. `memory` shows that it does not grow.
The clients run on this machine, so they take some of the server's processor time.
"""

import contextlib
import http.client
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import psutil
from measuring import Timed, in_turns, timed
from urllib3 import encode_multipart_formdata

from pipeline.core.hardware import let_idle_threads_sleep
from pipeline.data.images.files import find_images
from pipeline.runtime.model_files import read_model
from pipeline.training.tagging.opening import open_tagger

CLIENTS, LEAST_SHARE, ALLOWED_GROWTH = 8, 0.9, 1.05
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@contextlib.contextmanager
def served(model: Path) -> Iterator[tuple[str, psutil.Process]]:
    """Start the command, and yield its host with its port, and its process."""
    command = [sys.executable, "-m", "stages", "serve", "--from", str(model), "--port", "0", "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = next(filter(None, (re.search(r"http://([\d.]+:\d+)", line) for line in server.stderr or ())), None)
            if not found:
                raise click.ClickException(f"The server did not start. To see why, run: {' '.join(command)}")
            yield found[1], psutil.Process(server.pid)
        finally:
            server.terminate()


def answer(connection: http.client.HTTPConnection, photo: Path | None = None) -> dict:
    """Return the JSON of /predict for the photo, or without one that of /health."""
    if photo:
        body, content_type = encode_multipart_formdata({"image": (photo.name, photo.read_bytes())})
        connection.request("POST", "/predict", body, {"Content-Type": content_type})
    else:
        connection.request("GET", "/health")
    response = connection.getresponse()
    if response.status != 200:
        raise click.ClickException(f"The server answered {response.status}: {response.read().decode()}")
    return json.load(response)


def served_scores(host: str, photos: Sequence[Path]) -> list[float]:
    """Return each photo's score. A client keeps its connection, and takes the next photo when it has an answer."""
    waiting, scores = iter(list(enumerate(photos))), [0.0] * len(photos)

    def client(_: int) -> None:
        with contextlib.closing(http.client.HTTPConnection(host)) as connection:
            for place, photo in waiting:
                scores[place] = answer(connection, photo)["results"][0]["score"]

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(client, range(CLIENTS)))
    return scores


def rounds_of_predict(model: Path, photos: Sequence[Path]) -> Iterator[Timed]:
    tagger = open_tagger(read_model(model), "cpu")
    tagger.predict(photos[:CLIENTS])
    while True:
        yield timed(lambda: [tag.score for tag in tagger.predict(photos)], len(photos))


def rounds_of_serve(host: str, photos: Sequence[Path]) -> Iterator[Timed]:
    served_scores(host, photos[:CLIENTS])
    while True:
        yield timed(lambda: served_scores(host, photos), len(photos))


def longest_health_check(host: str, photos: Sequence[Path]) -> float:
    """Return the most seconds that /health takes while the clients send the photos."""
    with ThreadPoolExecutor(1) as pool, contextlib.closing(http.client.HTTPConnection(host)) as connection:
        load, waits = pool.submit(served_scores, host, photos), []
        while not load.done():
            waits.append(timed(lambda: answer(connection)).seconds)
            time.sleep(0.05)
    return max(waits)


def some_photos(folder: Path, count: int) -> list[Path]:
    return list(itertools.islice(itertools.cycle(find_images([folder])), count))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("model", type=FOLDER)
@click.argument("folder", type=FOLDER)
@click.option("--photos", default=120, show_default=True, help="Photos in each round.")
@click.option("--rounds", default=3, show_default=True)
def speed(model: Path, folder: Path, photos: int, rounds: int) -> None:
    """Compare the photos a second with those of `predict` without a cache. The two take turns."""
    let_idle_threads_sleep()  # for the process of `predict`, as the command does
    paths = some_photos(folder, photos)
    with served(model) as (host, _):
        ways = in_turns(rounds, partial(rounds_of_predict, model, paths), partial(rounds_of_serve, host, paths))
        wait = longest_health_check(host, paths[: 4 * CLIENTS])
    direct, over_http = (1 / way.seconds for way in ways)
    difference = max(abs(x - y) for x, y in zip(*(way.answer for way in ways), strict=True))
    click.echo(f"predict: {direct:.1f} photos a second. serve: {over_http:.1f}, which is {over_http / direct:.0%}.")
    click.echo(f"The scores differ by {difference:.1g} at most. Under load, /health took at most {wait:.3f} s.")
    if over_http < LEAST_SHARE * direct or difference > 1e-3:
        raise click.ClickException("The server is too slow, or gives other scores.")


@main.command()
@click.argument("model", type=FOLDER)
@click.argument("folder", type=FOLDER)
@click.option("--requests", default=5000, show_default=True)
def memory(model: Path, folder: Path, requests: int) -> None:
    """Print the server's memory after each tenth of the requests."""
    paths, sizes = some_photos(folder, requests // 10), []
    with served(model) as (host, process):
        for tenth in range(1, 11):
            served_scores(host, paths)
            sizes.append(process.memory_info().rss / 1e6)
            click.echo(f"after {tenth * len(paths):,} requests: {sizes[-1]:.0f} MB and {process.num_fds()} open files")
    if max(sizes[5:]) > ALLOWED_GROWTH * max(sizes[:2]):
        raise click.ClickException("Memory grew.")


if __name__ == "__main__":
    main()

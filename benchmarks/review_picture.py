"""Take the screenshot of the labelling app, to FILE. It needs Playwright, and a Chromium named by $CZSL_BROWSER.

The app runs with SigLIP on pictures of the built-in dataset. Their true labels stand in for a person, for some pages of
the app's own queue and for the first cards of the page that is shown. Every tag and figure in the picture is the app's.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import requests
from playwright.sync_api import expect, sync_playwright

from pipeline.data.benchmarks.shapes import render

STATES = ("red", "yellow", "green", "blue", "purple", "striped", "dotted", "checkered")
OBJECTS = ("circle", "triangle", "star", "heart", "arrow", "cross")
PICTURES_A_PAIR, SIDE = 7, 256
PAGES_LABELLED, CARDS_LABELLED = 5, 3
WINDOW: Any = {"width": 1440, "height": 880}
Truth = dict[str, list[str]]


@click.command(help=__doc__)
@click.argument("file", type=Path)
def main(file: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        truth = draw_pictures(Path(folder))
        names = [f"--states={','.join(STATES)}", f"--objects={','.join(OBJECTS)}"]
        command = [sys.executable, "-m", "stages", "review", folder, f"--labels={folder}/labels.csv", *names]
        with subprocess.Popen([*command, "--fast", "--no-browser"], stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                link = process.stdout.readline().strip()
                for _ in range(PAGES_LABELLED):
                    label_a_page(link, truth)
                wait_for_the_model(link)
                take_screenshot(link, truth, file)
            finally:
                process.terminate()


def draw_pictures(folder: Path) -> Truth:
    pairs, truth = list(itertools.product(STATES, OBJECTS)) * PICTURES_A_PAIR, {}
    for number, place in enumerate(np.random.default_rng(0).permutation(len(pairs))):
        state, object_ = pairs[place]
        name = f"IMG_{number:04}.jpg"
        render(state, object_, SIDE, np.random.default_rng(number)).save(folder / name, quality=92)
        truth[name] = [state, object_]
    return truth


def wait_for_the_model(link: str) -> None:
    while True:
        state = requests.get(f"{link}api/state").json()["state"]
        if state["model"]["error"]:
            raise click.ClickException(state["model"]["error"])
        if state["model"]["encoded"] == state["counts"]["all"] and not state["model"]["isBehind"]:
            return
        time.sleep(1)


def label_a_page(link: str, truth: Truth) -> None:
    wait_for_the_model(link)
    decisions = [
        {"product": card["id"], "seen": card["labels"], "labels": truth[card["name"]], "random": card["random"]}
        for card in requests.post(f"{link}api/cards", json={"view": "queue"}).json()["cards"]
    ]
    requests.post(f"{link}api/decide", json={"decisions": decisions, "names": []}).raise_for_status()


def take_screenshot(link: str, truth: Truth, file: Path) -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which(os.environ.get("CZSL_BROWSER", "chromium")))
        page = browser.new_page(viewport=WINDOW)
        page.set_default_timeout(120_000)
        page.goto(link)
        cards = page.locator("#grid .card")
        expect(cards).to_have_count(24, timeout=120_000)
        for card in cards.all()[:CARDS_LABELLED]:
            for key, label in zip("12", truth[card.locator(".name").inner_text()], strict=True):
                page.keyboard.press(key)
                page.keyboard.type(label)
                page.keyboard.press("Enter")
            page.keyboard.press("Enter")
        expect(cards.locator(".is-saved")).to_have_count(CARDS_LABELLED, timeout=120_000)
        page.wait_for_function("() => [...document.images].every((image) => image.complete)")
        page.screenshot(path=file)


if __name__ == "__main__":
    main()

"""The labelling app, driven in headless Chromium."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from labelling_app import FILE, decisions_in, opened, rows_in, save_outside, served
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from toys import COLOURS, PATTERNS, czsl, make_photos, picture, read_table, relabel, write_table

import czsl as api
from pipeline.core.settings.data import Columns
from pipeline.labelling.backbone import Backbone

pytestmark = pytest.mark.slow
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
NAMES = {"states": list(COLOURS)[:3], "objects": list(PATTERNS[:3])}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("CZSL_BROWSER", ""), "chromium", "chromium-browser", "google-chrome")
    if (path := next(filter(None, map(shutil.which, names)), None)) is None:
        assert not os.environ.get("CZSL_BROWSER"), "CZSL_BROWSER names no program."
        pytest.skip(
            "The app is not tested in a browser: there is no Chromium on PATH. Install it, or set CZSL_BROWSER."
        )
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=[*QUIET.split(), "--disable-sync"])


@pytest.fixture
def visit(browser, tmp_path, monkeypatch):
    """Opens a link as another browser would. The page must raise no error, and ask for nothing but the app."""
    monkeypatch.chdir(tmp_path)
    troubles = []

    def visit(link, width=1200, height=800):
        page = browser.new_context(viewport={"width": width, "height": height}).new_page()
        page.set_default_timeout(30_000)
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: "Failed to load" in message.text or troubles.append(message.text))
        page.on("request", lambda x: x.url.startswith((link.partition("#")[0], "blob:")) or troubles.append(x.url))
        page.goto(link)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert not troubles


@pytest.fixture
def app(tower, tmp_path):
    """Starts the app in this process, and returns its link once every photo has its tags."""
    with contextlib.ExitStack() as stack:

        def start(*paths, **start):
            backbone = Backbone.pretrained({"extract": {"backbone": str(tower)}}, tmp_path / "cache", "cpu")
            link, model = stack.enter_context(served(opened(*paths, **start), backbone))
            model.encode_all(int)
            model.caught_up()
            return link

        yield start


@contextlib.contextmanager
def killed_at_the_end(*arguments):
    """Run the command itself, and yield the link that it prints."""
    command = [sys.executable, "-m", "stages", "review", *map(str, arguments), "--labels", FILE, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def cards(page):
    return page.locator("#grid .card")


def card_of(page, name):
    return cards(page).filter(has=page.get_by_text(name, exact=True))


def names_on(page, count=24):
    expect(cards(page)).to_have_count(count)
    return cards(page).locator(".name").all_text_contents()


def press(page, *keys):
    """Press the keys, and wait until the page says that all is saved."""
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#saved")).to_have_text("Saved in labels.csv")


def choose(page, key, typed):
    page.keyboard.press(key)
    page.keyboard.type(typed)
    press(page, "Enter")


def test_two_rounds_with_a_kill_between_them_end_in_a_table_and_a_model(visit, tower):
    truth = read_table(make_photos(Path("shop"), 6, NAMES["states"], NAMES["objects"]))
    truth = {Path(image).name: tuple(labels) for image, *labels in truth.values}
    names = ["--states", ",".join([*NAMES["states"], "teal"]), "--objects", ",".join(NAMES["objects"])]
    with killed_at_the_end("shop/images", *names, "--backbone", tower) as link:
        first = names_on(page := visit(link))
        for name in first[:4]:
            choose(page, "1", truth[name][0])
            choose(page, "2", truth[name][1])
            press(page, "ArrowRight")
        press(page, "x", "Enter")
        expect(cards(page).locator(".is-saved")).to_have_count(5)
        saved = decisions_in()
    assert (list(saved), saved[first[4]]) == (first[:6], ("(left out)",) * 2)
    assert [saved[name] for name in first[:4]] == [truth[name] for name in first[:4]]
    expect(page.locator("#alerts")).to_contain_text("The app has stopped")
    page.close()

    moved = Path("shop").rename("moved") / "images"
    picture("teal", "left", 99).save(moved / "teal.png")
    with killed_at_the_end(moved, "--backbone", tower) as link:
        second = names_on(page := visit(link))
        assert not set(second) & set(saved)
        expect(page.locator("#undo")).to_contain_text(first[5])
        page.get_by_role("button", name="Select all").click()
        press(page, "Enter", "/")
        page.keyboard.type("TEAL")
        expect(cards(page).locator(".name")).to_have_text(["teal.png"])
        press(page, "Enter")
        choose(page, "1", "teal")
        expect(page.locator("#progress")).not_to_contain_text("Looking at")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download the finished table").click()
        table = read_table(Path(download.value.path()))
        page.get_by_role("button", name="Save the model").click()
        expect(page.locator("#toast")).to_contain_text("labels-model", timeout=120_000)
    by_source = table.groupby("state_source")["image"].agg(lambda images: {Path(image).name for image in images})
    assert by_source["person"] == {*first[:4], first[5], *second, "teal.png"}
    assert (by_source["left out"], len(table)) == ({first[4]}, 55)
    czsl("fit", FILE, "model", "--backbone", tower)
    for model in ("model", "labels-model"):
        tags = api.load(model).predict([moved / name for name in truth])
        assert sum((tag.state, tag.object) == truth[Path(tag.image).name] for tag in tags) > len(truth) / 2
        assert "teal" in api.load(model).states


def test_keys_never_mislabel_cards_never_move_and_undo_is_seen(visit, app):
    make_photos(Path("shop"), 6, NAMES["states"], NAMES["objects"])
    page = visit(link := app("shop/images", **NAMES))
    first, layout = names_on(page), "cards => cards.map(card => [card.offsetLeft, card.offsetTop, card.innerText])"
    before, untouched = cards(page).evaluate_all(layout), FILE.read_bytes()
    press(page, "1", *"sux a", "Escape", "2", "ArrowUp", "Escape")
    assert FILE.read_bytes() == untouched

    choose(page, "1", "mistyepd")
    assert decisions_in() == {first[0]: ("mistyepd", "")}
    press(page, "u")
    press(page, "1")
    expect(page.get_by_role("option")).to_have_count(4)
    press(page, "Escape", "x", "ArrowLeft", "Enter", "Enter")
    assert (decisions_in()[first[0]], len(decisions_in())) == (("(left out)",) * 2, 2)

    other = visit(f"{link}#browse?search={first[2]}")
    card_of(other, first[2]).get_by_title("state:").click()
    other.get_by_role("option", name="No label").click()
    expect(card_of(page, first[2])).to_contain_text("no label")
    other.close()
    after = cards(page).evaluate_all(layout)
    assert ([place[:2] for place in after], after[3:]) == ([place[:2] for place in before], before[3:])

    press(page, "Shift+Enter")
    assert 3 < len(decisions_in()) < 12  # only those that were on the screen
    assert decisions_in()[first[2]][0] == "(blank)"
    press(page, "a", "Enter", "n")
    expect(card_of(page, first[0])).to_have_count(0)
    assert not set(names_on(page)) & set(first)
    assert 0 < sum(row["random"] == "yes" for row in rows_in()) < 24
    page.reload()
    page.get_by_role("button", name="Undo: ").click()
    page.locator("#toast").get_by_role("button", name="Show").click()
    assert names_on(page, 24 - len(decisions_in())) == sorted(set(first) - set(decisions_in()))


def test_products_can_be_found_zoomed_and_relabelled_together_on_a_phone_and_all_stays_text(visit, app):
    colours, hostile = ["<img src=x onerror=alert(1)>", '=1+1, "so"'], "a&b <i>"
    rows = [("sku", "image", "colour", "tone", "category")]
    for number in range(12):
        picture(list(COLOURS)[number % 2], "left", number).save(name := f"<b>{number}, é.png")
        rows.append((f"{hostile}{number // 2}", name, colours[number // 6], "", "left" if number < 8 else ""))
    for number in range(3):
        Image.effect_noise((1500, 1000), 50 + number).save(f"chart{number}.jpg")
        rows.append((f"{hostile}0", f"chart{number}.jpg", "", "dark", ""))
    sheet = write_table(Path("sheet.csv"), rows).read_bytes()
    link = app(sheets=["sheet.csv"], columns=Columns(state=["colour", "tone"], group="sku"))
    page = visit(f"{link}#browse", 360, 700)
    assert names_on(page, 6) == [f"{hostile}{number}" for number in range(6)]
    expect(cards(page).first.locator(".value")).to_have_text([colours[0], "dark", "left"])

    cards(page).first.locator(".pictures").click()
    expect(page.locator(".strip img")).to_have_count(5)
    page.get_by_role("button", name="chart2.jpg").click()
    expect(page.locator(".stage img")).to_have_js_property("naturalWidth", 1500)
    page.get_by_role("button", name="Zoom").click()
    assert page.locator(".stage img").bounding_box()["width"] == 1500
    page.get_by_role("button", name="Leave out").click()
    press(page)
    assert {row["image"] for row in rows_in()} - {""} == {row[1] for row in rows if row[0] == f"{hostile}0"}
    page.get_by_role("button", name="Undo").click()
    page.get_by_role("button", name="Grid").click()

    page.get_by_role("combobox", name="colour").select_option(colours[1])
    page.get_by_role("combobox", name="Status").select_option("to do")
    assert names_on(page, 3) == [f"{hostile}{number}" for number in (3, 4, 5)]
    for box in cards(page).get_by_role("checkbox").all()[:2]:
        box.check()
    page.get_by_role("button", name="Set colour").click()
    page.get_by_label("Several values").check()
    for colour in colours:
        page.locator("#picker").get_by_text(colour, exact=True).click()
    press(page, "Enter")
    assert [row["state:colour"] for row in rows_in()] == ["; ".join(colours)] * 4
    for view in ("Names", "Confusions", "Label"):
        page.get_by_role("link", name=view, exact=True).click()
        expect(page.locator("h1")).to_have_text(view)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (page.locator("main i, main img[src=x]").count(), Path("sheet.csv").read_bytes()) == (0, sheet)


def test_suspects_confusions_names_and_a_spreadsheets_edits(visit, app):
    relabel(table := make_photos(Path("shop"), 5, NAMES["states"], NAMES["objects"]), 0, "green")
    relabel(table, 44, "red")
    page = visit(f"{app(sheets=[table])}#confusions")
    page.get_by_role("button", name="green is taken for red").click()
    card_of(page, "000.png").get_by_role("button", name="Change to red").click()
    press(page)
    page.get_by_role("link", name="Suspects").click()
    card_of(page, "044.png").get_by_role("button", name="Keep").click()
    press(page)
    assert decisions_in() == {"000.png": ("red", ""), "044.png": ("red", "top")}
    page.reload()
    expect(page.locator("#grid .card, #empty:visible").first).to_be_visible()
    assert not {"000.png", "044.png"} & set(cards(page).locator(".name").all_text_contents())

    stale = FILE.read_bytes()
    page.get_by_role("link", name="Names").click()
    page.get_by_role("button", name="Rename red").click()
    page.keyboard.type("ruby")
    press(page, "Enter")
    expect(page.locator("#toast")).to_have_text("Rename “red” to “ruby”: saved.")
    page.get_by_role("button", name="Merge green").click()
    page.get_by_role("option", name="ruby").click()
    states = page.get_by_role("region", name="state").locator("li a")
    expect(states).to_have_text(["navy blue", "ruby"])

    save_outside(stale[:-20])
    expect(page.locator("#alerts")).to_contain_text("ends in the middle of a row")
    page.get_by_label("A new label for state").fill("teal")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("Nothing is saved")
    assert FILE.read_bytes() == stale[:-20]
    save_outside(stale)
    expect(states).to_have_text(["green", "navy blue", "red"])
    page.get_by_role("button", name="Put back").click()
    expect(states).to_have_text(["navy blue", "ruby"])
    assert decisions_in()["044.png"] == ("ruby", "top")

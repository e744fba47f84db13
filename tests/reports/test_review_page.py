"""The static reports on tags and on a model."""

from html.parser import HTMLParser
from pathlib import Path

import pytest
from toys import COLOURS, PATTERNS, czsl, error_of, picture, read_table, write_table

from pipeline.core.settings.data import Columns, Source
from pipeline.reports.review import tags_page
from pipeline.reports.review.app_command import command_to_review


class Parsed(HTMLParser):
    """A page's elements, and the text that each starts with."""

    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append([tag, dict(attributes).get("class"), ""])

    def handle_data(self, data):
        if self.elements:
            self.elements[-1][2] += data

    def texts(self, name):
        return [text for tag, kind, text in self.elements if name in (tag, kind)]


@pytest.mark.slow
def test_labels_and_file_names_stay_text_and_nothing_on_a_page_edits(tower, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    states = ["</script><img src=x onerror=alert(1)>", '=1+1, "so"', "'-5"]
    (folder := Path("a&b <i>")).mkdir()
    rows = [("image", "state", "object")]
    for number in range(12):
        picture(list(COLOURS)[number % 3], PATTERNS[number % 2], number).save(folder / f"<b>{number}, é.png")
        rows.append((folder / f"<b>{number}, é.png", states[number % 3], ["<!--", "{x}"][number % 2]))
    czsl("fit", write_table(Path("labels.csv"), rows), "model", "--backbone", tower)
    czsl("predict", "--from", "model", "--review", "tags.html", folder)
    tags, model = Parsed("tags.html"), Parsed("model-reports/review.html")
    assert sorted(tags.texts("name")) == sorted(photo.name for photo, *_ in rows[1:])
    assert len(tags.texts("img")) == 12
    assert f"{states[0]} · <!--" in tags.texts("span")
    assert {*states, "<!--", "{x}"} <= set(model.texts("td"))
    for page in (tags, model):
        assert not {tag for tag, *_ in page.elements} & {"script", "button", "select", "b", "i"}
        assert page.texts("code")[0].startswith("czsl-stage ")


@pytest.mark.slow
def test_a_page_has_the_doubtful_tags_first_and_says_what_it_lacks(tower, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(tags_page, "MOST_PHOTOS", 70)
    names = ["--states", ",".join(COLOURS), "--objects", ",".join(PATTERNS), "--backbone", tower]
    tags = read_table(czsl("predict", *names, "--review", tmp_path / "tags.html", photos.parent / "images").stdout)
    page, doubtful = Parsed(tmp_path / "tags.html"), tags.sort_values("score", kind="stable")
    assert "leaves out the 146 photos" in page.texts("p")[0]
    assert page.texts("name") == [Path(image).name for image in doubtful["image"][:70]]


def test_a_report_sends_its_reader_back_to_the_label_file_that_the_model_was_trained_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my labels.csv").write_text("image,state,object,czsl_corrections\n")
    sheet = Source(path="shop.csv", columns=Columns(group="sku"))
    start = "czsl-stage review --sheet=shop.csv --group-column sku --fast --labels"
    assert command_to_review(sheet, ["--fast"]) == f"{start} reviewed.csv"
    both = sheet.model_copy(update={"corrections": ["my labels.csv"]})
    assert command_to_review(both, ["--fast"]) == f"{start} 'my labels.csv'"
    assert command_to_review(Source(path="my labels.csv")) == "czsl-stage review --labels 'my labels.csv'"


def test_a_page_replaces_nothing_but_a_page(tmp_path):
    for name, cause in (("notes.html", "is not a review page"), ("labels.csv", "ends in .html")):
        (tmp_path / name).write_text("mine")
        assert cause in error_of("predict", "--from", "model", "--review", tmp_path / name, tmp_path)
        assert (tmp_path / name).read_text() == "mine"

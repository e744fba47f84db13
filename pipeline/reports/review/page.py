"""A report on tags or on a model, as one HTML file that has no script and uses no network."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pipeline.core.errors import CzslError
from pipeline.core.parallel import batched, ordered_map, usable_cores
from pipeline.data.images.decoding import BadImageError, decode, read_bytes
from pipeline.reports.review.markup import Markup, element, joined

MOST_PHOTOS = 5000
PHOTOS_A_PRODUCT = 4
# The side of a thumbnail, and of one on a page with more than `MANY` of them.
SIDE, SMALL_SIDE, MANY = 320, 208, 1000
FRAME, STYLE = Path(__file__).with_suffix(".html"), Path(__file__).with_suffix(".css")


class Suggestion(NamedTuple):
    labels: list[str]
    score: float


@dataclass(frozen=True)
class Card:
    """A photo or a product. `labels` are each state column's and then the object. A labelled photo has no `score`."""

    photos: list[str]
    group: str
    labels: list[str]
    suggestions: list[Suggestion]
    note: str = ""
    score: float | None = None
    unfamiliar: bool = False

    @property
    def shown(self) -> list[str]:
        return self.photos[:PHOTOS_A_PRODUCT]


@dataclass(frozen=True)
class Section:
    """A part of a page: its `text`, any `content` such as a table, its `cards`, and `folds` of cards by title."""

    title: str
    text: list[str]
    content: Markup | None = None
    cards: list[Card] = field(default_factory=list)
    folds: dict[str, list[Card]] = field(default_factory=dict)

    def every_card(self) -> Iterator[Card]:
        for cards in (self.cards, *self.folds.values()):
            yield from cards


@dataclass(frozen=True)
class Page:
    """A report. `command` opens the labelling app on its photos."""

    title: str
    command: str
    sections: list[Section]

    def html(self) -> bytes:
        pictures = _thumbnails([photo for part in self.sections for card in part.every_card() for photo in card.shown])
        places = {f"part{number}": section for number, section in enumerate(self.sections)}
        links = [element("a", section.title, href=f"#{place}") for place, section in places.items()]
        page = FRAME.read_text(encoding="utf-8").format(
            style=STYLE.read_text(encoding="utf-8"),
            title=joined([self.title]),
            links=joined(links if len(links) > 1 else []),
            command=joined([self.command]),
            sections=joined(_section(section, place, pictures) for place, section in places.items()),
        )
        return page.encode(errors="replace")


def _section(section: Section, place: str, pictures: dict[str, str]) -> Markup:
    def grid(cards: list[Card]) -> Markup:
        return element("div.cards", *(_card(card, pictures) for card in cards))

    def fold(title: str, cards: list[Card]) -> Markup:
        strip = element("div.strip", *(_picture(pictures[card.photos[0]]) for card in cards))
        return element("details", element("summary", title, strip), grid(cards))

    return element(
        "section",
        element("h2", section.title),
        *(element("p", line) for line in section.text),
        section.content,
        element("div.confusions", *(fold(title, cards) for title, cards in section.folds.items())),
        grid(section.cards) if section.cards else None,
        id=place,
    )


def _card(card: Card, pictures: dict[str, str]) -> Markup:
    def line(kind: str, labels: list[str], score: float | None) -> Markup:
        words = element("span", " · ".join(filter(None, labels)))
        return element(f"p.line.{kind}", words, None if score is None else element("span", f"{score:.2f}"))

    name = card.group or Path(card.photos[0]).name
    return element(
        "article.card",
        element("span.badge", "unfamiliar") if card.unfamiliar else None,
        element("div.pictures", *(_picture(pictures[photo]) for photo in card.shown)),
        element("p.name", f"{name} ({len(card.photos)} photos)" if len(card.photos) > 1 else name),
        line("labels", card.labels, card.score),
        element("p.note", card.note) if card.note else None,
        *(line("note", *suggestion) for suggestion in card.suggestions),
    )


def _picture(data_url: str) -> Markup:
    return element("img", src=data_url, alt="") if data_url else element("span", "The photo is missing.")


def require_page_path(path: Path) -> None:
    """Raise unless the path names an HTML file that is absent or an earlier review page."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise CzslError(f"{path} is not named as a page. Give --review a name that ends in .html.")
    if path.expanduser().exists():
        with path.expanduser().open("rb") as file:
            if b"<title>czsl review</title>" not in file.read(1000):
                raise CzslError(f"{path} exists, and is not a review page. Give --review another name.")


def _thumbnails(photos: Sequence[str]) -> dict[str, str]:
    """Return each photo's thumbnail as a data URL, which is empty if the photo cannot be read."""
    photos = list(dict.fromkeys(photos))
    side = SIDE if len(photos) <= MANY else SMALL_SIDE

    def thumbnail(photo: str) -> str:
        try:
            image = decode(read_bytes(Path(photo)), side)
        except BadImageError:
            return ""
        image.thumbnail((side, side))
        image.info.clear()
        content = io.BytesIO()
        image.save(content, "JPEG", quality=72)
        return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"

    batches = ordered_map(lambda batch: list(map(thumbnail, batch)), batched(photos, 32), usable_cores())
    return dict(zip(photos, (picture for batch in batches for picture in batch), strict=True))

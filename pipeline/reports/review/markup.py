"""Build HTML in which every plain string stays text."""

import html
from collections.abc import Iterable, Sequence


class Markup(str):
    """HTML that was built here, and so is not escaped again."""


def joined(parts: Iterable[str | None]) -> Markup:
    """Return the parts one after another, with those escaped that are not `Markup`."""
    return Markup("".join(part if isinstance(part, Markup) else html.escape(part) for part in parts if part))


def element(kind: str, *children: str | None, **attributes: str) -> Markup:
    """Return an element. `kind` is its tag and any classes, as in `p.note`."""
    tag, *classes = kind.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    start = "".join([tag, *(f' {name}="{html.escape(value)}"' for name, value in attributes.items())])
    return Markup(f"<{start}>" if tag == "img" else f"<{start}>{joined(children)}</{tag}>")


def table_of(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    head = element("thead", element("tr", *(element("th", name) for name in header)))
    body = element("tbody", *(element("tr", *(element("td", cell) for cell in row)) for row in rows))
    return element("table", head, body)

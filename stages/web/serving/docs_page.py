"""The OpenAPI description as a page. It has no script and loads nothing, unlike FastAPI's own, so it works offline."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from stages.web.serving.uploads import FIELD

HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>czsl</title>
<style>
  :root { color-scheme: light dark }
  body { font: 1rem/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
  table { border-collapse: collapse; width: 100%; margin: 1rem 0 }
  th, td { border-bottom: 1px solid #8886; padding: .3rem 1rem .3rem 0; text-align: left; vertical-align: top }
  th:first-child { width: 8rem }
</style>"""
FORM = f"""<form method="post" action="predict" enctype="multipart/form-data">
<label>Try it with your photos: <input type="file" name="{FIELD}" multiple required></label> <button>Tag</button>
</form>"""


def docs_page(description: dict[str, Any]) -> str:
    """Return the HTML for an app's OpenAPI description."""
    return "\n".join(_parts(description))


def _parts(description: dict[str, Any]) -> Iterator[str]:
    about = description["info"]
    yield HEAD
    yield f"<h1>{_text(about['title'])} {_text(about['version'])}</h1>"
    yield f'<p>{_text(about["description"])} <a href="openapi.json">openapi.json</a> describes it for programs.</p>'
    yield FORM
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield f"<h2>{method.upper()} {_text(path)}</h2><p>{_text(operation['description'])}</p>"
            if "parameters" in operation:
                yield _table("Query option", ((f"`{x['name']}`", x["description"]) for x in operation["parameters"]))
            yield _table("Status", ((status, x["description"]) for status, x in operation["responses"].items()))
    yield "<h2>The JSON</h2>"
    for name, model in reversed(description["components"]["schemas"].items()):
        yield f"<h3>{_text(name)}</h3><p>{_text(model['description'])}</p>"
        yield _table("Field", ((f"`{field}`", x["description"]) for field, x in model["properties"].items()))


def _table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = "".join(f"<tr><td>{_text(name)}</td><td>{_text(meaning)}</td></tr>" for name, meaning in rows)
    return f"<table><tr><th>{heading}</th><th>Meaning</th></tr>{cells}</table>"


def _text(markdown: str) -> str:
    """Return the text as HTML, with what stands in backticks as code."""
    return re.sub(r"`(.+?)`", r"<code>\1</code>", html.escape(markdown))

"""JSON as a table: a record on each line, a list of records, or Label Studio's list of tasks."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeline.errors import CzslError
from pipeline.sources.label_studio import annotation_records, is_task

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_KEYS = 1000
REMEDY = "Give a list of records, one record on each line, or Label Studio's JSON export."


def json_rows(path: Path, text: str) -> list[tuple[int, list[Any]]]:
    """The header and the rows, each with its line or its place in the list. A list of names has no header."""
    items = list(_items(path, text))
    if all(isinstance(item, str | int | float) for _, item in items):
        return [(place, [_cell(item)]) for place, item in items]
    for place, _ in (entry for entry in items if not isinstance(entry[1], dict)):
        raise CzslError(f"{path}: item {place} is no record with names and values. {REMEDY}")
    try:
        records = [(place, x) for place, item in items for x in (annotation_records(item) if is_task(item) else [item])]
    except (AttributeError, TypeError, KeyError) as error:
        raise CzslError(f"{path} has tasks that are not as Label Studio writes them. Export it again.") from error
    if len(keys := dict.fromkeys(key for _, record in records for key in record)) > MAX_KEYS:
        raise CzslError(f"{path} has more than the limit of {MAX_KEYS:,} columns. {REMEDY}")
    return [(0, list(map(_cell, keys))), *((place, [_cell(x.get(key)) for key in keys]) for place, x in records)]


def _items(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """The content decides, since people give either form either suffix."""
    decoder, start, line = json.JSONDecoder(parse_constant=lambda _: None), 0, 1
    while (place := json.decoder.WHITESPACE.match(text, start).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", start, place)
        try:
            value, start = decoder.raw_decode(text, place)
        except (ValueError, RecursionError) as error:
            cause = f"line {getattr(error, 'lineno', line)}: this is not JSON ({getattr(error, 'msg', 'too large')})"
            raise CzslError(f"{path}, {cause}. Mend it there, or export it again.") from error
        yield from enumerate(value, 1) if isinstance(value, list) else [(line, value)]
        line += text.count("\n", place, start)


def _cell(value: Any) -> Any:
    """A list of one is its item. Other lists and records stay JSON, as Label Studio's CSV has them."""
    if isinstance(value, list) and len(value) < 2:
        return _cell(value[0]) if value else None
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    return text.encode(errors="replace").decode() if isinstance(text, str) else text

"""What is particular to Label Studio's exports: its tasks, its cells, and its names for pictures."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

# The columns that its CSV has besides the task's data and the choices. A row is one annotation.
ANNOTATION_ID = "annotation_id"
OWN_COLUMNS = (ANNOTATION_ID, "annotator", "id", "created_at", "updated_at", "lead_time", "agreement")
_SERVER = r"(?:https?://[^/]+)?"
UPLOAD = re.compile(rf"{_SERVER}/?(?:data/)?upload/(?:\d+/)?(\w{{8}}-([^/]+))")
LOCAL_FILE = re.compile(rf"{_SERVER}/?data/local-files/?\?d=(.+)")


def is_task(item: dict[str, Any]) -> bool:
    return isinstance(item.get("data"), dict) and "annotations" in item


def annotation_records(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The rows that its CSV would have. Any ground truth stands alone, and a task that was skipped has no labels."""
    annotations = [x for x in task["annotations"] or [] if not x.get("was_cancelled")]
    for annotation in [x for x in annotations if x.get("ground_truth")] or annotations or [{}]:
        choices: dict[str, list[Any]] = {}
        for result in (x for x in annotation.get("result") or [] if "choices" in x.get("value", {})):
            choices.setdefault(result["from_name"], []).extend(result["value"]["choices"])
        yield task["data"] | choices | {ANNOTATION_ID: annotation.get("id")}


def listed_in(cell: str) -> list[str] | None:
    """The items of a cell such as `{"choices": ["red", "white"]}` or `["a.jpg", "b.jpg"]`, or None for any other."""
    if cell.startswith(('{"', '["')):
        with contextlib.suppress(ValueError, RecursionError):
            items = value.get("choices") if isinstance(value := json.loads(cell), dict) else value
            if isinstance(items, list) and all(isinstance(item, str) for item in items):
                return [item.encode(errors="replace").decode() for item in items]
    return None


def upload_in(entry: str) -> tuple[str, str] | None:
    """The name under which it stored an upload, and that name without its prefix."""
    match = UPLOAD.fullmatch(entry)
    return (unquote(match[1]), unquote(match[2])) if match else None


def local_file_in(entry: str) -> str | None:
    """The path from its document root, which the export does not name."""
    return unquote(match[1]) if (match := LOCAL_FILE.fullmatch(entry)) else None


def as_uploaded(name: str) -> str:
    """Django stores `my photo (1).jpg` as `my_photo_1.jpg`."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))

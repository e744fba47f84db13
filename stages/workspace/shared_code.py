"""Code that most stages import. dvc.yaml lists a fingerprint of each group in place of its files.

DVC parses and rewrites all of dvc.lock after every stage, so each dependency slows every command.
"""

from pathlib import Path

import pipeline
from pipeline.storage.digests import code_digest

SHARED_CODE = {
    "base": (
        *("stages/workspace", "pipeline/datasets", "pipeline/settings", "pipeline/storage", "pipeline/errors.py"),
        *(
            "pipeline/team.py",
            "pipeline/parallel.py",
            "pipeline/progress.py",
            "pipeline/devices.py",
            "pipeline/memory.py",
        ),
    ),
    "feeding": (
        *("stages/feeding.py", "stages/search.py", "stages/embed.py", "stages/check.py"),
        *("pipeline/features", "pipeline/labels"),
    ),
}


def shared_code_digests(group: str) -> dict[str, str]:
    return {name: code_digest(Path(pipeline.__file__).parents[1] / name) for name in SHARED_CODE[group]}

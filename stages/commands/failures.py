"""Turn the failures that are no fault of the code into one message."""

import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pipeline.core.errors import CzslError
from pipeline.core.storage.atomic import NO_ROOM

OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "failed to allocate memory", "bad_alloc")
WHAT_TO_LOWER = (
    "In params.yaml, lower end_to_end.batch_size for end-to-end training, adapters.batch_size for adapters, "
    "train.batch_size for cached training, episodes.queries or episodes.shots for few-shot training, or extract.crop."
)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly, as `| head` expects
    except OSError as error:
        place = error.filename or f"to the standard output or under {Path.cwd()}"
        if error.errno in NO_ROOM:
            remedy = "Free some space and run the same command: finished work is kept."
            raise CzslError(f"There is no room to write {place}: {error.strerror}. {remedy}") from error
        if error.filename is None:
            raise
        raise CzslError(f"{place}: {error.strerror}. Check the path and its permissions.") from error
    except ModuleNotFoundError as error:
        raise CzslError(
            f"This needs the package '{error.name}', which is not installed. An installation of the `runtime` group "
            "only tags with a saved model on the CPU. For everything else, install czsl with all its dependencies."
        ) from error
    except sqlite3.OperationalError as error:
        raise CzslError(
            f"An index in the temporary folder, {tempfile.gettempdir()}, cannot be written: {error}. Free some space "
            "there, or set TMPDIR, and run the same command: finished work is kept."
        ) from error
    except Exception as error:
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in OUT_OF_MEMORY):
            raise CzslError(f"The device ran out of memory. {WHAT_TO_LOWER}") from error
        raise

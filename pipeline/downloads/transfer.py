"""One file from one web address, with resuming and bounded retries."""

import logging
import re
import time
from pathlib import Path

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from pipeline.downloads.archives import require_space
from pipeline.progress import progress_bar
from pipeline.settings.data import DownloadSettings
from pipeline.storage.atomic import write_text, writing_to

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = (20, 60)
WORTH_RETRYING = frozenset({408, 425, 429, 500, 502, 503, 504})


class SourceError(Exception):
    """This address will not do; another may."""


class UnreachableError(SourceError):
    """Its host keeps failing, and would for its other files too."""


class _PassingError(SourceError):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


def transfer(address: str, partial: Path, settings: DownloadSettings) -> None:
    """Complete `partial`. What an earlier attempt or run left there is kept if the server's file is the same."""
    for attempt in range(settings.retries + 1):
        try:
            _attempt(address, partial)
        except _PassingError as error:
            wait = min(2.0**attempt, settings.longest_wait) if error.wait is None else error.wait
            if wait > settings.longest_wait:
                raise UnreachableError(f"{error}, and it asks for a wait of {wait:,.0f} s") from error
            if attempt == settings.retries:
                raise UnreachableError(f"{error}, after {attempt + 1} tries") from error
            log.info("%s: %s. Trying again in %.0f s.", address, error, wait)
            time.sleep(wait)
        else:
            _validator_file(partial).unlink(missing_ok=True)
            return


def _validator_file(partial: Path) -> Path:
    """Holds the ETag or date of the file that `partial` is the start of."""
    return partial.with_suffix(".validator")


def _attempt(address: str, partial: Path) -> None:
    have, validator = partial.stat().st_size if partial.exists() else 0, _validator_file(partial)
    headers = {"Accept-Encoding": "identity"}
    if have:
        headers["Range"] = f"bytes={have}-"
        if validator.exists() and (known := validator.read_text(encoding="utf-8")):
            headers["If-Range"] = known
    try:
        with requests.get(address, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            if response.status_code == 416 and response.headers.get("Content-Range") == f"bytes */{have}":
                return
            start = _start(response, partial, have)
            length = response.headers.get("Content-Length", "")
            if length.isdigit():
                require_space(partial.parent, int(length), f"Downloading {address}")
            if not start:
                partial.unlink(missing_ok=True)
                tag = response.headers.get("ETag", "W/")
                write_text(validator, response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
            total = start + int(length) if length.isdigit() else None
            bar = progress_bar(partial.name.split(".")[0], total, "B", start)
            with bar, writing_to(partial.parent), partial.open("ab") as file:
                for chunk in response.iter_content(1 << 16):
                    bar.update(file.write(chunk))
    except requests.exceptions.SSLError as error:
        raise SourceError("its certificate is not valid") from error
    except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
        raise _PassingError("the connection failed or broke off") from error
    except requests.RequestException as error:
        raise SourceError(type(error).__name__) from error


def _start(response: requests.Response, partial: Path, have: int) -> int:
    """The byte at which this response's body belongs."""
    status = f"HTTP {response.status_code} {response.reason}"
    if response.status_code == 200:
        return 0
    if response.status_code == 206 and re.match(rf"bytes {have}-", response.headers.get("Content-Range", "")):
        return have
    if response.status_code in (206, 416):
        partial.unlink(missing_ok=True)
        raise _PassingError("it cannot resume there", wait=0)
    if response.status_code not in WORTH_RETRYING:
        raise SourceError(status)
    try:
        raise _PassingError(status, Retry().parse_retry_after(response.headers.get("Retry-After", "")))
    except InvalidHeader:
        raise _PassingError(status) from None

"""The download cache, which several workspaces may share."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pipeline.downloads.archives import flaw, unpack
from pipeline.downloads.transfer import SourceError, transfer
from pipeline.errors import CzslError, first_line
from pipeline.settings.data import DownloadSettings
from pipeline.storage.digests import file_digest, value_digest
from pipeline.storage.formats import Format

log = logging.getLogger(__name__)

CHECKSUMS = Format("checksum record", 1, "Delete it, and the next download is recorded afresh.")
DRIVE_FOLDER = "https://drive.google.com/drive/folders/"
DRIVE_FILE = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="


def is_web(address: str) -> bool:
    return address.startswith(("http://", "https://"))


@dataclass(frozen=True)
class DownloadCache:
    """Addresses that are paths are relative to `base`. What they point at is used where it lies."""

    folder: Path
    settings: DownloadSettings
    base: Path

    def local(self, address: str) -> Path:
        return self.base / Path(address).expanduser()

    def unpacked(self, name: str, addresses: Sequence[str]) -> Path:
        """The contents of the archive `name`. An address that is a folder is taken to be those already."""
        for address in addresses:
            if not is_web(address) and self.local(address).is_dir():
                return self.local(address)
        folder = self.folder / "unpacked" / name.split(".")[0]
        if not folder.exists():
            with self.lock(f"{name}-unpacking"):
                if not folder.exists():
                    unpack(self.file(name, addresses), folder)
        return folder

    def file(self, name: str, addresses: Sequence[str], within: Callable[[str], str] = str) -> Path:
        """The file `name`, from the first address that has it whole. `within` turns an address into the file's."""
        path, failures = self.folder / name, []
        with self.lock(name):
            if path.exists():
                if cause := flaw(path, name):
                    raise CzslError(f"{path} cannot be used: {cause}. Replace it, or delete it to download it again.")
                return path
            for address in addresses:
                try:
                    return self._obtain(within(address), path)
                except SourceError as error:
                    log.info("%s: %s.", address, error)
                    failures.append(f"\n  {address}: {error}")
        raise CzslError(
            f"{name} could not be had from any source:{''.join(failures)}\nGet it another way and put it at {path}, "
            "or add its address or path under download.addresses in params.yaml."
        )

    def _obtain(self, address: str, path: Path) -> Path:
        if not is_web(address):
            local = self.local(address)
            if cause := flaw(local, path.name) if local.is_file() else "there is no such file":
                raise SourceError(cause)
            return local
        partial = path.with_name(f"{path.name}.{value_digest(address)[:8]}.download")
        transfer(address, partial, self.settings)
        if cause := flaw(partial, path.name) or self._check_or_record(address, partial, path):
            partial.unlink()
            raise SourceError(cause)
        return partial.replace(path)

    def _check_or_record(self, address: str, download: Path, path: Path) -> str | None:
        """No checksums are published, so each address is held to what it first gave."""
        record = path.with_name(f"{path.name}.sha256.json")
        known = CHECKSUMS.read_json(record)["sha256"] if record.exists() else {}
        if known.setdefault(address, digest := file_digest(download)) != digest:
            return f"its checksum differs from that of the first download (to accept the change, delete {record})"
        CHECKSUMS.write_json(record, {"sha256": known})
        return None

    def lock(self, name: str) -> FileLock:
        path = self.folder / f"{name}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path)


def address_within(folder_address: str, relative: str) -> str:
    """The address of a file in a web folder, a Google Drive folder or a local one."""
    if not folder_address.startswith(DRIVE_FOLDER):
        return f"{folder_address.rstrip('/')}/{relative}"
    import gdown

    try:
        files = gdown.download_folder(url=folder_address, skip_download=True, quiet=True, use_cookies=False)
    except Exception as error:  # gdown reads a web page, and fails in many ways
        raise SourceError(f"the folder could not be listed ({first_line(error)})") from error
    for file in files or ():
        if f"/{file.path}".replace("\\", "/").endswith(f"/{relative}"):
            return f"{DRIVE_FILE}{file.id}"
    raise SourceError(f"the folder does not list {relative}")

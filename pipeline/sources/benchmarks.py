"""The public benchmarks: which files each needs, where they lie in them, and the counts that were published."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipeline.datasets.manifest import SPLITS
from pipeline.downloads.cache import DownloadCache, address_within, is_web
from pipeline.errors import CzslError
from pipeline.settings.data import DownloadSettings
from pipeline.sources.listing import Listing
from pipeline.sources.rl_czsl import DATA_SUFFIX, LABELS_SUFFIX, read_rl_czsl
from pipeline.sources.standard import METADATA, REMEDY, is_standard, read_standard

SPLITS_ARCHIVE = "compositional_split_natural.tar.gz"
# The archive, the usual name of the prepared folder, and where the archive keeps its images.
STANDARD = {
    "mit": ("release_dataset.zip", "mit-states", "release_dataset/images"),
    "zappos": ("ut-zap50k-images.zip", "ut-zap50k", "ut-zap50k-images"),
    "cgqa": ("cgqa.zip", "cgqa", "images"),
}
RL_CZSL = {
    "rl-attr": ("attr_obj", ("train_cgqa", "val_utzap", "test_mit")),
    "rl-act": ("action_obj", ("train_hico", "val_visualgenome", "test_imsitu")),
}
COUNTED = ("states", "objects", "train pairs", "val pairs", "test pairs", "train images", "val images", "test images")
PUBLISHED_COUNTS = {
    "mit": (115, 245, 1262, None, None, 30338, 10420, 12995),
    "zappos": (16, 12, 83, None, None, 22998, 3214, 2914),
    "cgqa": (413, 674, 5592, None, None, 26920, 7280, 5098),
    "rl-attr": (190, 488, 1076, 136, 556, 51928, 29922, 17921),
    "rl-act": (185, 154, 214, 22, 338, 20604, 1207, 8609),
}


def fetch_benchmark(name: str, settings: DownloadSettings, folder: Path, base: Path) -> Listing:
    """Download into `folder` whatever is not there yet, and read it. Paths in the settings are relative to `base`."""
    cache = DownloadCache(folder, settings, base)
    with cache.lock(name):
        return _rl_czsl(name, cache) if name in RL_CZSL else _standard(name, cache)


def compare_counts(name: str, listing: Listing) -> None:
    """Note where a benchmark's usable images differ from what was published."""
    labelled = {(row.state, row.object, row.split or row.episodic_split) for row in listing.rows} | {*listing.imageless}
    pairs = Counter(split for *_, split in labelled)
    images = Counter(row.split or row.episodic_split for row in listing.rows)
    counted = [len({pair[side] for pair in labelled}) for side in (0, 1)]
    counted += [counts[split] for counts in (pairs, images) for split in SPLITS]
    differences = [
        f"{what}: {count:,} here, {published:,} published"
        for what, count, published in zip(COUNTED, counted, PUBLISHED_COUNTS[name], strict=True)
        if published not in (None, count)
    ]
    if name == "cgqa" and counted[:2] == [453, 870]:
        differences.append("this is the obsolete edition: use cgqa-updated.zip")
    listing.note("Counts that differ from the published ones", differences)


def _standard(name: str, cache: DownloadCache) -> Listing:
    archive, usual_name, images = STANDARD[name]
    addresses = getattr(cache.settings.addresses, name)
    prepared = cache.folder / usual_name
    contents = prepared if _is_prepared(prepared) else _clean(cache.unpacked(archive, addresses))
    for folder in (contents, contents / usual_name):
        if _is_prepared(folder):
            return read_standard(folder)
    if name == "cgqa":
        raise CzslError(f"{contents} does not hold C-GQA's images and splits. {REMEDY} Delete it and run again.")
    splits = cache.unpacked(SPLITS_ARCHIVE, cache.settings.addresses.splits)
    lists = next(filter(is_standard, _places(splits, usual_name)), splits / usual_name)
    return read_standard(lists, next(filter(Path.is_dir, (contents / images, contents / "images", contents))))


def _is_prepared(folder: Path) -> bool:
    return (folder / METADATA).exists() and (folder / "images").is_dir()


def _places(root: Path, name: str) -> Iterator[Path]:
    yield root / name
    yield from sorted(root.glob(f"*/{name}"))
    yield root


def _rl_czsl(name: str, cache: DownloadCache) -> Listing:
    subfolder, stems = RL_CZSL[name]
    names = [f"{subfolder}/{stem}{suffix}" for stem in stems for suffix in (LABELS_SUFFIX, DATA_SUFFIX)]
    addresses, images = cache.settings.addresses.rl_czsl, cache.folder / "unpacked" / name
    for address in addresses:
        if not is_web(address) and all((cache.local(address) / file).is_file() for file in names):
            return read_rl_czsl(cache.local(address) / subfolder, images)
    for file in names:
        cache.file(file, list(filter(is_web, addresses)), partial(address_within, relative=file))
    return read_rl_czsl(cache.folder / subfolder, images)


def _clean(path: Path) -> Path:
    return Path(os.path.normpath(path))

"""Train as `fit` does on a part of a table's photos, and tag the others, with each photo read and encoded once."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.core.settings.data import SIGLIP, Columns, ExtractSettings
from pipeline.data.manifest import Manifest
from pipeline.data.photo_table import Photo
from pipeline.data.splits.copies import group_names
from pipeline.encoders.features.cache import open_cache
from pipeline.runtime.tagger import Tagger, images_at_once
from pipeline.runtime.tags import Tag, ranked_tags
from pipeline.training.dataset import Dataset
from pipeline.training.params import DatasetParams
from pipeline.training.tagging.cross_validated import fit_facet
from pipeline.training.tagging.opening import open_tagger
from pipeline.training.tagging.photos import extracted_datasets, read_photos


class Shop:
    """The labelled `photos` of a table and of its later ones, with their `features`. SigLIP runs with `fast`."""

    def __init__(self, tables: Sequence[Path], columns: Columns, backbone: str, cache: Path) -> None:
        extract = ExtractSettings(backbone=backbone, fast=backbone == SIGLIP, framing="squash")
        self._params, self._cache = DatasetParams(extract=extract), cache.absolute()
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)
        self._listing = read_photos(tables, columns, True, ([], []), self._folder, self._cache)
        self.photos = [photo._replace(split="") for photo in self._listing.photos]
        self.splits = np.array([photo.split for photo in self._listing.photos])
        view = self._listing.table(self._folder).views[0]
        self.products = np.unique(group_names(view.rows, self._listing.copies), return_inverse=True)[1]
        features = open_cache(self._datasets([view])[0].features)
        self.spec, self.features = features.spec, features.read(features.spec.arrays)

    def fit(self, photos: Sequence[Photo], as_sets: bool = True) -> Tagger:
        """Return the model that `fit` makes of these photos."""
        hashes = {photo.sha256 for photo in photos}
        copies = [link for link in self._listing.copies if hashes.issuperset(link)]
        listing = replace(self._listing, photos=list(photos), copies=copies)
        table = listing.table(self._folder, as_sets).all_in_train()
        model, _ = fit_facet(listing, table, self._datasets(table.views), seed=0)
        return open_tagger(model, "cpu")

    def tags(self, tagger: Tagger, rows: np.ndarray, details: bool = False) -> list[Tag]:
        model, tags = tagger.model, []
        for part in np.array_split(rows, 1 + len(rows) // min(1000, images_at_once(model))):
            scored = tagger.score_features([Path(self.photos[row].image) for row in part], self.features[part])
            tags += [best for (best,) in ranked_tags(scored, model.schema, model.default_spaces, 1, details)]
        return tags

    def _datasets(self, views: Sequence[Manifest]) -> list[Dataset]:
        return extracted_datasets(views, self._params, Path.cwd(), self._folder, self._cache, "cpu")

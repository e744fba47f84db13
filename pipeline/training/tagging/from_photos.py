"""From labelled photos to a finished model in one process: what `czsl-stage fit` and `czsl.train` do."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.core.devices import choose_device, restoring_generators
from pipeline.core.errors import CzslError
from pipeline.core.settings.base import parse
from pipeline.core.settings.data import Columns, TableOptions, with_photo_defaults
from pipeline.core.storage.caches import writable_cache
from pipeline.core.storage.paths import expanded
from pipeline.core.wording import option, params_origin
from pipeline.data.assemble import Placement, assemble, note_framing
from pipeline.data.audit import labelled_twice
from pipeline.data.listing import Listing, warn_of
from pipeline.data.manifest import Manifest
from pipeline.data.names import Names, read_names
from pipeline.data.photo_table import PhotoTable
from pipeline.data.reading.columns import with_attributes
from pipeline.data.splits.copies import group_names
from pipeline.encoders.cost import announce
from pipeline.encoders.labels.prompts import count_prompts
from pipeline.encoders.loading import find_architecture, framing_of
from pipeline.encoders.tokens import require_tower
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.review.accuracy import Review
from pipeline.models.registry import model_entry
from pipeline.runtime.saved_model import SavedModel
from pipeline.runtime.stream import Images
from pipeline.training import open_world
from pipeline.training.dataset import Dataset
from pipeline.training.params import ADAPTERS, CACHED, END_TO_END, DatasetParams, Params
from pipeline.training.search import SEARCH_SEED, search, train_chosen
from pipeline.training.tagging.cross_validated import fit_facet
from pipeline.training.tagging.cross_validation import MODEL
from pipeline.training.tagging.exporting import MeasuredModel, finished_model
from pipeline.training.tagging.familiarity import familiarity_of
from pipeline.training.tagging.from_splits import completed_from_splits
from pipeline.training.tagging.photos import extracted_datasets, read_photos
from pipeline.training.tagging.with_adapters import cache_tokens
from pipeline.training.tagging.with_unlabelled import find_unlabelled


@dataclass(frozen=True)
class Request:
    """The arguments of `czsl.train`. `tables` are the data and its corrections, and `keywords` all that is left."""

    tables: Sequence[Any]
    model: str = MODEL
    mode: str = CACHED
    seed: int = 0
    refit: bool | None = None
    device: str = "auto"
    cache: str | Path | None = None
    skip_bad_images: bool = False
    states: Names | None = None
    objects: Names | None = None
    keywords: dict[str, Any] = field(default_factory=dict)
    unlabelled: Images | None = None


def train_on_photos(request: Request) -> tuple[SavedModel, Review | None]:
    """Return the finished model and, if it is Facet and was cross-validated, its review."""
    columns, options, params = _checked_settings(request)
    unlabelled = None if request.unlabelled is None else find_unlabelled(request.unlabelled)
    given_names = {"state": request.states, "object": request.objects}
    names = [read_names(given, kind, options.encoding) if given else [] for kind, given in given_names.items()]
    with (
        restoring_generators(choose_device(request.device)),  # training seeds them, and they are the caller's
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary,
        writable_cache(expanded(request.cache or temporary)) as cache,
    ):
        folder, base = Path(temporary), Path.cwd()
        listing = read_photos(request.tables, columns, request.skip_bad_images, names, folder, cache, options)
        note_framing(listing, lambda: framing_of(params.extract, base))
        has_test = "test" in {photo.split for photo in listing.photos}
        refit = bool(unlabelled or not has_test) if request.refit is None else request.refit
        cross_validates = refit and request.model == MODEL and request.mode != END_TO_END
        if request.mode == ADAPTERS and len(listing.attributes) > 2 and not cross_validates:
            raise CzslError("Several state columns can share adapters only as Facet with `refit=True`. Use those.")
        table = listing.table(folder, as_sets=cross_validates).all_in_train()
        views = _unsplit_views(listing, table) if cross_validates else _split_views(listing, params, folder)
        prompts = sum(count_prompts(view.states, view.objects, params.embed) for view in views)
        announce(params.extract, base, len(table.photos), prompts)
        if request.mode == ADAPTERS:
            cache_tokens(views[0], params, base, cache, request.device)
        datasets = extracted_datasets(views, params, base, folder, cache, request.device)
        if cross_validates:
            return fit_facet(listing, table, datasets, request.seed, request.mode == ADAPTERS, unlabelled)
        models = [_measured_on_splits(data, request, refit) for data in datasets]
        familiarity = familiarity_of(datasets[0], group_names(views[0].rows, listing.copies), models[0].trained, refit)
        model = finished_model(table.schema, models, datasets[0], familiarity)
        return completed_from_splits(model, datasets, refit), None


def _checked_settings(request: Request) -> tuple[Columns, TableOptions, DatasetParams]:
    origin, sections = params_origin(), dict(request.keywords)
    named = {key.removesuffix("_column"): sections.pop(key) for key in request.keywords if key.endswith("_column")}
    options = {key: sections.pop(key, None) for key in TableOptions.model_fields}
    attributes = sections.pop("attributes", None)
    columns, params = parse(Columns, named, origin), parse(DatasetParams, with_photo_defaults(sections), origin)
    if attributes is not None:
        columns = with_attributes(columns, attributes)
    parse(Params, {"modes": [request.mode], "seeds": [request.seed], "device": request.device}, origin)
    for name in (request.model, *params.train.models):
        params.open_world(name, model_entry(name))
    architecture = find_architecture(params.extract.backbone, Path.cwd())[0]
    model_entry(request.model).reads_text(architecture)
    if request.mode == ADAPTERS:
        require_tower(architecture, "Tuning adapters")
    is_plain_facet = (request.model, request.mode) == (MODEL, CACHED) and request.refit is not False
    has_discriminants = params.open_world(MODEL, model_entry(MODEL))[1].model_dump()["discriminant"]
    if request.unlabelled is not None and not (is_plain_facet and has_discriminants):
        raise CzslError(
            f"{option('unlabelled')} needs Facet with its discriminants, refitted on a frozen backbone. Leave it out, "
            "or the setting that changes those."
        )
    if len(columns.states) > 1 and request.mode == END_TO_END:
        raise CzslError("Several state columns share one frozen backbone. Leave `mode` out, or name one column.")
    return columns, parse(TableOptions, {key: os.fspath(x) for key, x in options.items() if x}, origin), params


def _unsplit_views(listing: Listing, table: PhotoTable) -> list[Manifest]:
    findings = [*listing.findings, labelled_twice(table.views[0].rows)]
    warn_of(finding for finding in findings if finding.items)
    if all(len(attribute.labels) == 1 for attribute in table.schema.attributes):
        raise CzslError(f"{listing.origin} gives every photo the same labels. Label a photo of something else.")
    return table.views


def _split_views(listing: Listing, params: DatasetParams, folder: Path) -> list[Manifest]:
    """Return a manifest for each state attribute, split as a workspace would split it."""
    views = []
    for attribute in range(len(listing.attributes) - 1):
        view, audit = assemble(listing, Placement(folder, folder), None, params.download.splits, attribute=attribute)
        if attribute == 0:
            warn_of(audit.without_episodes().findings)
        if view.why_no_open_world:
            raise CzslError(f"{listing.origin} is too small to train on. {view.why_no_open_world} Add photos.")
        views.append(view)
    return views


def _measured_on_splits(data: Dataset, request: Request, refit: bool) -> MeasuredModel:
    """Search, train and measure the model as a workspace does, and then `refit` it on all photos if asked."""
    train, params = partial(open_world.train_open_world, data, request.model), data.params
    candidates = params.open_world_search(model_entry(request.model))
    trials = search(request.model, candidates, lambda changes: train(CACHED, SEARCH_SEED, changes).metadata.merit)
    trained, start = train_chosen(train, trials, request.mode, request.seed, params.end_to_end.warm_start)
    evaluator = Evaluator(data.manifest, trained.score(data))
    if refit:
        start = open_world.refit(data, start.metadata) if start and trained.metadata.end_to_end else None
        trained = open_world.refit(trained.dataset(data), trained.metadata, start)
    return MeasuredModel.on_splits(trained, evaluator, (params.gamma2, params.gamma3))

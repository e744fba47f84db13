"""Train an open-world model, on the cache, on a tower that adapters have tuned, or end to end."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pipeline.core.distributed import SINGLE_PROCESS, ProcessGroup
from pipeline.core.errors import CzslError
from pipeline.core.settings.training import USUAL_BATCH, TrainingConfig, batch_size_for
from pipeline.data.manifest import Manifest
from pipeline.encoders.base import Encoder
from pipeline.encoders.tokens import TOKENS, block_count, require_tower, token_shape, with_tokens
from pipeline.evaluation.scores import EVALUATED_SPLITS, SplitScores
from pipeline.models.base import LabelEmbeddings, PairModel, Problem, ProductModel, Prompting, StackedModel
from pipeline.models.end_to_end import end_to_end
from pipeline.models.registry import model_entry
from pipeline.training.adapters.tuned_dataset import adapters_for, tuned_dataset
from pipeline.training.building import TrainedModel, prepare_model, seeded_model, trainable_backbone
from pipeline.training.checkpoint import CheckpointMetadata
from pipeline.training.dataset import Dataset
from pipeline.training.frozen import head_of, head_source
from pipeline.training.inference import score_split
from pipeline.training.loop import fit, validate
from pipeline.training.params import ADAPTERS, CACHED, END_TO_END, Changes
from pipeline.training.shots import held_out_groups
from pipeline.training.sources import Source
from pipeline.training.stacking import held_out_evidence, prior_weights, stacked_weights
from pipeline.training.tuning import set_choices, tune_on_validation

log = logging.getLogger(__name__)


def build_model(
    metadata: CheckpointMetadata,
    pretrained: Encoder | None = None,
    labels: LabelEmbeddings | None = None,
    prompting: Prompting | None = None,
) -> Any:
    """Build the untrained model. If stored weights are to be loaded into it, the metadata alone is enough."""
    entry, states, objects = model_entry(metadata.model), metadata.states, metadata.objects
    widths = metadata.recipe.widths_of([name for name in entry.arrays(metadata.recipe) if name != TOKENS])
    seen = torch.tensor(metadata.seen_pairs, dtype=torch.long)
    if labels is None and metadata.labels:
        labels = LabelEmbeddings(*(torch.zeros(len(names), metadata.labels["width"]) for names in (states, objects)))
    text = entry.reads_text(metadata.recipe.backbone)
    problem = Problem(len(states), len(objects), sum(widths), seen, labels, widths, states, objects, text, prompting)
    if entry.tokens:
        problem = replace(problem, token_shape=token_shape(metadata.recipe, block_count(metadata.recipe)))
    model = seeded_model(entry.load(), problem, entry, metadata)
    if not isinstance(model, ProductModel | PairModel):
        raise CzslError(f"The model '{metadata.model}' must be a subclass of ProductModel, PairModel or FewShotModel.")
    return end_to_end(trainable_backbone(metadata, entry, pretrained), model) if metadata.end_to_end else model


class TrainedOpenWorld(TrainedModel):
    build = staticmethod(build_model)

    def score(self, data: Dataset) -> dict[str, SplitScores]:
        """Return the scores of the val and test splits."""
        source = self.dataset(data).source(model_entry(self.metadata.model), self.metadata)
        model = self.model.to(source.device)
        return {split: score_split(model, source, data.manifest, split) for split in EVALUATED_SPLITS}


def train_open_world(
    data: Dataset,
    model: str,
    mode: str = CACHED,
    seed: int = 0,
    changes: Changes | None = None,
    warm_start: TrainedModel | None = None,
    resume: Path | None = None,
    group: ProcessGroup = SINGLE_PROCESS,
) -> TrainedOpenWorld:
    """Train on the train split, keep the best epoch on validation, and tune there what the model leaves to it.

    `changes` replace some of the model's params. `warm_start` is the same model trained on the cache, which an
    end-to-end run starts from and a run with adapters must beat. Unfinished work is kept at `resume`.
    """
    if mode == ADAPTERS:
        require_tower(data.spec.backbone, "Tuning adapters")
        frozen = warm_start or train_open_world(data, model, CACHED, seed, changes)
        tuned_data = tuned_dataset(data, adapters_for(data, [data.manifest], seed), model_entry(model).tokens)
        # Stacked experts keep the frozen model's weights. The tuned tower has seen what a fold would hold out, and
        # weights from validation alone would flatter it there.
        metadata = replace(describe_run(tuned_data, model, CACHED, seed, changes), chosen=frozen.metadata.chosen)
        return _better_of(frozen, _train(tuned_data, metadata, None, resume, SINGLE_PROCESS))
    return _train(data, describe_run(data, model, mode, seed, changes), warm_start, resume, group)


def _better_of(frozen: TrainedModel, tuned: TrainedModel) -> TrainedOpenWorld:
    """Return the tuned model if it does better on validation, and else the frozen one, with a record of both."""
    assert tuned.adapters is not None
    before, after = frozen.metadata.merit or 0.0, tuned.metadata.merit or 0.0
    kept = tuned if after > before else frozen
    verdict = "They are kept." if kept is tuned else "The frozen backbone is kept."
    log.info("The adapters took the validation score from %.2f to %.2f. %s", before, after, verdict)
    record = {"level": tuned.adapters.level, "frozen": before, "tuned": after, "kept": kept is tuned}
    return TrainedOpenWorld(replace(kept.metadata, adapters=record), kept.model, kept.adapters)


def describe_run(
    data: Dataset, model: str, mode: str = CACHED, seed: int = 0, changes: Changes | None = None
) -> CheckpointMetadata:
    """Return the metadata of a model that has yet to be trained."""
    entry, manifest, tuning = model_entry(model), data.manifest, data.params.end_to_end
    config, options = data.params.open_world(model, entry, changes)
    if config.batch_size is None:  # a model that tunes itself has a schedule that was set on small datasets too
        size = batch_size_for(len(manifest.indices("train"))) if entry.searched else USUAL_BATCH
        config = config.model_copy(update={"batch_size": size})
    metadata = CheckpointMetadata(model, seed, options.model_dump(), config.model_dump(), data.spec, manifest.digest)
    if entry.tokens:
        require_tower(data.spec.backbone, f"{entry.title}, which reads tokens,")
        metadata = replace(metadata, recipe=with_tokens(metadata.recipe, block_count(metadata.recipe)))
    if mode == END_TO_END:
        schedule = metadata.schedule | tuning.model_dump(include={"epochs", "batch_size"})
        spec = metadata.recipe.for_fine_tuning()
        metadata = replace(metadata, schedule=schedule, recipe=spec, end_to_end=tuning.model_dump())
    return replace(metadata, labels=data.describe_labels(entry), states=manifest.states, objects=manifest.objects)


def train_experts(data: Dataset, metadata: CheckpointMetadata, source: Source, fold: Manifest) -> StackedModel:
    """Train a stacked model's experts on the fold's train split. Their weights stay at the prior."""
    model = _prepared(data, metadata, source, fold)
    fit(model, source, fold, TrainingConfig(**metadata.schedule), metadata.seed, quiet=True)
    return model


def _prepared(
    data: Dataset, metadata: CheckpointMetadata, source: Source, fold: Manifest, warm_start: TrainedModel | None = None
) -> Any:
    """Build the model on the device, and let it fit what it can in closed form on the fold's train split."""
    entry = model_entry(metadata.model)
    metadata = replace(metadata, seen_pairs=fold.pairs_of("train").tolist())
    encoder = data.encoder(metadata.recipe) if metadata.end_to_end else None
    model = build_model(metadata, encoder, data.labels(entry) if metadata.labels else None, data.prompting())
    prepare_model(model.to(source.device).eval(), data, entry, source, fold.indices("train"), warm_start)
    if data.add_experts:
        data.add_experts(model, data, source, fold)
    return model


def refit(
    data: Dataset, metadata: CheckpointMetadata, warm_start: TrainedModel | None = None, resume: Path | None = None
) -> TrainedOpenWorld:
    """Train that model again on every labelled image, for the epochs and with the choices that validation gave it.

    Adapters are not tuned again: a model that has some is given the dataset of its tuned tower.
    """
    rows = [row._replace(split="train") for row in data.manifest.rows]
    data = replace(data, manifest=Manifest(rows, data.manifest.folder, data.manifest.imageless))
    schedule = metadata.schedule | {"epochs": metadata.best_round}
    metadata = replace(metadata, schedule=schedule, manifest=data.manifest.digest, search=[])
    return _train(data, metadata, warm_start, resume, SINGLE_PROCESS)


def _train(
    data: Dataset, metadata: CheckpointMetadata, start: TrainedModel | None, resume: Path | None, group: ProcessGroup
) -> TrainedOpenWorld:
    manifest, config = data.manifest, TrainingConfig(**metadata.schedule)
    seen = manifest.pairs_of("train").tolist()
    metadata = replace(metadata, states=manifest.states, objects=manifest.objects, seen_pairs=seen)
    source = data.source(model_entry(metadata.model), metadata)
    model = _prepared(data, metadata, source, manifest, start)
    head, has_val = head_of(model), len(manifest.indices("val")) > 0
    # The folds keep their last epoch, and the weights that they give must suit this model too.
    cross_validates = isinstance(model, StackedModel)
    state = fit(model, source, manifest, config, metadata.seed, resume, group, keep_last=cross_validates)
    metadata = replace(metadata, history=state.history, best_round=state.best_round)
    if isinstance(head, StackedModel) and set(metadata.chosen) != set(head.stacked()):  # or it brings its weights
        on_fold = partial(train_experts, data, metadata, source) if cross_validates else None
        source = head_source(model, source, manifest.indices("val"))
        held_out = held_out_evidence(head, source, manifest, metadata.seed, on_fold, partial(held_out_groups, data))
        chosen = stacked_weights(held_out, prior_weights(head))
        set_choices(head, chosen)
        merit = validate(head, source, manifest).validation_score() if has_val else None
        metadata = replace(metadata, merit=merit, chosen=chosen)
    elif has_val and isinstance(head, StackedModel):
        set_choices(head, metadata.chosen)
        metadata = replace(metadata, merit=validate(head, source, manifest).validation_score())
    elif has_val:
        metadata = replace(metadata, merit=max(state.scores), chosen=tune_on_validation(model, source, manifest))
    set_choices(model, metadata.chosen)
    if isinstance(head, StackedModel):
        head.merge_experts()
    return TrainedOpenWorld(metadata, model.eval(), data.adapters)

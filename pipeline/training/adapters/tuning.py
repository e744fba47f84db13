"""Tune adapters on the train split. They never see another split, so the others can measure them."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Adam

from pipeline.core.devices import choose_device, has_bfloat16, seed_generators
from pipeline.core.distributed import SINGLE_PROCESS
from pipeline.core.progress import progress_bar
from pipeline.core.settings.training import AdapterSettings
from pipeline.core.storage.digests import derived_seed
from pipeline.data.manifest import Manifest
from pipeline.encoders.adapters import DOWN, UP, Adapters, LastBlocks
from pipeline.encoders.features.cache import open_cache
from pipeline.runtime.spec import LAST_STAGE
from pipeline.training.adapters.probes import Probe
from pipeline.training.dataset import Dataset
from pipeline.training.image_source import ImageSource
from pipeline.training.sources import Source, TokenSource, in_batches
from pipeline.training.state import TrainingState, as_arrays, read_losses, require_finite

# peft's alpha divided by the rank, by which it multiplies an adapter's output.
SCALE = 2
# The learning rate rises over this share of the steps, and then falls along a cosine.
WARM_UP = 0.1
# The probes start fitted, so they learn at this share of the adapters' rate.
PROBE_RATE = 0.2
MAX_GRADIENT_NORM = 1.0
REMEDY = "Lower adapters.learning_rate."


def tune_adapters(
    data: Dataset, views: Sequence[Manifest], level: int, seed: int, resume: Path | None = None
) -> Adapters:
    """Tune the blocks after `level` on the train split of the `views`, which are the dataset's photos under each state.

    At level 0 it reads augmented photos, and at any other the cached tokens. Unfinished work is kept at `resume`.
    """
    settings, device = data.params.adapters, choose_device(data.device)
    epochs = [epoch_rows(views, settings.photos_per_pair, derived_seed(seed, x)) for x in range(settings.epochs)]
    embeddings = torch.from_numpy(open_cache(data.features).read()[epochs[0]])
    probes = nn.ModuleList(Probe(view, epochs[0], embeddings) for view in views).to(device)
    tower = data.encoder(data.spec)
    if has_bfloat16(device):
        _round_linear_layers(tower)
    seed_generators(seed, device)
    wrapper = add_adapters(tower, level, settings.rank).to(device)
    if level:
        network: nn.Module = LastBlocks(tower, data.spec, level)
        source: Source = TokenSource(data.tokens(level), data.manifest, device)
    else:
        network = tower
        source = ImageSource(data.manifest, data.spec, settings.least_crop_area, settings.batch_size, device)
    with disable_input_dtype_casting(wrapper):  # autocast chooses the precision
        _Tuning(network, probes, source, settings).run(epochs, seed, resume)
    return adapters_in(tower, level)


def add_adapters(tower: Any, level: int, rank: int) -> Any:
    """Put new adapters into the tower itself, and freeze the rest of it. Return peft's wrapper of the tower.

    They go into every linear layer of the blocks after `level`, and into the MLP of SigLIP's pooling head.
    """
    blocks = "|".join(map(str, range(level, len(tower.vision_model.encoder.layers))))
    layers = rf"vision_model\.(encoder\.layers\.({blocks})\.\w+\.(\w+_proj|fc\d)|head\.mlp\.fc\d)"
    return get_peft_model(tower, LoraConfig(r=rank, lora_alpha=SCALE * rank, target_modules=layers))


def adapters_in(tower: nn.Module, level: int) -> Adapters:
    """Return what the tower's adapters have learnt, in a form that needs no peft."""
    weights = {}
    for name, layer in tower.named_modules():
        if isinstance(layer, LoraLayer):
            weights[DOWN + name] = layer.get_parameter("lora_A.default.weight")
            weights[UP + name] = SCALE * layer.get_parameter("lora_B.default.weight")
    return Adapters(as_arrays(weights), level)


def epoch_rows(views: Sequence[Manifest], photos_per_pair: int | None, seed: int) -> np.ndarray:
    """Draw one epoch's rows of the train split, shuffled, with at most so many photos of each combination of labels.

    A few pairs often hold most of the photos, and more of those teach little.
    """
    generator = np.random.default_rng(seed)
    rows = generator.permutation(views[0].indices("train"))
    combinations = np.unique([view.pairs[rows] for view in views], axis=1, return_inverse=True)[1].ravel()
    order = np.argsort(combinations, kind="stable")
    turns = np.arange(len(rows)) - combinations[order].searchsorted(combinations[order])
    return generator.permutation(rows[order][turns < (photos_per_pair or len(rows))])


def rate_share(step: int, steps: int) -> float:
    """Return the share of the full learning rate that this step takes, counted from zero."""
    return min(1.0, (step + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _round_linear_layers(tower: nn.Module) -> None:
    """Hold the frozen matrices in bfloat16. Autocast would round them again at every step."""
    for module in tower.modules():
        if type(module) is nn.Linear:
            module.to(torch.bfloat16)


@contextlib.contextmanager
def _fastest_arithmetic(device: torch.device) -> Iterator[None]:
    """Compute in bfloat16 if the device has it. A CPU's fused attention is slow to differentiate, and is not used."""
    attention = sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" else contextlib.nullcontext()
    with attention, torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, has_bfloat16(device)):
        yield


class _Tuning:
    """The loop. `network` maps what the source gives to the tower's arrays, and only its adapters are trainable."""

    def __init__(self, network: nn.Module, probes: Any, source: Source, settings: AdapterSettings) -> None:
        self._network, self._probes, self._source, self._settings = network, probes, source, settings
        adapters = [weight for weight in network.parameters() if weight.requires_grad]
        self._trained = nn.ParameterList([*adapters, *probes.parameters()])
        self._optimiser = Adam([{"params": adapters}, {"params": list(probes.parameters())}], fused=True)

    def run(self, epochs: list[np.ndarray], seed: int, resume: Path | None) -> None:
        state = TrainingState(self._trained, [self._optimiser], resume, SINGLE_PROCESS)
        steps = math.ceil(len(epochs[0]) / self._settings.batch_size)
        with progress_bar("tune adapters", steps * len(epochs), "step", steps * len(state.history)) as bar:
            for epoch in range(len(state.history), len(epochs)):
                shares = (rate_share(step, steps * len(epochs)) for step in itertools.count(steps * epoch))
                total = 0.0
                for losses in read_losses(self._steps(epochs[epoch], shares, derived_seed(seed, epoch), bar)):
                    require_finite(losses, f"epoch {epoch + 1} of the adapters", REMEDY)
                    total += losses["probes"]
                bar.set_postfix_str(f"loss {total / steps:.3f}", refresh=False)
                state.finish_round({"epoch": epoch + 1, "loss": total / steps}, epoch)

    def _steps(self, rows: np.ndarray, shares: Iterator[float], seed: int, bar: Any) -> Iterator[dict[str, Tensor]]:
        """Take a step on each batch of the rows, and yield its loss."""
        batches, device = in_batches(rows, self._settings.batch_size), self._source.device
        for batch, inputs in zip(batches, self._source.inputs(batches, itertools.repeat(seed)), strict=True):
            rate = self._settings.learning_rate * next(shares)
            self._optimiser.param_groups[0]["lr"], self._optimiser.param_groups[1]["lr"] = rate, PROBE_RATE * rate
            with _fastest_arithmetic(device):
                embeddings = self._network(inputs, [LAST_STAGE])
            loss = torch.stack([probe.loss(embeddings, batch) for probe in self._probes]).mean()
            loss.backward()
            nn.utils.clip_grad_norm_(self._trained, MAX_GRADIENT_NORM)
            self._optimiser.step()
            self._optimiser.zero_grad()
            bar.update()
            yield {"probes": loss.detach()}

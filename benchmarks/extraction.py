"""Time extraction beside the plain way, in one run, and check that both give the same features.

python benchmarks/extraction.py FOLDER_OF_IMAGES
"""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import models, transforms

from pipeline.datasets.images import find_images
from pipeline.datasets.manifest import Manifest, Row
from pipeline.features.backbone import IMAGENET_MEAN, IMAGENET_STD, load_resnet18
from pipeline.features.cache import Recipe, open_cache
from pipeline.features.encoder import Encoder
from pipeline.features.extraction import extract_features
from pipeline.features.weights import Weights, find_weights
from pipeline.parallel import batched
from pipeline.settings.data import ExtractSettings
from pipeline.storage.digests import file_digest


def plain_way(paths: list[Path], weights: Weights) -> np.ndarray:
    """Serial Pillow and torchvision transforms, eager float32, batches of 512."""
    network = models.resnet18()
    network.load_state_dict(load_file(weights.path))
    network.fc = torch.nn.Identity()
    network.eval()
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    with torch.no_grad():
        features = [
            network(torch.stack([transform(Image.open(path).convert("RGB")) for path in batch]))
            for batch in batched(paths, 512)
        ]
    return torch.cat(features).numpy()


def our_way(paths: list[Path], weights: Weights) -> np.ndarray:
    """All that the extract stage does: hashing, building the network, encoding and writing the cache."""
    manifest = Manifest([Row(str(path), "", "", sha256=file_digest(path)) for path in paths], Path())
    recipe = Recipe("resnet18", weights.name, weights.sha256, 256, 224)

    def make_encoder() -> Encoder:
        return Encoder(load_resnet18(weights.path), recipe.resize, recipe.crop, torch.device("cpu"))

    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder) / "benchmark.h5"
        extract_features(manifest, recipe, make_encoder, Path(folder), cache)
        return open_cache(cache, manifest).read()


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--images", default=1024, show_default=True)
@click.option("--rounds", default=1, show_default=True, help="Alternate the two ways this often, and take medians.")
def main(folder: Path, images: int, rounds: int) -> None:
    paths = list(itertools.islice(find_images([folder]), images))
    weights = find_weights(ExtractSettings().weights, Path())
    rates: dict[str, list[float]] = {"plain": [], "czsl": []}
    features = {}
    for _ in range(rounds):
        for name, way in (("plain", plain_way), ("czsl", our_way)):
            start = time.perf_counter()
            features[name] = way(paths, weights)
            rates[name].append(len(paths) / (time.perf_counter() - start))
    plain, ours = (torch.from_numpy(features[name]).double() for name in rates)
    cosine = torch.cosine_similarity(plain, ours).min().item()
    for name, found in rates.items():
        click.echo(f"{name}: {statistics.median(found):.1f} images/s ({', '.join(f'{rate:.1f}' for rate in found)})")
    click.echo(f"ratio: {statistics.median(rates['czsl']) / statistics.median(rates['plain']):.2f}")
    click.echo(f"least cosine over {len(paths)} images: {cosine:.7f}")
    if cosine < 0.9999:
        raise click.ClickException("The features differ.")


if __name__ == "__main__":
    main()

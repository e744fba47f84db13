"""Run the default model at the stated limits on labels and on a picture's size, and give its time and peak memory.

The pictures are made up, and ResNet18 reads them at 32 pixels, so its features are as wide as ever and cost little.
"""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageCms
from scale import run

from pipeline.datasets.images import MAX_PIXELS
from pipeline.settings.data import RESNET18
from pipeline.settings.params import merged
from stages.workspace.params import edited_params

LIMIT_MEGABYTES, PICTURE_MEGABYTES = 5000, 2500
EXTRACT = {"backbone": RESNET18, "resize": 32, "crop": 32}


def write_labelled(folder: Path, states: int, objects: int, photos: int) -> Path:
    """Every state and object is in at least two pairs, and each pair has about three photos."""
    generator, lines = np.random.default_rng(0), ["image,state,object"]
    looks = [generator.uniform(0, 110, (count, 8, 8, 3)) for count in (states, objects)]
    pairs = max(photos // 3, 2 * states, 2 * objects)
    labels = np.transpose([generator.permutation(np.arange(pairs) % count) for count in (states, objects)])
    for number, (state, name) in enumerate(np.resize(labels, (photos, 2))):
        pixels = looks[0][state] + looks[1][name] + generator.uniform(0, 35, (8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        lines.append(f"{number}.png,state {state},object {name}")
    (table := folder / "labels.csv").write_text("\n".join(lines))
    return table


def on_labels(folder: Path, table: Path) -> Iterator[tuple[str, tuple[float, float]]]:
    run(folder, "stages", "init", work := folder / "work")
    params = {"models": ["facet"], "episodic_models": [], "extract": EXTRACT}
    edited_params(work / "params.yaml", lambda document: document.update(merged(dict(document), params)))[1]()
    yield "add", run(work, "stages", "add", "wide", table)
    for stage in ("extract", "train", "infer", "evaluate", "report"):
        yield stage, run(work, "stages", stage, "--dataset", "wide")
    (folder / "work/training.py").write_text(
        f"import czsl\nczsl.train({str(table)!r}, extract={EXTRACT!r}).save('model')"
    )
    yield "czsl.train", run(work, "training")
    yield "predict, 100 photos", run(work, "stages", "predict", "--from", "model", *folder.glob("1??.png"))


def write_largest(path: Path, mode: str) -> None:
    """Turned on its side, and with a colour profile, so that every step of decoding has work."""
    exif, side = Image.Exif(), int(MAX_PIXELS**0.5)
    exif[0x0112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new(mode, (side, side), 100).save(content := io.BytesIO(), "PNG", exif=exif, icc_profile=profile)
    path.write_bytes(content.getvalue())


@click.command(help=__doc__)
@click.option("--labels", nargs=2, type=int, multiple=True, default=[(1000, 1000), (200, 5000)], show_default=True)
@click.option("--photos", type=int, default=12_000, show_default=True)
def main(labels: list[tuple[int, int]], photos: int) -> None:
    click.echo("| Input | Command | Time | Peak memory |\n| --- | --- | ---: | ---: |")
    over = []

    def show(case: str, command: str, cost: tuple[float, float], limit: int) -> None:
        click.echo(f"| {case} | {command} | {cost[0]:,.0f} s | {cost[1]:,.0f} MB |")
        over.extend([f"{command} on {case}"] * (cost[1] > limit))

    for states, objects in labels:
        with tempfile.TemporaryDirectory() as name:
            for command, cost in on_labels(Path(name), write_labelled(Path(name), states, objects, photos)):
                show(f"{states:,} × {objects:,} labels", command, cost, LIMIT_MEGABYTES)
    if over:
        raise click.ClickException(f"These took too much memory: {'; '.join(over)}.")


if __name__ == "__main__":
    main()

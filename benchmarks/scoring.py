"""Time `czsl-stage score` at C-GQA's shape, on made-up scores, and give its peak memory."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from measuring import peak_megabytes

IMAGES, STATES, OBJECTS, SEEN, UNSEEN = 5098, 413, 674, 5592, 923


def write_case(path: Path) -> None:
    generator = np.random.default_rng(0)
    pairs = np.stack(np.divmod(generator.choice(STATES * OBJECTS, SEEN + UNSEEN, replace=False), OBJECTS), axis=1)
    truth = pairs[generator.integers(SEEN - 2 * UNSEEN, len(pairs), IMAGES)]
    scores = []
    for labels, classes in zip(truth.T, (STATES, OBJECTS), strict=True):
        logits = generator.normal(size=(IMAGES, classes)).astype(np.float32)
        logits[np.arange(IMAGES), labels] += 3
        scores.append(np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))
    states, objects = truth.T
    np.savez(
        path, states=states, objects=objects, train_pairs=pairs[:SEEN], state_scores=scores[0], object_scores=scores[1]
    )


@click.command(help=__doc__)
def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_case(path := Path(folder) / "scores.npz")
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "stages", "score", path], check=True)
        click.echo(f"{time.perf_counter() - start:.2f} s, start-up included")
    click.echo(f"peak memory: {(peak := peak_megabytes(resource.RUSAGE_CHILDREN)):.0f} MB")
    if peak >= 1000:
        raise click.ClickException("It needed 1 GB or more.")


if __name__ == "__main__":
    main()

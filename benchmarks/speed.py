"""Time each job beside its baseline, and check that both give the same answer.

A whole command's baseline is T, the time of `python -c "import torch, torchvision"`. Without JOBS it runs all that the
options allow. Run nothing else meanwhile.
"""

import csv
import importlib
import sys
import tempfile
from pathlib import Path

import click
from measuring import alone, matrix_product

# Each job's module, and the options that it needs.
JOBS = {
    "extraction": ["photos"],
    "siglip": ["photos"],
    "commands": ["dataset"],
    "evaluation": [],
    "training": [],
    "gamma_change": ["dataset", "workspace"],
}
EXISTING = click.Path(exists=True, path_type=Path)


def duration(seconds: float) -> str:
    return f"{seconds:,.{1 if seconds >= 10 else 2}f} s" if seconds >= 0.5 else f"{1000 * seconds:.3g} ms"


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Choice(list(JOBS)))
@click.option("--photos", type=EXISTING, help="A folder of images, for `extraction` and `siglip`.")
@click.option("--dataset", type=EXISTING, help="A CSV with image, state and object, for `commands` and `gamma_change`.")
@click.option("--workspace", type=click.Path(path_type=Path), help="Where to keep the workspace of `gamma_change`.")
def main(jobs: list[str], **options: Path | None) -> None:
    if wanting := [f"{job} needs --{name}." for job in jobs for name in JOBS[job][:1] if not options[name]]:
        raise click.UsageError(wanting[0])
    with tempfile.TemporaryDirectory() as folder:
        given = {"workspace": Path(folder, "workspace")} | {name: x.absolute() for name, x in options.items() if x}
        product, wrong, writer = alone(matrix_product), [], csv.writer(sys.stdout, lineterminator="\n")
        peak = (product.flop or 0) / product.seconds
        click.echo(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s", err=True)
        writer.writerow(["Job", "Per", "Baseline", "czsl", "Ratio", "Peak memory", "Share of peak", "Agreement"])
        for job in jobs or [job for job in JOBS if given.keys() >= set(JOBS[job])]:
            for row in importlib.import_module(job).compare(*(given[name] for name in JOBS[job])):
                plain, ours = row.plain.seconds, row.ours.seconds
                times = duration(plain), duration(ours), row.ratio.format(faster=plain / ours, slower=ours / plain)
                memory = f"{row.ours.megabytes:,.0f} MB" if row.ours.megabytes else "–"
                share = f"{row.ours.flop / ours / peak:.0%}" if row.ours.flop else "–"
                writer.writerow([row.job, row.unit, *times, memory, share, row.agreement])
                sys.stdout.flush()
                wrong += [] if row.agrees else [row.job]
    if wrong:
        raise click.ClickException(f"The two ways disagree in: {'; '.join(wrong)}.")


if __name__ == "__main__":
    main()

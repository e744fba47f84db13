"""Time each job beside the plain way of doing it, and check that both give the same answer.

Without JOBS it runs all that the options allow. Run nothing else meanwhile.
"""

import importlib
import tempfile
from pathlib import Path

import click
from measuring import alone, matrix_product

JOBS = ("extraction", "evaluation", "training", "gamma_change")
EXISTING = click.Path(exists=True, path_type=Path)


def duration(seconds: float) -> str:
    return f"{seconds:,.{1 if seconds >= 10 else 2}f} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Choice(JOBS))
@click.option("--photos", type=EXISTING, help="A folder of images, for `extraction`.")
@click.option("--dataset", type=EXISTING, help="What `czsl-stage add` reads, for `gamma_change`.")
@click.option("--workspace", type=click.Path(path_type=Path), help="Where to keep the workspace of `gamma_change`.")
def main(jobs: list[str], photos: Path | None, dataset: Path | None, workspace: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        place = (workspace or Path(folder) / "workspace").absolute()
        needs = {"extraction": [photos], "gamma_change": [dataset, place]}
        if wanting := [job for job in jobs if None in needs.get(job, [])]:
            raise click.UsageError(f"{wanting[0]} needs {'--photos' if wanting[0] == 'extraction' else '--dataset'}.")
        product, wrong = alone(matrix_product), []
        peak = (product.flop or 0) / product.seconds
        click.echo(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s\n")
        click.echo("| Job | Per | Plain | czsl | Ratio | Peak memory | Share of peak | Agreement |")
        click.echo("| --- | --- | ---: | ---: | ---: | ---: | ---: | --- |")
        for job in jobs or [job for job in JOBS if None not in needs.get(job, [])]:
            for name, unit, plain, ours, agreement, agrees in importlib.import_module(job).compare(*needs.get(job, [])):
                memory = f"{ours.megabytes:,.0f} MB" if ours.megabytes else "–"
                share = f"{ours.flop / ours.seconds / peak:.0%}" if ours.flop else "–"
                times = f"{duration(plain.seconds)} | {duration(ours.seconds)} | {plain.seconds / ours.seconds:,.2f}×"
                click.echo(f"| {name} | {unit} | {times} | {memory} | {share} | {agreement} |")
                wrong += [] if agrees else [name]
    if wrong:
        raise click.ClickException(f"The two ways disagree in: {'; '.join(wrong)}.")


if __name__ == "__main__":
    main()

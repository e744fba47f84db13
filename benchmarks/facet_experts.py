"""Print Facet's validation AUC with each group of experts left out, as a row of CSV for each of the DATASETS.

Run it in a workspace whose features are extracted. The experts are trained once, all of them, and only their weights
are fitted again for each column. The test split is not read.
"""

from functools import partial

import click
import pandas as pd

from pipeline.models.registry import model_entry
from pipeline.training.loop import validate
from pipeline.training.open_world import describe_run, train_experts
from pipeline.training.shots import held_out_groups
from pipeline.training.stacking import held_out_evidence, prior_weights, stacked_weights
from pipeline.training.tuning import set_choices
from stages.dvc.inputs import open_dataset
from stages.workspace.opening import open_workspace

ALL_EXPERTS = {"networks": True}
NETWORKS = ("early_state", "early_object", "late_state", "late_object")
# How the names of the weights that each column leaves out begin.
LEFT_OUT = {
    "All experts": (),
    "No networks": NETWORKS,
    "No regression": ("regression",),
    "No own effects": ("own_effect",),
    "No discriminants": ("discriminant", "wary"),
    "No priors over pairs": ("feasibility", "text_feasibility", "state_prior", "object_prior", "pair_prior"),
    "No text": ("text",),
}


@click.command(help=__doc__)
@click.argument("datasets", nargs=-1, required=True)
def main(datasets: list[str]) -> None:
    rows = [{"Dataset": name} | validation_areas(name) for name in datasets]
    click.echo(pd.DataFrame(rows).round(1).to_csv(index=False), nl=False)


def validation_areas(dataset: str) -> dict[str, float]:
    data = open_dataset(open_workspace(dataset), dataset)
    source, manifest = data.source(model_entry("facet")), data.manifest
    train = partial(train_experts, data, describe_run(data, "facet", changes=ALL_EXPERTS), source)
    model = train(manifest).eval()
    held_out = held_out_evidence(model, source, manifest, 0, train, partial(held_out_groups, data))
    priors, areas = prior_weights(model), {}
    for column, starts in LEFT_OUT.items():
        kept = {name: prior for name, prior in priors.items() if not name.startswith(starts)}
        for part in held_out:
            set_choices(part.model, dict.fromkeys(priors, 0.0))
        set_choices(model, stacked_weights(held_out, kept))
        areas[column] = validate(model, source, manifest).validation_score()
    return areas


if __name__ == "__main__":
    main()

"""Print our rows on UT-Zappos beside the published records, as CSV. Run it in a workspace of the preset `best`.

The figures are of the open world's test split, and ours are the mean over the seeds. The cost is that of tagging one
photo: the operations of the image tower's matrix products, counted for a tower with random weights.
"""

import json
import sys
from dataclasses import replace

import pandas as pd
import torch
from measuring import flop_of
from torch.nn.attention import SDPBackend, sdpa_kernel

from pipeline.encoders.features.cache import open_cache
from pipeline.encoders.loading import build_encoder
from pipeline.evaluation.results import TRANSDUCTIVE, RunResults
from pipeline.reports.records import results_frame, where
from pipeline.runtime.spec import FeatureSpec
from stages.workspace.opening import open_workspace
from stages.workspace.stage_table import OPEN_WORLD

DATASET, MODEL = "zappos", "facet"
# Each model with what it tunes in the image tower, and the AUC that it is published with.
PUBLISHED = [
    ("CSP", "nothing", 22.7),
    ("Troika", "adapters", 33.0),
    ("ClusPro", "adapters", 39.5),
    ("CAMS", "adapters", 40.3),
    ("TOMCAT (transductive)", "adapters", 43.7),
]
VIT_L_14 = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
OUR_ROWS = [("ff", "full"), ("ff", TRANSDUCTIVE), ("adapters", "full"), ("adapters", TRANSDUCTIVE)]


def cost_of(spec: FeatureSpec) -> str:
    tower = build_encoder(spec)
    with sdpa_kernel(SDPBackend.MATH):  # the counter does not see a CPU's fused attention
        return f"{flop_of(lambda: tower(torch.zeros(1, spec.crop, spec.crop, 3))) / 1e9:.0f}"


def clip_vit_l_14(like: FeatureSpec) -> FeatureSpec:
    config = {"vision_config": VIT_L_14 | {"patch_size": 14}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    return replace(like, backbone="clip", crop=224, config=json.dumps(config))


def main() -> None:
    workspace = open_workspace(DATASET)
    spec = open_cache(workspace.features(DATASET)).spec
    runs = workspace.runs(DATASET, OPEN_WORLD, MODEL)
    results = results_frame(RunResults.read(workspace.results(run, "evaluate")) for run in runs)
    their_cost, our_cost = cost_of(clip_vit_l_14(spec)), cost_of(spec)
    rows = [(model, "published", "CLIP ViT-L/14", tuned, their_cost, auc) for model, tuned, auc in PUBLISHED]
    backbone = (
        "SigLIP 2 B/16, `fast`" if "siglip2-base-patch16" in spec.weights and spec.reduced_decoding else spec.title
    )
    for mode, variant in OUR_ROWS:
        areas = where(results, task=OPEN_WORLD, split="test", metric="AUC", mode=mode, variant=variant)
        if len(areas):
            tuned = "nothing" if mode == "ff" else mode
            rows.append((areas["title"].iloc[0], "measured", backbone, tuned, our_cost, areas["value"].mean()))
    columns = ["Model", "Source", "Backbone", "Tuned in it", "GFLOP a photo", "AUC"]
    pd.DataFrame(rows, columns=columns).round(1).to_csv(sys.stdout, index=False)


if __name__ == "__main__":
    main()

# check → download → extract, embed → train → infer → evaluate, ablate, gamma-grid, analyse → report
#
# `pipeline`, `stages` and `bin/czsl-stage` are the code itself in a checkout, and links to it in a workspace.
# data/checks/*-code.json are fingerprints of the code that most stages share: stages/workspace/shared_code.py.
# A slow stage that runs again for something that it does not use finds its result in .scratch, and ends at once.
stages:
  check:
    cmd: bin/czsl-stage check
    always_changed: true
    outs:
      - data/checks: {cache: false}

  # It always runs, to notice changed images and labels. Unchanged files are not read again.
  download:
    matrix: &datasets
      dataset: ${datasets}
    cmd: bin/czsl-stage download --dataset ${item.dataset}
    always_changed: true
    outs:
      - data/raw/${item.dataset}/manifest.csv: {cache: false}
      - data/raw/${item.dataset}/imageless_pairs.json: {cache: false}
      - data/results/${item.dataset}/audit.json: {cache: false}

  extract:
    matrix: *datasets
    cmd: bin/czsl-stage extract --dataset ${item.dataset}
    params: [extract, overrides]
    deps: [
      "data/raw/${item.dataset}/manifest.csv", data/checks/weights.json,
      stages/extract.py, pipeline/features, data/checks/base-code.json]
    outs:
      - data/features/${item.dataset}.h5

  embed:
    matrix: *datasets
    cmd: bin/czsl-stage embed --dataset ${item.dataset}
    params: [embed, models, episodic_models, overrides]
    deps: [
      "data/raw/${item.dataset}/manifest.csv", data/checks/vectors.json,
      stages/embed.py, stages/check.py, pipeline/labels, pipeline/features, data/checks/base-code.json]
    outs:
      - data/features/${item.dataset}.labels.safetensors

  train:
    matrix: &runs
      dataset: ${datasets}
      model: ${models}
      mode: ${modes}
      seed: ${seeds}
    cmd: bin/czsl-stage train --dataset ${item.dataset} --task open-world --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    params: [train, end_to_end, overrides]
    deps: [
      "data/raw/${item.dataset}/manifest.csv", "data/raw/${item.dataset}/imageless_pairs.json",
      "data/features/${item.dataset}.h5", "data/features/${item.dataset}.labels.safetensors", data/checks/plugins.json,
      stages/train.py, pipeline/models, pipeline/training, pipeline/evaluation, data/checks/feeding-code.json, data/checks/base-code.json]
    outs:
      - data/models/${item.dataset}/open-world/${item.model}-${item.mode}-seed${item.seed}

  infer:
    matrix: *runs
    cmd: bin/czsl-stage infer --dataset ${item.dataset} --task open-world --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    deps: [
      "data/models/${item.dataset}/open-world/${item.model}-${item.mode}-seed${item.seed}",
      "data/raw/${item.dataset}/manifest.csv", "data/raw/${item.dataset}/imageless_pairs.json",
      "data/features/${item.dataset}.h5", data/checks/plugins.json,
      stages/infer.py, pipeline/models, pipeline/training, pipeline/evaluation, data/checks/feeding-code.json, data/checks/base-code.json]
    outs:
      - data/scores/${item.dataset}/open-world/${item.model}-${item.mode}-seed${item.seed}

  evaluate:
    matrix: *datasets
    cmd: bin/czsl-stage evaluate --dataset ${item.dataset} --task open-world
    params: &gamma_params [gamma2, gamma3, models, modes, seeds, overrides]
    deps: &scores [
      "data/scores/${item.dataset}/open-world",
      "data/raw/${item.dataset}/manifest.csv", "data/raw/${item.dataset}/imageless_pairs.json",
      stages/evaluate.py, pipeline/evaluation, pipeline/features, pipeline/training, data/checks/base-code.json]
    outs:
      - data/results/${item.dataset}/open-world/evaluate

  ablate:
    matrix: *datasets
    cmd: bin/czsl-stage ablate --dataset ${item.dataset} --task open-world
    params: *gamma_params
    deps: *scores
    outs:
      - data/results/${item.dataset}/open-world/ablate

  gamma-grid:
    matrix: *datasets
    cmd: bin/czsl-stage gamma-grid --dataset ${item.dataset}
    params: [gamma_grid, models, modes, seeds, overrides]
    deps: *scores
    outs:
      - data/results/${item.dataset}/open-world/gamma-grid

  analyse:
    matrix: *datasets
    cmd: bin/czsl-stage analyse --dataset ${item.dataset}
    params: *gamma_params
    deps: [
      "data/scores/${item.dataset}/open-world", "data/features/${item.dataset}.h5",
      "data/raw/${item.dataset}/manifest.csv", "data/raw/${item.dataset}/imageless_pairs.json",
      stages/analyse.py, stages/evaluate.py, pipeline/analysis,
      pipeline/models, pipeline/training, pipeline/evaluation, data/checks/feeding-code.json, data/checks/base-code.json]
    outs:
      - data/results/${item.dataset}/open-world/analyse

  train-episodic:
    matrix: &episodic_runs
      dataset: ${datasets}
      model: ${episodic_models}
      mode: ${modes}
      seed: ${seeds}
    cmd: bin/czsl-stage train --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    params: &episodic_params [episodes, train_episodic, end_to_end, overrides]
    deps: &episodic_inputs [
      "data/raw/${item.dataset}/manifest.csv", "data/raw/${item.dataset}/imageless_pairs.json",
      "data/features/${item.dataset}.h5", "data/features/${item.dataset}.labels.safetensors",
      stages/train_episodic.py, stages/evaluate_episodic.py,
      pipeline/episodes, pipeline/models, pipeline/training, pipeline/evaluation, data/checks/feeding-code.json, data/checks/base-code.json]
    outs:
      - data/models/${item.dataset}/episodic/${item.model}-${item.mode}-seed${item.seed}

  evaluate-episodic:
    matrix: *episodic_runs
    cmd:
      - bin/czsl-stage infer --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
      - bin/czsl-stage evaluate --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    params: [episodes, overrides]
    deps: [
      "data/models/${item.dataset}/episodic/${item.model}-${item.mode}-seed${item.seed}",
      "data/raw/${item.dataset}/manifest.csv", "data/raw/${item.dataset}/imageless_pairs.json",
      "data/features/${item.dataset}.h5", "data/features/${item.dataset}.labels.safetensors",
      stages/train_episodic.py, stages/evaluate_episodic.py,
      pipeline/episodes, pipeline/models, pipeline/training, pipeline/evaluation, data/checks/feeding-code.json, data/checks/base-code.json]
    outs:
      - data/scores/${item.dataset}/episodic/${item.model}-${item.mode}-seed${item.seed}
      - data/results/${item.dataset}/episodic/evaluate/${item.model}-${item.mode}-seed${item.seed}.json

  ablate-episodic:
    matrix: *episodic_runs
    cmd: bin/czsl-stage ablate --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    params: *episodic_params
    deps: *episodic_inputs
    outs:
      - data/results/${item.dataset}/episodic/ablate/${item.model}-${item.mode}-seed${item.seed}.json

  report:
    cmd: bin/czsl-stage report
    params: [datasets, models, episodic_models, modes, seeds, gamma2, gamma3, overrides]
    deps: [
      data/results,
      stages/report.py, stages/dvc_views.py, pipeline/reporting, pipeline/analysis, pipeline/sources, pipeline/episodes,
      pipeline/evaluation, pipeline/features, pipeline/training, data/checks/base-code.json]
    outs:
      - reports: {cache: false}

metrics:
  - reports/metrics.json

plots:
  - reports/plots/seen-unseen.csv:
      title: Open world, test split
      template: reports/plots/template.json
      x: unseen
      y: seen
      x_label: accuracy on unseen pairs (%)
      y_label: accuracy on seen pairs (%)
  - reports/plots/training.csv:
      title: Training
      template: reports/plots/template.json
      x: epoch
      y: val_AUC
      y_label: validation AUC

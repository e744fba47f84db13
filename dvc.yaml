# download → extract, embed → train → infer → evaluate, ablate, gamma-grid, analyse → report
#
# A stage depends on data and on its stamp, which holds the params, the photos and labels, and the code that it uses.
# `download` writes the stamps. A model that reads label vectors has those of `embed` in its own.
stages:
  # It always runs, to notice what has changed. Unchanged photos are not read again.
  # Its outputs persist, so that a mistake in params.yaml or in a table loses nothing.
  download:
    matrix: &datasets
      dataset: ${datasets}
    cmd: bin/czsl-stage download --dataset ${item.dataset}
    always_changed: true
    outs:
      - data/raw/${item.dataset}/manifest.csv: {persist: true}
      - data/raw/${item.dataset}/imageless_pairs.json: {persist: true}
      - data/results/${item.dataset}/audit.json: {persist: true}
      - data/stamps/${item.dataset}: {cache: false, persist: true}

  extract:
    matrix: *datasets
    cmd: bin/czsl-stage extract --dataset ${item.dataset}
    deps:
      - data/stamps/${item.dataset}/extract.json
    outs:
      - data/features/${item.dataset}.h5

  embed:
    matrix: *datasets
    cmd: bin/czsl-stage embed --dataset ${item.dataset}
    deps:
      - data/stamps/${item.dataset}/embed.json
    outs:
      - data/features/${item.dataset}.labels.safetensors

  train:
    matrix: &runs
      dataset: ${datasets}
      model: ${models}
      mode: ${modes}
      seed: ${seeds}
    cmd: bin/czsl-stage train --dataset ${item.dataset} --task open-world --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    deps:
      - data/stamps/${item.dataset}/train/${item.model}-${item.mode}-seed${item.seed}.json
      - data/features/${item.dataset}.h5
    outs:
      - data/models/${item.dataset}/open-world/${item.model}-${item.mode}-seed${item.seed}

  infer:
    matrix: *runs
    cmd: bin/czsl-stage infer --dataset ${item.dataset} --task open-world --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    deps:
      - data/stamps/${item.dataset}/infer/${item.model}-${item.mode}-seed${item.seed}.json
      - data/features/${item.dataset}.h5
      - data/models/${item.dataset}/open-world/${item.model}-${item.mode}-seed${item.seed}
    outs:
      - data/scores/${item.dataset}/open-world/${item.model}-${item.mode}-seed${item.seed}

  evaluate:
    matrix: *datasets
    cmd: bin/czsl-stage evaluate --dataset ${item.dataset} --task open-world
    deps:
      - data/stamps/${item.dataset}/evaluate
      - data/scores/${item.dataset}/open-world
    outs:
      - data/results/${item.dataset}/open-world/evaluate

  ablate:
    matrix: *datasets
    cmd: bin/czsl-stage ablate --dataset ${item.dataset} --task open-world
    deps:
      - data/stamps/${item.dataset}/ablate
      - data/scores/${item.dataset}/open-world
    outs:
      - data/results/${item.dataset}/open-world/ablate

  gamma-grid:
    matrix: *datasets
    cmd: bin/czsl-stage gamma-grid --dataset ${item.dataset}
    deps:
      - data/stamps/${item.dataset}/gamma-grid
      - data/scores/${item.dataset}/open-world
    outs:
      - data/results/${item.dataset}/open-world/gamma-grid

  analyse:
    matrix: *datasets
    cmd: bin/czsl-stage analyse --dataset ${item.dataset}
    deps:
      - data/stamps/${item.dataset}/analyse
      - data/features/${item.dataset}.h5
      - data/models/${item.dataset}/open-world
      - data/scores/${item.dataset}/open-world
    outs:
      - data/results/${item.dataset}/open-world/analyse

  train-episodic:
    matrix: &episodic_runs
      dataset: ${datasets}
      model: ${episodic_models}
      mode: ${modes}
      seed: ${seeds}
    cmd: bin/czsl-stage train --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    deps:
      - data/stamps/${item.dataset}/train-episodic/${item.model}-${item.mode}-seed${item.seed}.json
      - data/features/${item.dataset}.h5
    outs:
      - data/models/${item.dataset}/episodic/${item.model}-${item.mode}-seed${item.seed}

  evaluate-episodic:
    matrix: *episodic_runs
    cmd:
      - bin/czsl-stage infer --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
      - bin/czsl-stage evaluate --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    deps:
      - data/stamps/${item.dataset}/infer-episodic/${item.model}-${item.mode}-seed${item.seed}.json
      - data/stamps/${item.dataset}/evaluate-episodic/${item.model}-${item.mode}-seed${item.seed}.json
      - data/features/${item.dataset}.h5
      - data/models/${item.dataset}/episodic/${item.model}-${item.mode}-seed${item.seed}
    outs:
      - data/scores/${item.dataset}/episodic/${item.model}-${item.mode}-seed${item.seed}
      - data/results/${item.dataset}/episodic/evaluate/${item.model}-${item.mode}-seed${item.seed}.json

  ablate-episodic:
    matrix: *episodic_runs
    cmd: bin/czsl-stage ablate --dataset ${item.dataset} --task episodic --model ${item.model} --mode ${item.mode} --seed ${item.seed}
    deps:
      - data/stamps/${item.dataset}/ablate-episodic/${item.model}-${item.mode}-seed${item.seed}.json
      - data/features/${item.dataset}.h5
    outs:
      - data/results/${item.dataset}/episodic/ablate/${item.model}-${item.mode}-seed${item.seed}.json

  # The folder persists, so that DVC deletes no file of yours in it.
  report:
    cmd: bin/czsl-stage report
    deps:
      - data/stamps
      - data/results
    outs:
      - reports: {cache: false, persist: true}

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

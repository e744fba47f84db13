# What `czsl-stage init --preset best` changes in params.yaml: our strongest settings for the open-world benchmarks.
# They were chosen on UT-Zappos's validation split, with a CPU. docs/adapters.md has the figures and the costs.
datasets: [mit, zappos, cgqa]
models: [facet]
episodic_models: []
modes: [ff, adapters]
transductive: true
extract:
  backbone: google/siglip2-base-patch16-224
  fast: true
adapters:
  blocks: 4

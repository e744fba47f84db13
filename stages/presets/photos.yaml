# What `czsl-stage init --preset photos` changes in params.yaml: the settings of `czsl.train`, and names alone to compare.
models: [facet, zero-shot]
episodic_models: []
extract:
  backbone: google/siglip-base-patch16-224
  framing: squash

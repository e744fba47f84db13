# What `czsl-stage init --preset paper` changes in params.yaml.
datasets: [mit, zappos, cgqa, rl-attr, rl-act]
models: [sad-sp, visprod-pp]
episodic_models: [metacgl, visprod]
modes: [ff, end-to-end]
extract:
  weights: torchvision/IMAGENET1K_V1
train:
  epochs: 200
  patience: 30
  batch_size: 256
  learning_rate: 5.0e-5
  models:
    sad-sp:
      adversary_learning_rate: 1.0e-2
end_to_end:
  epochs: 100
  batch_size: 128
  backbone_learning_rate: 5.0e-6
  warm_start: false
  least_crop_area: 0.08
  batch_norm: train
  episodic_backbone: conv4
  adapt_backbone: true
train_episodic:
  episodes: 20000
  validate_every: 1000

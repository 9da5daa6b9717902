# Recipes of different kinds. Weak ones are stopped early, and a few of the rest are averaged.
validation:
  folds: 5
training:
  # Frozen backbones, under a small head that reads all of their stages.
  - backbone:
      - vit_base_patch14_dinov2.lvd142m
      - vit_small_patch14_dinov2.lvd142m
      - densenet121.tv_in1k
      - resnet50.a1_in1k
      - convnext_tiny.fb_in22k
    head: &stages {pool: stages, hidden: [256], dropout: 0.5, zero_init: true}
    lr: [3e-4, 1e-3]
    epochs: 20
    schedule: cosine
    loss: cross_entropy
  # The last stage learns.
  - backbone: densenet121.tv_in1k
    trainable: last_stage
    head: [linear, *stages]
    lr: [2e-4, 5e-4, 1e-3]
    batch_size: 16
    epochs: 4
    schedule: cosine
    loss: cross_entropy
  # Every weight learns, which takes a GPU.
  - with_gpus: 1
    backbone: [densenet121.tv_in1k, convnext_tiny.fb_in22k, vit_small_patch14_dinov2.lvd142m]
    <<: &whole
      trainable: all
      augmentation: light
      optimizer: adamw
      weight_decay: 0.05
      lr: [2e-5, 1e-4, 5e-4]
      layer_decay: [1, 0.8]
      warmup: 1
      epochs: 18
      schedule: cosine
      loss: cross_entropy
  - with_gpus: 4
    backbone: [convnext_base.fb_in22k, vit_base_patch14_dinov2.lvd142m]
    <<: *whole
    image_size: [224, 336]
search:
  metric: auc
  halving: true
  ensemble: true  # needs two folds or more

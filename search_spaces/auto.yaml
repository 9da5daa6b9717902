# A few recipes of different kinds, raced, and then averaged: 11 configurations.
validation:
  folds: 5
training:
  # Frozen backbones, under a small head that reads all of their stages.
  - backbone:
      - densenet121.tv_in1k
      - resnet18.a1_in1k
      - efficientnet_b0.ra_in1k
      - vit_small_patch14_dinov2.lvd142m
    head: {pool: stages, hidden: [256], dropout: 0.5, zero_init: true}
    lr: [3e-4, 1e-3]
    epochs: 20
    schedule: cosine
    loss: cross_entropy
  # Fine-tuned: the last stage, or at a smaller size, everything.
  - backbone: densenet121.tv_in1k
    trainable: last_stage
    lr: 5e-4
    batch_size: 16
    epochs: 4
    schedule: cosine
    loss: cross_entropy
  - backbone: efficientnet_b0.ra_in1k
    trainable: last_stage
    augmentation: light
    lr: 1e-3
    batch_size: 16
    epochs: 6
    schedule: cosine
    loss: cross_entropy
  - backbone: resnet18.a1_in1k
    trainable: all
    image_size: 160
    augmentation: light
    lr: 1e-3
    epochs: 5
    schedule: cosine
    loss: cross_entropy
search:
  metric: auc
  race: true
  ensemble: true  # needs two folds or more

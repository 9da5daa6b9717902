# A grid to check the rule of halving on. Adadelta and the low rates start slowly.
validation:
  folds: 3
training:
  backbone: convnext_atto.d2_in1k
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: [1e-1, 1e-2, 1e-3, 3e-4, 3e-5]
  batch_size: 64
  loss: cross_entropy
  trainable: all
  image_size: 32
  schedule: cosine
  epochs: 9

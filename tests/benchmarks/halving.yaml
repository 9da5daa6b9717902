# 40 configurations in which every weight learns. Adadelta and the low rates start slowly.
validation:
  folds: 5
training:
  backbone: mobilenetv3_small_100.lamb_in1k
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: [1e-1, 1e-2, 3e-3, 1e-3, 1e-4]
  batch_size: [32, 64]
  loss: cross_entropy
  trainable: all
  image_size: 32
  schedule: cosine
  epochs: 9
search:
  halving: true

# All five axes on two small backbones: 96 configurations, 480 fits.
validation:
  folds: 5
training:
  backbone: [resnet18.a1_in1k, mobilenetv3_small_100.lamb_in1k]
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: [1e-2, 1e-3, 1e-4]
  batch_size: [8, 32]
  c: [1, 5.5]
  loss: weighted_bce
  image_size: 128
  augmentation: light
  epochs: 6

# 4 configurations whose last stage learns, with fresh augmentation in every epoch.
validation:
  folds: 5
training:
  backbone: resnet18.a1_in1k
  batch_size: 32
  loss: cross_entropy
  image_size: 96
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: 0.001
  c: 1
  trainable: last_stage
  augmentation: {rotate: 10, shift_x: 0.1, shift_y: 0.05, zoom: 0.15}
  epochs: 3

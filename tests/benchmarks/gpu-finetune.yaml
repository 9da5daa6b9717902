# Two backbones that learn in full, with the small batches that leave a GPU idle: 40 fits.
validation:
  folds: 5
training:
  trainable: all
  backbone: [resnet18.a1_in1k, densenet121.tv_in1k]
  image_size: 224
  batch_size: 16
  epochs: 3
  optimizer: [sgd, adam]
  lr: [0.001, 0.0001]
  loss: cross_entropy
  augmentation: light

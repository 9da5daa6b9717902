training:
  backbone: [resnet18.a1_in1k, densenet121.tv_in1k]
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
  batch_size: [8, 16, 32]
  c: [1, 2, 5.5]
  loss: cross_entropy

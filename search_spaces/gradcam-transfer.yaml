# Transfer learning with a wide head and heavy augmentation. See docs/papers/gradcam-transfer.md.
validation:
  test: 0.3
  folds: 1
  share: 0.3
training:
  backbone:
    - vgg16.tv_in1k
    - resnet50.tv_in1k
    - densenet121.tv_in1k
    - mobilenetv1_100.ra4_e3600_r224_in1k
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
  batch_size: [8, 16, 32]
  loss: cross_entropy
  head: {pool: flatten, hidden: [4096, 1024], batch_norm: true, dropout: 0.5}
  trainable: head  # 2 unfreezes the last two layers, which is the paper's literal wording
  image_size: 224
  normalize: unit
  augmentation: {rotate: 40, shift_x: 0.2, shift_y: 0.2, zoom: 0.2, flip_x: true, flip_y: true}
  epochs: 80
search:
  metric: accuracy

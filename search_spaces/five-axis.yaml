# Backbone x optimizer x learning rate x batch size x c: 1,080 configurations, 5,400 fits.
# The backbones stay frozen, so each looks at every image once and all fits share its features.
validation:
  folds: 5
training:
  backbone:
    - vgg16.tv_in1k
    - resnet50.tv_in1k
    - densenet121.tv_in1k
    - mobilenetv1_100.ra4_e3600_r224_in1k
    - inception_v3.tv_in1k
    - inception_resnet_v2.tf_in1k
  optimizer: [sgd, adadelta, adam, rmsprop]
  lr: [1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
  batch_size: [8, 16, 32]
  c: [1, 2, 5.5]  # multiplies the weight of the focus class
  loss: weighted_bce
  head: linear
  trainable: head  # or last_stage, all, or a number of layers
  image_size: 224
  augmentation: none  # or light, heavy
  epochs: 10
search:
  method: grid
  metric: auc

# DenseNet-121 with a sigmoid for each finding, after CheXNet (Rajpurkar et al., 2017): every weight
# learns, with Adam, batches of 16, mirrored images and an unweighted loss.
# The paper lowers the rate tenfold whenever the loss levels off. Here a second phase does so once.
data:
  task: multilabel
validation:
  folds: 1
  share: 0.1
  test: 0.2  # or given, for the data's own split
training:
  backbone: densenet121.tv_in1k
  trainable: all
  optimizer: adam
  lr: 1e-3
  batch_size: 16
  loss: cross_entropy
  image_size: 224
  augmentation: {flip_x: true}
  epochs: 20
  early_stopping: 1
  then:
    - {lr_scale: 0.1}

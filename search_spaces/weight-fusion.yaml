# VGG16, InceptionV3 and their fusion, side by side. See docs/papers/weight-fusion.md.
validation:
  folds: 1
  share: 0.2
training:
  backbone: [vgg16.tv_in1k, inception_v3.tv_in1k, vgg16.tv_in1k+inception_v3.tv_in1k]
  optimizer: adam
  lr: 5e-4
  batch_size: 10
  loss: cross_entropy
  head: linear
  trainable: head
  image_size: 224
  normalize: backbone
  epochs: 20
  then:
    - {trainable: all}  # the fusion starts here, from the two heads trained above
search:
  metric: accuracy

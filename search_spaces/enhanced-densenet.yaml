# A 512-unit head and a weighted loss, in three phases. See docs/papers/enhanced-densenet.md.
validation:
  folds: 5
training:
  backbone: [densenet121.tv_in1k, inception_v3.tv_in1k, inception_resnet_v2.tf_in1k]
  optimizer: adam
  lr: 1e-3
  batch_size: 16
  loss: weighted_bce
  c: 1
  head: {hidden: [512]}
  trainable: head
  image_size: 480
  normalize: per_image
  augmentation: none
  epochs: 100
  then:
    - {trainable: all, lr_scale: 0.1, epochs: 150}
    - {c: [1, 5.5], epochs: 100}  # both values share the two phases above
search:
  metric: accuracy

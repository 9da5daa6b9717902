# 4 configurations that differ only in the last of three phases.
validation:
  folds: 5
training:
  backbone: resnet18.a1_in1k
  batch_size: 32
  loss: cross_entropy
  image_size: 64
  optimizer: adam
  lr: 0.001
  c: 1
  trainable: head
  augmentation: none
  epochs: 1
  then:
    - {trainable: all, lr: 0.0001, epochs: 2}
    - {c: [1, 2, 4, 5.5], epochs: 1}

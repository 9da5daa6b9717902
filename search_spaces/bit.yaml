# The five BiT-M models under two schedules. See docs/papers/bit.md.
validation:
  folds: 5
training:
  - &paper
    backbone:
      - resnetv2_50x1_bit.goog_in21k
      - resnetv2_50x3_bit.goog_in21k
      - resnetv2_101x1_bit.goog_in21k
      - resnetv2_101x3_bit.goog_in21k
    optimizer: sgd
    lr: 0.003  # the schedules multiply it by batch_size / 512
    batch_size: 16
    micro_batch: 4  # images in memory at once; these models have no batch norm for it to affect
    loss: weighted_bce
    head: {zero_init: true}
    trainable: all
    image_size: 480
    normalize: per_image
    schedule: bit_epochs
    epochs: 60
  - {<<: *paper, schedule: bit_steps, batch_size: 512}
  # The largest model trains its head alone.
  - &largest {<<: *paper, backbone: resnetv2_152x4_bit.goog_in21k, trainable: head, batch_size: 4}
  - {<<: *largest, schedule: bit_steps, batch_size: 512, micro_batch: 0}
search:
  metric: accuracy

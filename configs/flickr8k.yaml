# Real photos, at sizes that two cores can train. docs/settings.md lists every key.
study: flickr8k

data:
  name: flickr8k
  # folder: /path/to/flickr8k  # A local copy, in place of the download.

features:
  detector:
    name: detr
    detector_pixels: 288
    precision: bfloat16  # Twice as fast. A processor without it uses float32.
  shards: {train: 6, val: 2, test: 2}

model:
  hidden: 384
  embedding: 256
  feature_dropout: 0.2
  min_count: 4

training:
  epochs: 7
  patience: 7
  learning_rate: 0.0025
  schedule: linear
  weight_decay: 0.1
  precision: bfloat16

attribution:
  images: 300

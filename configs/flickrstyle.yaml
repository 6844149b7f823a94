# Humorous, romantic and factual captions of real photos, at sizes that two cores can train.
# docs/settings.md lists every key.
study: flickrstyle
stages: [style]
threads: 1  # The five models train side by side.
batch_size: 128

data:
  name: flickrstyle
  # folder: /path/to/data  # Holds local copies of FlickrStyle10K and Flickr8k.

features:
  # from: results/flickr8k  # That study's regions, in place of extracting them again.
  detector:
    name: detr
    detector_pixels: 288
    precision: bfloat16  # Twice as fast. A processor without it uses float32.
  shards: {train: 2, val: 1, test: 1}

style:
  grid: {side: 3, precision: bfloat16}
  three_m:
    model: {hidden: 256, embedding: 256, attention: 128, dropout: 0.3}
    training: {epochs: 5, batch: 48, learning_rate: 0.003, schedule: linear, precision: bfloat16}
  two_mt:
    model: {layers: 2, objective: every}
    training: {epochs: 1, batch: 32, learning_rate: 0.0003, precision: bfloat16}
  error_trees: {planted: 150}

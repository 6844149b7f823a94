# The captioner of transformer.py, on the images of the built-in study. See docs/own-model.md.
study: transformer
threads: 1

data:
  name: scenes
  scenes: {val: 100, test: 100}

features:
  # from: results/scenes  # Reuse the regions of that study instead of training a detector.
  detector: {name: torchvision}
  shards: {train: 1, val: 1, test: 1}

model:
  class: transformer:Transformer
  folder: examples
  options: {size: 64, layers: 2}

training: {epochs: 6, learning_rate: 0.003, schedule: linear}
decoding: {max_words: 30}  # The limit counts subword tokens.

influence:
  components: [regions, words, hidden]
  seeds: 10

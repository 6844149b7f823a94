# The second paper's study of PERSONALITY-CAPTIONS: about 200,000 photos, in 215 styles. It needs a
# cluster with GPUs. 3M has the paper's sizes by default. docs/settings.md lists every key.
study: personality
stages: [style]  # It has no factual captions, which the other stages need.

data:
  name: personality
  # The photos belong to YFCC100M: https://multimediacommons.wordpress.com/yfcc100m-core-dataset/
  accept_yfcc_terms: false  # Set it to true if you accept its terms.
  # folder: /path/to/personality_captions  # A local copy, with yfcc_images/ in it or beside it.
  # limit: {train: 2000, val: 100, test: 100}  # For a trial run, which fetches only those photos.

features:
  detector: {name: detr}  # Its regions only serve to compose dense captions.
  shards: {train: 94, val: 3, test: 5}

style:
  # densecap: results.json  # DenseCap's output for these photos, which the paper used.
  grid:
    side: 7
    # encoder: timm/resnext101_32x32d.fb_wsl_ig1b_ft_in1k  # Nearest the paper. Non-commercial.
  three_m:
    training: {epochs: 30, batch: 128, learning_rate: 0.0005}
  two_mt:
    model: {weights: google-bert/bert-base-uncased, layers: 12, objective: masked}
    training: {epochs: 30, batch: 128, learning_rate: 0.00003, schedule: linear}

scores: {spice: true}

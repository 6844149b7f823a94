# The first paper's study of Flickr30k: 29,000 photos to train, 1,014 to validate and 1,000 to test.
# It needs a cluster, and `--sdm conda` for detectron2. The sizes of the model, the sweep and the
# ablations are the defaults. docs/settings.md lists every key.
study: flickr30k
stages: [influence, attribution]

data:
  name: flickr30k
  folder: flickr30k-images  # Your copy of the photos, which their authors give out on request.
  # captions: results_20130124.token  # Or Kaggle's results.csv, in place of Karpathy's captions.
  # limit: {train: 200, val: 20, test: 20}  # For a trial run.

features:
  detector: {name: detectron2}  # The Visual Genome model, with 36 regions.
  shards: {train: 29, val: 1, test: 4}

model:
  min_count: 3

attribution:
  masks: {target: decoded}

scores: {spice: true}

# The first paper's study of COCO 2017: 110,000 photos to train, 8,287 to validate and 5,000 to test.
# It needs a cluster, and `--sdm conda` for detectron2. The sizes of the model, the sweep and the
# ablations are the defaults. docs/settings.md lists every key.
study: coco2017
stages: [influence, attribution]

data:
  name: coco2017
  # folder: /path/to/coco  # Holds annotations/, train2017/ and val2017/, in place of the download.
  # limit: {train: 200, val: 20, test: 20}  # For a trial run.

features:
  detector: {name: detectron2}  # The Visual Genome model, with 36 regions.
  shards: {train: 110, val: 8, test: 10}

model:
  min_count: 4

attribution:
  masks: {target: decoded}

scores: {spice: true}

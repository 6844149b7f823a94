# The built-in study. Its pictures are synthetic, so it runs anywhere and has ground truth.
# This file is read only when no --configfile is given. docs/settings.md lists the defaults,
# which are the papers' values.

study: scenes  # Results go to <folders.results>/<study>/.
stages: [influence, attribution, style]  # What the target `all` runs.

folders:
  results: results
  downloads: downloads  # Data sets, pretrained models and Java.

# These three change no result beyond rounding, and re-run nothing.
device: auto  # auto, cpu or cuda
batch_size: 512  # Captions decoded at once.
threads: 1  # Of a training job. These models are too small to use more.

data:
  name: scenes
  scenes:
    seed: 0  # Decides every picture and caption.
    train: 2000  # Pictures in each split.
    val: 100
    test: 100

features:
  detector:
    name: torchvision  # A small Faster R-CNN, trained on the training pictures.
    regions: 16  # Per picture.
    steps: 1000  # Of eight pictures each.
    seed: 0
  shards: {train: 1, val: 1, test: 1}  # Files per split. Each is one job in every later stage.

model:
  name: ada_lstm
  hidden: 128  # H: the LSTMs, the regions and the context.
  embedding: 64  # E: words and the image vector.
  attention: 64
  dropout: 0.2  # Before the output layer.
  min_count: 4  # Rarer training words are unknown.

training:
  seed: 0
  epochs: 8  # At most. The one with the best validation CIDEr is kept.
  patience: 8  # Epochs without a better one, before it stops.
  batch: 16  # Images, each with all its captions.
  learning_rate: 0.003
  decay: 0.85  # The learning rate's factor after each epoch.
  precision: float32  # or bfloat16

decoding:
  beam: 3
  max_words: 20

influence:
  components: [VF, CT, WE, HT]  # Regions, context, word embedding and hidden state.
  seeds: 30  # Raise it, and only the new seeds run.
  scales: [absolute, relative]
  absolute:  # σ in the latent's own units.
    VF: [0.1875, 0.375, 0.75, 1.5]
    CT: [0.1875, 0.375, 0.75, 1.5]
    WE: [0.1875, 0.375, 0.75, 1.5]
    HT: [0.046875, 0.09375, 0.1875, 0.375]
  relative: [0.25, 0.5, 1, 2]  # σ in standard deviations of each dimension.

attribution:
  methods:  # Add one, and only it runs.
    - lrp
    - lime_1_2
    - lime_5
    - lime_5_obj
    - lime_8_obj
    - kernel_shap
    - occlusion
    - integrated_gradients
    - gradient_x_input
    - attention
    - random
  seed: 0  # Of sampled masks, and of `random`.
  masks:
    perturbation: zero  # or gaussian
    target: forced  # or decoded, which is several times slower

evaluation:
  seed: 0  # Of tie-breaking, ablation's noise and the re-initialised captioner.
  ablation:
    regions: [1, 3, 6, 9]  # The k of feature_ablation.
    objects: [1, 3, 5]  # The k of object_ablation.
    magnitudes: [normal, min, max]  # What replaces an ablated region.
  control_images: 100  # Explained again with a re-initialised captioner.

style:
  models: [3m, 3m_no_style, 3m_no_dense, 3m_no_image, 2mt]
  grid:
    encoder: null  # The detector's backbone, in place of a timm model.
    side: 3  # Cells per side.
  densecap: null  # With no DenseCap output, dense captions are composed from the regions.
  three_m:  # Its ablations too.
    model: {hidden: 64, embedding: 32, attention: 32, dropout: 0.1}
    training: {epochs: 2, batch: 32, learning_rate: 0.01, schedule: linear, period: 1}
  two_mt:
    # A random start, and every token of a caption learnt in one pass.
    model: {weights: null, layers: 2, hidden: 64, heads: 4, dropout: 0, objective: every}
    training: {epochs: 3, batch: 32, learning_rate: 0.003}
  error_trees:
    planted: 100  # The most planted faults per source and split.
    seed: 0

intervals:
  resamples: 1000  # Of the images, for each 95% interval.
  seed: 0

# All of xicpipe, with Java: conda env create -f envs/xicpipe.yaml
# detectron2 has no build for this Python. `--sdm conda` gives it its own environment.
name: xicpipe
channels:
  - conda-forge
dependencies:
  - python=3.14
  - openjdk=11
  - pip
  - pip:
      - -e ..[slurm]  # The rest comes from pyproject.toml. conda-forge has no Snakemake.

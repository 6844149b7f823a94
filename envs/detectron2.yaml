# The detectron2 back end. Its jobs run the same copy of xicpipe as all others, so none is listed.
channels:
  - conda-forge
dependencies:
  - python>=3.12
  - detectron2=0.6
  - pytorch>=2.11
  - filelock
  - h5py
  - numpy>=2
  - pandas
  - pyarrow
  - pydantic>=2
  - tqdm

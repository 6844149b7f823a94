# Java for the PTB tokeniser, METEOR and SPICE, where the PATH has none that will do.
# SPICE needs version 8 to 13.
channels:
  - conda-forge
dependencies:
  - openjdk=11

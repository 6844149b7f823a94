"""Region features: detectors, importers and the HDF5 shards that store their output."""

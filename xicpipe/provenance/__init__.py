"""Job records, content hashes, code fingerprints and the upgrade policy."""

"""Read caption files: load a format, find its records, map their fields and validate the rows."""

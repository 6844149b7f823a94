"""Read-only access to a finished study: the Python API, the audit and the comparison."""

"""One thin script per rule. `xicpipe.workflow.job` calls its `main`."""

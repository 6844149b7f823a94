"""The workflow tests' finished study, which the documented examples run against."""

from tests.workflow.tiny_study import finished_project as finished_project

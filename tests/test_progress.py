"""Progress is a bar in a terminal, and log lines elsewhere."""

import io
import logging
import sys

import pytest

from xicpipe import progress


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A clock that the test advances."""
    seconds = [0]
    monkeypatch.setattr("tqdm.std.time", lambda: seconds[0])
    return seconds


def test_log_lines_have_an_estimate_and_a_minimum_interval(clock, caplog, capsys):
    caplog.set_level(logging.INFO)
    for _ in progress.track_progress(iter(range(7)), "images"):
        clock[0] += 10
    assert caplog.messages[:2] == ["images: 2/7, 00:50 left", "images: 4/7, 00:30 left"]
    assert len(caplog.messages) == 3
    assert capsys.readouterr().err == ""


def test_terminal_shows_a_bar_with_an_estimate(clock, caplog, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    caplog.set_level(logging.INFO)
    for _ in progress.track_progress(range(4), "images"):
        clock[0] += 10
    assert "2/4 [00:20<00:20" in terminal.getvalue()
    assert caplog.messages == []

import pytest

from tests.data.server import run_server
from xicpipe.storage import download


@pytest.fixture
def server(monkeypatch):
    """Run a loopback HTTP server, and disable the backoff between retries."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "BACKOFF_FACTOR", 0)
    with run_server() as running_server:
        yield running_server

"""A loopback HTTP server with fault injection, and builders of small archives for it to serve."""

import hashlib
import io
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

from xicpipe.storage.download import RemoteFile

POLL_INTERVAL_SECONDS = 0.01


def build_zip(files):
    """Return the bytes of a zip archive. `files` maps each member's name to its content."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(files):
    """Return the bytes of a gzipped tar archive. `files` maps each member's name to its bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        pending_failures = self.server.failures.get(self.path)
        failure = pending_failures.pop(0) if pending_failures else None
        body = self.server.files.get(self.path)
        if body is None or isinstance(failure, int):
            self.send_error(failure or 404)
            return
        if failure == "corrupted":
            body = body[::-1]
        elif failure == "truncated":
            body = body[: len(body) * 9 // 10]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:10] if failure == "disconnected" else body)

    @override
    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Serves `files` by URL path, and records each requested path in `requests`.

    `failures[path]` lists the failure of each next request: an HTTP status, "corrupted" (reversed
    bytes), "truncated" (a shorter body) or "disconnected" (fewer bytes than `Content-Length`).
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.failures = {}
        self.requests = []

    def add_file(self, path, body):
        """Serve `body` at `path`, and return its URL and checksum."""
        self.files[path] = body
        return RemoteFile(self.url + path, f"sha256:{hashlib.sha256(body).hexdigest()}")


@contextmanager
def run_server():
    """Yield a `Server` that runs in a background thread."""
    with Server() as server:
        thread = threading.Thread(
            target=server.serve_forever, args=(POLL_INTERVAL_SECONDS,), daemon=True
        )
        thread.start()
        yield server
        server.shutdown()

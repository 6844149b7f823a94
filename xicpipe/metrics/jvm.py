"""Run a Java program as a subprocess, with timeouts and guaranteed cleanup."""

import contextlib
import queue
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import IO, Self

from xicpipe.errors import InputError

READ_TIMEOUT_SECONDS = 600.0  # For one line of output. METEOR's first line takes about 6 s.
EXIT_TIMEOUT_SECONDS = 5.0
MAX_EXIT_DESCRIPTION_LENGTH = 300
DEFAULT_REQUIREMENTS = "is a working Java, 8 or later, and that the job has 2 GB of free memory"
JVM_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions",  # Java 8 has no -Xlog.
    "-XX:+UseSerialGC",
    "-XX:ActiveProcessorCount=1",
    "-XX:TieredStopAtLevel=1",  # The optimizing compiler would occupy a second core.
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    # Keep the JVM's messages out of stdout, which carries the responses.
    "-XX:+DisplayVMOutputToStderr",
    "-Xlog:disable",
    # No score may depend on the user's locale, and METEOR's normalizer uses the default encoding.
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
)


def get_jar_path(relative_path: str) -> Path:
    """Return the path of a file that the pycocoevalcap package installs."""
    return Path(str(files("pycocoevalcap") / relative_path))


class JvmProcess:
    """A running JVM, which `close` or the end of a `with` block kills.

    Daemon threads write stdin and read stdout, and stderr goes to a temporary file, so a full pipe
    cannot cause a deadlock. Every failure raises `InputError`, whose message starts with
    `program_name` and ends with "Check that <java> <requirements>."
    """

    def __init__(
        self,
        program_name: str,
        java: Path,
        arguments: Sequence[str | Path],
        requirements: str = DEFAULT_REQUIREMENTS,
    ) -> None:
        self._program_name = program_name
        self._java = java
        self._requirements = requirements
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - Closed in close().
        try:
            self._process = subprocess.Popen(
                [java, *JVM_OPTIONS, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
            )
        except OSError as error:
            self._stderr.close()
            raise self.create_error(f"could not start ({error.strerror})") from error
        # In both queues, None marks the end of the stream.
        self._stdin_chunks: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._stdout_lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=self._write_stdin, args=[self._process.stdin], daemon=True).start()
        threading.Thread(target=self._read_stdout, args=[self._process.stdout], daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send_requests(self, lines: Sequence[str], close_stdin: bool = False) -> list[str]:
        """Write `lines` to stdin, and return one line of stdout for each.

        Set `close_stdin` for a program that buffers its output until the end of its input.
        """
        self._stdin_chunks.put("".join(f"{line}\n" for line in lines).encode(errors="replace"))
        if close_stdin:
            self._stdin_chunks.put(None)
        responses = [self._read_response() for _ in lines]
        if close_stdin and (extra_line := self._read_line()) is not None:
            raise self.create_error(f"printed more lines than it received ({extra_line[:60]!r})")
        return responses

    def wait_for_exit(self, timeout_seconds: float) -> None:
        """Close stdin, and wait for the program to exit with status 0."""
        self._stdin_chunks.put(None)
        try:
            exit_status = self._process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            raise self.create_error(f"did not finish in {timeout_seconds:g} s") from None
        if exit_status != 0:
            raise self.create_error(f"failed ({self._describe_exit()})")

    def close(self) -> None:
        """Kill the process, and release its pipes and its stderr file."""
        self._process.kill()
        self._process.wait()
        self._stdin_chunks.put(None)
        self._stderr.close()

    def create_error(self, failure: str) -> InputError:
        """Return the error for a `failure` such as "could not start"."""
        return InputError(
            f"{self._program_name} {failure}. Check that {self._java} {self._requirements}."
        )

    def _read_response(self) -> str:
        line = self._read_line()
        if line is None:
            raise self.create_error(f"exited early ({self._describe_exit()})")
        return line.decode(errors="replace").rstrip("\r\n")

    def _read_line(self) -> bytes | None:
        """Return the next line of stdout, or None at the end of the stream."""
        try:
            return self._stdout_lines.get(timeout=READ_TIMEOUT_SECONDS)
        except queue.Empty:
            raise self.create_error(f"sent no response for {READ_TIMEOUT_SECONDS:g} s") from None

    def _describe_exit(self) -> str:
        """Return the exit status and the last two messages on stderr, as one line."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=EXIT_TIMEOUT_SECONDS)
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").splitlines()
        # Indented lines are stack frames.
        messages = [line for line in lines if line and not line[0].isspace()]
        description = " ".join([f"exit status {self._process.returncode}", *messages[-2:]])
        return description[:MAX_EXIT_DESCRIPTION_LENGTH]

    def _write_stdin(self, pipe: IO[bytes]) -> None:
        # If the JVM has exited, `_read_response` reports it.
        with contextlib.suppress(BrokenPipeError), pipe:
            for chunk in iter(self._stdin_chunks.get, None):
                pipe.write(chunk)
                pipe.flush()

    def _read_stdout(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._stdout_lines.put(line)
        self._stdout_lines.put(None)

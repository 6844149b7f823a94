"""SPICE (Anderson et al., 2016), computed by its official jar.

The jar parses every occurrence of a sentence that is missing from its cache. A first run therefore
receives each new sentence once, to fill the cache, and a second run only matches scene graphs.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import batched, chain
from pathlib import Path
from typing import Self

from xicpipe.metrics.java import require_java
from xicpipe.metrics.jvm import JvmProcess, get_jar_path
from xicpipe.progress import track_progress

SPICE_JAR = "spice/spice-1.0.jar"
MAIN_CLASS = "edu.anu.spice.SpiceScorer"
CACHE_FILE_NAME = "data.mdb"  # LMDB's data file.
SENTENCES_PER_RUN = 10_000  # The jar's internal batch size.
# The timeout of one run is STARTUP_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_CAPTION * captions.
STARTUP_TIMEOUT_SECONDS = 600.0
TIMEOUT_SECONDS_PER_CAPTION = 1.0
REQUIREMENTS = (
    "is Java 8 to 13 for x86-64, that CoreNLP's jars are complete and of version 3.6.0, that the "
    "job has 8 GB of free memory, and that TMPDIR is on a local disk"
)


class SpiceScorer:
    """SPICE of PTB-tokenized sentences. `close` deletes its temporary files.

    `parse_cache_path` is a file from `save_parse_cache`. It is copied, and never modified.
    """

    def __init__(
        self,
        java: Path,
        corenlp_paths: Sequence[Path],
        thread_count: int = 1,
        parse_cache_path: Path | None = None,
    ) -> None:
        self._java = java
        self._corenlp_paths = corenlp_paths
        self._thread_count = thread_count
        self._parse_cache_path = parse_cache_path
        self._parsed_sentences: set[str] = set()
        # LMDB memory-maps its file, which is unsafe on NFS, so each scorer works on a local copy.
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="xicpipe-spice-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def score_captions(
        self, references: Sequence[Sequence[str]], captions: Sequence[str]
    ) -> list[float]:
        """Return the score of each caption against the references at the same index."""
        self.parse_sentences(chain(captions, *references))
        output_path = Path(self._temporary_directory.name, "out.json")
        output_path.unlink(missing_ok=True)
        jvm = self._run_jar(list(zip(captions, references, strict=True)), "-out", output_path)
        try:
            results = json.loads(output_path.read_bytes())
            scores = {result["image_id"]: result["scores"]["All"] for result in results}
            return [float(scores[index]["f"]) for index in range(len(captions))]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise jvm.create_error(f"returned invalid output ({error!r})") from error

    def parse_sentences(self, sentences: Iterable[str]) -> None:
        """Add the scene graph of each new sentence to the parse cache."""
        new_sentences = sorted(set(sentences) - self._parsed_sentences)
        batches = batched(new_sentences, SENTENCES_PER_RUN)
        for batch in track_progress(batches, "Parsing for SPICE"):
            self._run_jar([(sentence, []) for sentence in batch])
            self._parsed_sentences.update(batch)

    def save_parse_cache(self, path: Path) -> None:
        """Copy the parse cache to `path`, for use by other jobs."""
        shutil.copyfile(self._cache_directory / CACHE_FILE_NAME, path)

    def close(self) -> None:
        """Delete the temporary directory, including the parse cache."""
        self._temporary_directory.cleanup()

    @cached_property
    def _cache_directory(self) -> Path:
        directory = Path(self._temporary_directory.name, "cache")
        directory.mkdir()
        if self._parse_cache_path:
            shutil.copyfile(self._parse_cache_path, directory / CACHE_FILE_NAME)
        return directory

    def _run_jar(
        self, pairs: Sequence[tuple[str, Sequence[str]]], *options: str | Path
    ) -> JvmProcess:
        """Run the jar on (caption, references) `pairs`, and return the exited process."""
        items = [
            {"image_id": index, "test": caption, "refs": list(references)}
            for index, (caption, references) in enumerate(pairs)
        ]
        input_path = Path(self._temporary_directory.name, "in.json")
        input_path.write_text(json.dumps(items), encoding="ascii")
        # The jar's manifest adds its other libraries. More CoreNLP jars would change its pipeline.
        class_path = os.pathsep.join(map(str, [*self._corenlp_paths, get_jar_path(SPICE_JAR)]))
        jvm_options = [
            "-Xmx8g",
            f"-XX:ActiveProcessorCount={self._thread_count}",
            "-XX:TieredStopAtLevel=4",
            # The jar unpacks LMDB's native library into this directory.
            f"-Djava.io.tmpdir={self._temporary_directory.name}",
        ]
        arguments: list[str | Path] = [*jvm_options, "-cp", class_path, MAIN_CLASS, input_path]
        arguments += ["-cache", self._cache_directory, "-silent"]
        arguments += ["-threads", str(self._thread_count), *options]
        with JvmProcess("SPICE", self._java, arguments, REQUIREMENTS) as jvm:
            jvm.wait_for_exit(STARTUP_TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_CAPTION * len(pairs))
        return jvm


def create_spice_scorer(
    corenlp_paths: Sequence[Path] | None,
    downloads_directory: Path,
    thread_count: int,
    parse_cache_path: Path | None = None,
) -> SpiceScorer | None:
    """Return a SPICE scorer, or None without `corenlp_paths`, as in a study without SPICE."""
    if not corenlp_paths:
        return None
    java = require_java(downloads_directory, for_spice=True)
    return SpiceScorer(java, corenlp_paths, thread_count, parse_cache_path)

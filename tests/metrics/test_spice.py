"""SPICE's jar, cache and synonyms, with a stub parser that tags every word as a noun.

The tests that run the jar are slow, because they may have to install Java 11.
"""

import hashlib
import json
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest
from pycocoevalcap.spice import spice as official_spice

from tests.data.conftest import server  # noqa: F401
from tests.metrics.stubs import (
    assert_stubs_exited,
    build_corenlp_archive,
    format_pid_logging,
    write_java_stub,
)
from xicpipe.commands.score import print_scores
from xicpipe.errors import InputError
from xicpipe.influence.tables import build_influence_table
from xicpipe.metrics import corenlp, corpus
from xicpipe.metrics import spice as spice_module
from xicpipe.metrics.bootstrap import Bootstrap
from xicpipe.metrics.corenlp import JAR_NAMES, fetch_corenlp, require_corenlp_jars
from xicpipe.metrics.jvm import get_jar_path
from xicpipe.metrics.meteor import MeteorAligner
from xicpipe.metrics.scorer import Scorer
from xicpipe.metrics.spice import SpiceScorer
from xicpipe.style.scores import estimate_quality

REFERENCES = {"dog": ["Dog, sofa.", "dog grass"], "bus": ["bus café"], "twin": ["dog grass"]}
# (image ID, caption, F-score). An F-score is 2 * matches / (caption nouns + reference nouns).
CASES = [
    ("dog", "Dog, couch!", 4 / 5),
    ("bus", "café zebra tree", 2 / 5),
    ("dog", "", 0),
    ("dog", "dog couch", 4 / 5),
    ("twin", "dog couch", 2 / 4),
]


@pytest.fixture
def stub_meteor(monkeypatch):
    """Replace METEOR, whose JVM takes seconds to start."""

    def compute_statistics(aligner, references, captions):
        return np.ones((len(captions), len(corpus.METEOR_COLUMNS)))

    monkeypatch.setattr(MeteorAligner, "compute_statistics", compute_statistics)


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    """Return an empty directory in which `tempfile` creates its files."""
    directory = tmp_path / "tmp"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.mark.slow
@pytest.mark.usefixtures("stub_meteor")
def test_each_sentence_is_parsed_once_and_temporary_files_are_deleted(
    spice_java, corenlp_paths, read_parse_log, temporary_root, monkeypatch
):
    scored_captions = []
    score_captions = SpiceScorer.score_captions

    def record_captions(spice, references, captions):
        scored_captions.extend(captions)
        return score_captions(spice, references, captions)

    monkeypatch.setattr(SpiceScorer, "score_captions", record_captions)
    package_files = sorted(get_jar_path("spice").rglob("*"))
    image_ids, captions, expected_scores = zip(*CASES, strict=True)

    with Scorer(spice_java, spice=SpiceScorer(spice_java, corenlp_paths)) as scorer:
        table = scorer.statistics(scorer.prepare(REFERENCES), image_ids, captions)

    assert corpus.scores(table.to_numpy(), table.columns)["SPICE"] == pytest.approx(expected_scores)
    assert len(scored_captions) == len(CASES) - 1
    expected_sentences = ["", "bus café", "café zebra tree", "dog couch", "dog grass", "dog sofa"]
    assert read_parse_log() == expected_sentences
    assert not list(temporary_root.iterdir())
    assert sorted(get_jar_path("spice").rglob("*")) == package_files


@pytest.mark.slow
def test_saved_parse_cache_is_reused_and_not_modified(
    spice_java, corenlp_paths, read_parse_log, tmp_path
):
    cache_path = tmp_path / "references.mdb"
    with SpiceScorer(spice_java, corenlp_paths) as spice:
        spice.parse_sentences(["dog sofa", "dog grass", "dog sofa"])
        spice.save_parse_cache(cache_path)
    original_cache = cache_path.read_bytes()
    long_caption = "zebra " * 100 + "dog"  # Over LMDB's key limit of 511 bytes, so never cached.

    with SpiceScorer(spice_java, corenlp_paths, parse_cache_path=cache_path) as spice:
        scores = spice.score_captions([["dog sofa", "dog grass"]] * 2, ["dog", long_caption])

    assert scores == pytest.approx([0.5, 0.4])
    short_sentences = [text for text in read_parse_log() if text != long_caption]
    assert short_sentences == ["dog", "dog grass", "dog sofa"]
    assert cache_path.read_bytes() == original_cache


@pytest.mark.slow
@pytest.mark.usefixtures("read_parse_log")
def test_scores_match_pycocoevalcap(spice_java, corenlp_paths, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    words = np.array("dog hound sofa couch man men car auto bus red café 1/2".split())  # noqa: SIM905
    captions, *reference_columns = (
        [" ".join(rng.choice(words, rng.integers(1, 6))) for _ in range(40)] for _ in range(4)
    )
    references = [list(group) for group in zip(*reference_columns, strict=True)]
    # pycocoevalcap reads its jars from, and writes its cache to, the directory of its module.
    package_directory = shutil.copytree(get_jar_path("spice"), tmp_path / "spice")
    for jar_path in corenlp_paths:
        shutil.copy(jar_path, package_directory / "lib")
    monkeypatch.setattr(official_spice, "__file__", str(package_directory / "spice.py"))
    monkeypatch.setattr(official_spice, "get_stanford_models", lambda: None)
    monkeypatch.setenv("PATH", str(spice_java.parent))
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
    _, results = official_spice.Spice().compute_score(
        dict(enumerate(references)), {index: [caption] for index, caption in enumerate(captions)}
    )
    expected_scores = [result["All"]["f"] for result in results]

    with SpiceScorer(spice_java, corenlp_paths) as spice:
        assert spice.score_captions(references, captions) == expected_scores
    assert len(set(expected_scores)) > 5


@pytest.mark.slow
@pytest.mark.usefixtures("read_parse_log", "stub_meteor")
def test_score_command_finds_java_and_the_corenlp_jars(
    spice_java, corenlp_paths, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(spice_java.parent))
    references_path = tmp_path / "references.json"
    captions_path = tmp_path / "captions.json"
    references_path.write_text(json.dumps(REFERENCES))
    captions_path.write_text(json.dumps({image: caption for image, caption, _ in CASES[:2]}))
    message = f"downloads/corenlp lacks {JAR_NAMES[0]} and {JAR_NAMES[1]}"
    with pytest.raises(InputError, match=message):
        print_scores(references_path, captions_path, as_json=True, use_spice=True)

    shutil.copytree(corenlp_paths[0].parent, "downloads/corenlp")
    print_scores(references_path, captions_path, as_json=True, use_spice=True)

    scores = json.loads(capsys.readouterr().out)
    assert list(scores) == [*corpus.METRICS, "SPICE"]
    assert scores["SPICE"] == pytest.approx(3 / 5)


@pytest.mark.slow
def test_missing_parser_classes_are_reported(spice_java, tmp_path):
    spice = SpiceScorer(spice_java, [tmp_path / name for name in JAR_NAMES])
    with spice, pytest.raises(InputError, match=r"^SPICE failed.*edu.stanford.*version 3\.6\.0"):
        spice.score_captions([["dog"]], ["dog"])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("exec sleep 60", "did not finish in 1 s"),
        ("echo 'Out of memory' >&2; exit 3", "exit status 3 Out of memory"),
        ("exit 0", "invalid output"),
        ("""echo '[]' > "$out" """, "invalid output"),
        (
            """echo '[{"image_id": 0, "scores": {"All": {"f": null}}}]' > "$out" """,
            "invalid output",
        ),
    ],
    ids=["timeout", "nonzero exit status", "no file", "no rows", "no score"],
)
def test_failing_jar_is_reported_and_killed(tmp_path, temporary_root, monkeypatch, script, message):
    monkeypatch.setattr(spice_module, "STARTUP_TIMEOUT_SECONDS", 0)
    # A parsing run succeeds immediately. A scoring run sets $out to its last argument.
    preamble = 'case "$*" in *" -out "*) for out; do :; done;; *) exit;; esac'
    java = write_java_stub(tmp_path, "\n".join([preamble, format_pid_logging(tmp_path), script]))
    with SpiceScorer(java, []) as spice, pytest.raises(InputError, match=f"^SPICE .*{message}"):
        spice.score_captions([["dog"]], ["dog"])
    assert_stubs_exited(tmp_path)
    assert not list(temporary_root.iterdir())


def test_tables_estimate_spice_and_omit_metrics_without_statistics():
    bootstrap = Bootstrap(2000, 0)
    rows = pd.DataFrame(1.0, range(400), ["count", *corpus.NGRAM_COLUMNS]).assign(
        image_id=np.arange(400) // 2,
        seed=np.arange(400) % 2,
        spice=np.random.default_rng(0).random(400),
        caption="a",
        component="VF",
        scale="absolute",
        sigma=1.0,
        reference="human",
    )
    image_means = rows.groupby("image_id").spice.mean()
    expected = image_means.mean() + 1.96 * image_means.sem() * np.array([0, -1, 1])

    influence = build_influence_table(rows, bootstrap).set_index("metric")
    style_quality = estimate_quality(rows, bootstrap)

    influence_estimate = list(influence.loc["SPICE", ["value", "ci_low", "ci_high"]])
    assert influence_estimate == pytest.approx(expected, abs=0.003)
    assert list(style_quality["SPICE"]) == pytest.approx(expected, abs=0.003)
    assert not {"METEOR", "MS-F1"} & {*influence.index, *style_quality}
    assert "SPICE" not in estimate_quality(rows.drop(columns="spice"), bootstrap)


def test_download_verifies_the_archive_and_keeps_only_the_two_jars(
    server,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    archive = build_corenlp_archive({name: name.encode() for name in JAR_NAMES})
    cache_directory = tmp_path / "archives"
    jar_paths = [tmp_path / name for name in JAR_NAMES]
    with pytest.raises(InputError, match=r"(?s)404.*`scores\.corenlp`"):
        fetch_corenlp(cache_directory, jar_paths, server.url)

    server.add_file(f"/{corenlp.RELEASE}.zip", archive)
    with pytest.raises(InputError, match="SHA1 checksum"):
        fetch_corenlp(cache_directory, jar_paths, server.url)
    assert list(tmp_path.iterdir()) == [cache_directory]

    checksum = f"sha1:{hashlib.sha1(archive).hexdigest()}"
    monkeypatch.setattr(corenlp, "ARCHIVE", corenlp.ARCHIVE._replace(checksum=checksum))
    fetch_corenlp(cache_directory, jar_paths, server.url)
    assert [path.read_text() for path in require_corenlp_jars(tmp_path)] == list(JAR_NAMES)
    assert set(tmp_path.iterdir()) == {cache_directory, *jar_paths}

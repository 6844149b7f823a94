"""Failures of the Java subprocesses, simulated by shell scripts."""

import pytest

from tests.metrics.stubs import (
    assert_stubs_exited,
    format_pid_logging,
    read_logged_pids,
    write_java_stub,
)
from xicpipe.errors import InputError
from xicpipe.metrics import jvm
from xicpipe.metrics.scorer import PreparedReferences, Scorer
from xicpipe.metrics.tokenization import tokenize_captions

REFERENCES = PreparedReferences({"dog": ["a dog"]})
METEOR_RESPONSE = "2 2 1 1 1 1 1 1 0 0 0 0 0 0 0 0 0 0 0 0 1 2 2"
WORKING_METEOR = f"while read line; do echo {METEOR_RESPONSE}; done"


def write_meteor_stub(directory, meteor_script):
    """Write a `java` that only lowercases when run as PTB, and otherwise runs `meteor_script`."""
    tokenizer_script = 'case "$*" in *PTBTokenizer*) tr A-Z a-z | sed \'s/"/``/\'; exit;; esac'
    script = "\n".join([tokenizer_script, format_pid_logging(directory), meteor_script])
    return write_java_stub(directory, script)


def test_meteor_starts_once_on_first_use_and_is_killed_by_an_exception(tmp_path):
    def run_interrupted_job():
        with Scorer(write_meteor_stub(tmp_path, WORKING_METEOR)) as scorer:
            references = scorer.prepare({"dog": ["a dog"]})
            assert read_logged_pids(tmp_path) == []
            scorer.statistics(references, ["dog"], ["a dog"])
            scorer.statistics(references, ["dog"], ["a cat"])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_interrupted_job()
    assert len(read_logged_pids(tmp_path)) == 1
    assert_stubs_exited(tmp_path)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'Heap allocation failed' >&2; exit 1", "exit status 1 Heap allocation failed"),
        (f"read line; echo {METEOR_RESPONSE}; kill -9 $$", "exit status -9"),
        ("exec sleep 60", "no response for 2 s"),
        (WORKING_METEOR.replace("2 2 1", "2,0 2,0 1,0"), "invalid output"),
        (f"echo; {WORKING_METEOR}", "invalid output"),
    ],
    ids=["startup failure", "killed", "timeout", "decimal commas", "extra line"],
)
def test_failing_meteor_is_reported_and_killed(tmp_path, monkeypatch, script, message):
    monkeypatch.setattr(jvm, "READ_TIMEOUT_SECONDS", 2)
    captions = [f"dog {index}" for index in range(5000)]  # More than a pipe's buffer.
    with Scorer(write_meteor_stub(tmp_path, script)) as scorer:
        with pytest.raises(InputError, match=f"^METEOR .*{message}") as exception_info:
            scorer.statistics(REFERENCES, ["dog"] * len(captions), captions)
        assert_stubs_exited(tmp_path)
    assert "\n" not in str(exception_info.value)


def test_large_stderr_output_does_not_block(tmp_path):
    java = write_meteor_stub(tmp_path, f"head -c 2000000 /dev/zero >&2; {WORKING_METEOR}")
    with Scorer(java) as scorer:
        assert scorer.statistics(REFERENCES, ["dog"], ["a dog"])["meteor_aligned"].item() == 2


@pytest.mark.parametrize(
    ("script", "message"),
    [("sed 1d", "exited early"), ("echo; cat", "more lines"), ("sort", "do not match")],
)
def test_misaligned_tokenizer_output_is_detected(tmp_path, script, message):
    with pytest.raises(InputError, match=f"^The PTB tokenizer .*{message}"):
        tokenize_captions(write_java_stub(tmp_path, script), ["a dog", "a cat"])


def test_error_names_a_missing_java(tmp_path):
    with pytest.raises(InputError, match=f"could not start.*{tmp_path / 'java'}"):
        tokenize_captions(tmp_path / "java", ["a dog"])


@pytest.mark.slow
def test_scores_do_not_depend_on_the_locale_or_encoding(java, scorer, monkeypatch):
    def compute_statistics(scorer):
        references = scorer.prepare({"bar": ["ICE in a CAFÉ.", "Собака runs in a t-shirt"]})
        return scorer.statistics(references, ["bar"] * 2, ["iced café", "собака is running"])

    expected = compute_statistics(scorer)
    options = "-Duser.language=tr -Duser.country=TR -Dfile.encoding=ISO-8859-9"
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", options)
    with Scorer(java) as turkish_scorer:
        assert compute_statistics(turkish_scorer).equals(expected)

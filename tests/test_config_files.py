"""Config files that a YAML loader would misread, limits on settings, and key suggestions."""

import json
from pathlib import Path

import pytest
import yaml

from xicpipe.commands.run import build_snakemake_command
from xicpipe.diagnosis.tree import load_error_tree
from xicpipe.errors import InputError
from xicpipe.settings import StudyConfig, load_settings
from xicpipe.storage.yaml_files import read_config_file

MINIMAL_CONFIG = {"study": "a", "data": {"name": "scenes"}}


def build_alias_bomb(template):
    lines = ["k0: &k0 [x]"]
    lines += [f"k{i}: &k{i} {template.format(f'*k{i - 1}')}" for i in range(1, 40)]
    return "\n".join(lines)


def nest_value(key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def read_with_run_command(path):
    build_snakemake_command(["--configfile", str(path)])


@pytest.mark.parametrize("read_file", [read_config_file, load_error_tree, read_with_run_command])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {epochs: 7}\na: 1\ntraining: {batch: 8}", "line 3: the key `training`.*line 1"),
        ("a:\n  b:\n    c: 1\n    'c': 2", "line 4: the key `c` is repeated from line 3"),
        ("a:\n- {b: 1, b: 1}", "line 2: the key `b`"),
        ("a: " + "[" * 5000 + "]" * 5000, "line 1: nested deeper than the limit of 50"),
        (build_alias_bomb("[{0}, {0}]"), "limit of 1,000,000 values"),
        (build_alias_bomb("{{a: {0}, b: {0}}}"), "limit of 1,000,000 values"),
        (build_alias_bomb("[[{0}]]"), "limit of 50 levels"),
        ("a: &a [*a]", "line 1: .* contains itself"),
        ("a: 1\n---\na: 2", "line 2: a second YAML document"),
        ("a: [1", "line 1: not valid YAML"),
    ],
    ids=range(10),
)
def test_invalid_yaml_is_rejected_with_its_line(tmp_path, read_file, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_file(tmp_path / "a.yaml")


def test_repeated_json_key_is_rejected(tmp_path):
    (tmp_path / "a.json").write_text('{\n\t"a": 1,\n\t"a": 2\n}')
    with pytest.raises(InputError, match="line 3: the key `a`"):
        read_config_file(tmp_path / "a.json")


@pytest.mark.parametrize(
    "text",
    [
        "a: &x {b: 1, c: 2}\nd: {<<: *x, b: 3}",
        "a: {b: b, c: b}\nb: [b, b, {b: 1}, {b: 2}]",
        "\ufeff---\r\na: 1\r\n",
    ],
)
def test_valid_yaml_is_read_as_pyyaml_reads_it(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text, encoding="utf-8", newline="")
    assert read_config_file(tmp_path / "a.yaml") == yaml.safe_load(text)


def test_home_directory_is_expanded_in_every_kind_of_path(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a")
    settings = load_settings(
        {
            "study": "a",
            "stages": [],
            "folders": {"results": "~/r"},
            "data": {"name": "own", "captions": "~/c.csv", "folder": "~"},
            "features": {"detector": {"name": "imported", "layout": "npz", "files": ["~/f"]}},
            "model": {"class": "a:B", "files": {"x": "~/x"}},
            "style": {"grid": {"encoder": "~/e"}},
        }
    )
    assert settings.folders.results == Path("/home/a/r")
    assert settings.style.grid.encoder == "/home/a/e"
    assert "~" not in settings.model_dump_json()
    with pytest.raises(InputError, match="~no-such-user is not a home directory"):
        load_settings(MINIMAL_CONFIG | {"folders": {"results": "~no-such-user/r"}})


def test_every_size_has_an_upper_limit():
    schema = StudyConfig.model_json_schema()
    unbounded_keys = {
        key
        for section in [schema, *schema["$defs"].values()]
        for key, field in section.get("properties", {}).items()
        if '"integer"' in json.dumps(field) and "aximum" not in json.dumps(field)
    }
    assert unbounded_keys == set()


@pytest.mark.parametrize("key", ["model.hidden", "attribution.lime.samples"])
def test_size_above_its_limit_is_rejected(key):
    with pytest.raises(InputError, match=f"`{key}`: Input should be less than or equal to"):
        load_settings(MINIMAL_CONFIG | nest_value(key, 10**9))


@pytest.mark.parametrize(
    ("key", "suggestion"),
    [
        ("training.lr", "Did you mean `training.learning_rate`"),
        ("training.batch_size", "Did you mean `training.batch`"),
        ("training.num_epochs", "Did you mean `training.epochs`"),
        ("training.epoch", "Did you mean `training.epochs`"),
        ("decoding.beam_size", "Did you mean `decoding.beam`"),
        ("model.hidden_size", "Did you mean `model.hidden`"),
        ("tokenizer", "Did you mean `tokeniser`"),
        ("epochs", "another section, as `training.epochs`"),
        ("attribution.own.mine.option", "Did you mean `attribution.own.mine.options`"),
        ("decoding.zzz", "The keys here are beam, max_words, rank"),
    ],
)
def test_unknown_key_gets_a_suggestion_from_its_section(key, suggestion):
    with pytest.raises(InputError, match=f"`{key}` is not a setting.*{suggestion}"):
        load_settings(MINIMAL_CONFIG | nest_value(key, 1))

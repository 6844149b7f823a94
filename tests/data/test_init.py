"""`xicpipe init` and the config that it writes."""

import csv
import shlex
from pathlib import Path

import pytest
import yaml

from tests.data.releases import create_jpeg
from xicpipe.commands.config_template import choose_tokenizer, render_config
from xicpipe.commands.init import run_init
from xicpipe.data.dataset import Example
from xicpipe.errors import InputError
from xicpipe.settings import load_settings

IMAGE_COUNT = 12


def write_dataset(
    captions_path=Path("a.csv"),
    image_directory=Path("images"),
    styles=("",),
    caption="A dog and a cat.",
):
    image_directory.mkdir(parents=True)
    for number in range(IMAGE_COUNT):
        (image_directory / f"{number}.jpg").write_bytes(create_jpeg(number))
    rows = [[f"{number}.jpg", caption, style] for number in range(IMAGE_COUNT) for style in styles]
    with captions_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["image", "caption", "style"], *rows])
    return captions_path, image_directory


def load_config(path="config.yaml"):
    return load_settings(yaml.safe_load(Path(path).read_text(encoding="utf-8")))


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name", ["a b", 'it\'s "x" \\n', "$(x) `y` #z", "{a}: [b]", "写真 🐕", "007", "null", "a\nb"]
)
def test_paths_round_trip_through_yaml_and_shell(name, capsys):
    captions_path, image_directory = write_dataset(Path(f"{name}.csv"), Path(name))
    run_init(captions_path, image_directory, Path(f"{name}.yaml"))
    data_config = load_config(f"{name}.yaml").data
    assert data_config.captions == captions_path
    assert data_config.folder == image_directory
    command = shlex.split(capsys.readouterr().out.partition("Next, in this directory: ")[2])
    assert command == ["xicpipe", "run", f"--configfile={name}.yaml"]


def test_existing_config_is_not_overwritten(capsys):
    paths = write_dataset()
    run_init(*paths)
    output = capsys.readouterr().out
    assert output.endswith(": xicpipe run\n")
    assert "Every table will be computed from 2 test images" in output
    Path("config.yaml").write_text("edited")
    with pytest.raises(InputError, match="already exists"):
        run_init(*paths)
    assert Path("config.yaml").read_text() == "edited"


def test_invalid_input_writes_no_config():
    captions_path, image_directory = write_dataset()
    with pytest.raises(InputError, match="Did you mean `images`"):
        run_init(captions_path, Path("image"))
    with pytest.raises(InputError, match=r"Did you mean `a\.csv`"):
        run_init(Path("a.cvs"), image_directory)
    (image_directory / "3.jpg").write_text("?")
    with pytest.raises(InputError, match=r"3\.jpg cannot be read"):
        run_init(captions_path, image_directory)
    assert not Path("config.yaml").exists()


@pytest.mark.parametrize(
    ("styles", "stages"),
    [
        ([""], ("influence", "attribution")),
        (["neutral"], ("influence", "attribution")),
        (["", "funny"], ("influence", "attribution", "style")),
        (["sad", "funny"], ("style",)),
    ],
)
def test_styles_determine_stages(styles, stages):
    run_init(*write_dataset(styles=styles))
    assert load_config().stages == stages


def test_chinese_uses_character_tokenizer_and_no_english_bert():
    run_init(*write_dataset(styles=["", "幽默"], caption="一只狗在草地上跑" * 3 + "。"))
    settings = load_config()
    assert settings.tokeniser == "characters"
    assert settings.decoding.max_words == 24
    assert settings.style.two_mt.model.weights is None


@pytest.mark.parametrize(
    ("caption", "tokenizer_name"),
    [
        ("dog running", "ptb"),
        ("黑色的狗", "characters"),
        ("A dog in the café", "ptb"),
        ("Un chien court près de l'eau", "whitespace"),
        ("Собака бежит по траве", "whitespace"),
        ("一只 狗 在 草地 上 跑", "whitespace"),
        ("犬が芝生の上を走っている", "characters"),
    ],
)
def test_tokenizer_matches_language(caption, tokenizer_name):
    assert choose_tokenizer([caption] * 3) == tokenizer_name


@pytest.mark.parametrize(
    ("image_count", "hidden_dim", "min_word_count", "shard_count", "thread_count"),
    [(100, 128, 1, 1, 1), (20_000, 512, 4, 16, 8)],
)
def test_model_and_shards_scale_with_dataset(
    image_count, hidden_dim, min_word_count, shard_count, thread_count
):
    splits = ["train"] * 8 + ["val", "test"]
    examples = [
        Example(str(number), "", splits[number % 10], "a dog") for number in range(image_count)
    ]
    config_text = render_config(examples, Path("a"), Path("b"), Path("config.yaml"))
    settings = load_settings(yaml.safe_load(config_text))
    assert settings.model.hidden == hidden_dim
    assert settings.model.min_count == min_word_count
    assert settings.features.shards.train == shard_count
    assert settings.threads == thread_count

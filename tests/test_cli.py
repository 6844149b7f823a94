"""The `check` and `score` commands, and the error handling of the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import xicpipe
from tests.programs import require_program
from xicpipe.commands import score
from xicpipe.errors import InputError

REPOSITORY_ROOT = Path(__file__).parents[1]
MAIN_CODE = "from xicpipe.cli import main; main()"
REFERENCES = {
    1: ["a dog runs on the green grass", "a brown dog is running"],
    2: ["a cat sits on the red mat", "the cat is on a mat"],
    3: ["two birds sit on a wire", "birds on a long wire"],
    4: ["a dog and a cat on the green grass"],
}
CAPTIONS = {2: "a cat sits on the grass", 1: "a dog runs on the green mat", 3: ""}


@pytest.fixture
def run_cli(tmp_path):
    def run_in_subprocess(*arguments, code=MAIN_CODE, **environment):
        return subprocess.run(
            [sys.executable, "-c", code, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)} | environment,
            capture_output=True,
            encoding="utf-8",
        )

    return run_in_subprocess


@pytest.fixture
def references_path(tmp_path):
    """A COCO annotation file, in which the file names differ from the image ids."""
    document = {
        "images": [{"id": image_id, "file_name": f"{5 - image_id}.jpg"} for image_id in REFERENCES],
        "annotations": [
            {"image_id": image_id, "caption": caption}
            for image_id, captions in REFERENCES.items()
            for caption in captions
        ],
    }
    path = tmp_path / "references.json"
    path.write_text(json.dumps(document))
    return path


@pytest.fixture
def results_path(tmp_path):
    """A COCO results file."""
    results = [
        {"image_id": image_id, "caption": caption.capitalize()}
        for image_id, caption in CAPTIONS.items()
    ]
    path = tmp_path / "results.json"
    path.write_text(json.dumps(results))
    return path


def get_error_message(process):
    """Assert that the command failed with an `InputError`, and return its stderr."""
    assert process.returncode == 1
    assert process.stdout == ""
    assert process.stderr.startswith("Error: ")
    return process.stderr


def test_version_option(run_cli):
    assert run_cli("--version").stdout == f"xicpipe {xicpipe.__version__}\n"


def test_check_prints_summary(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "image,caption,split,style\na,[red]A dog,train,Calm\na,[red]A dog,train,Calm\nb,Cat,,\n"
    )
    Image.new("L", (4, 4)).save(tmp_path / "a.JPG")
    Image.new("P", (4, 4)).save(tmp_path / "b.png")
    assert run_cli("check", "a.csv", "--images", ".").stdout.splitlines() == [
        "3 captions of 2 images",
        "Captions per image: 1 to 2, mean 1.5",
        "Words per caption: 1 to 2, mean 1.7",
        "Splits: train (1 image), no split (1 image)",
        "Styles: Calm (2); no style (1)",
        "Duplicates: 1 caption repeated for the same image (not removed)",
        "First row: a: [red]A dog",
        "Fields used: caption, image, split, style",
        "Fields ignored: none",
        "Images: all found in ., and all readable",
        "Identical images: 1 group, such as a = b",
    ]


def test_printed_rows_escape_control_characters_losslessly(run_cli, tmp_path):
    caption = "[/b] caf\xe9 \x07\x9b31m\u202e"
    (tmp_path / "a.json").write_text(json.dumps([{"image_id": "007", "caption": caption}]))
    line = run_cli("check", "a.json", "--print").stdout.removesuffix("\n")
    assert json.loads(line) == {"image": "007", "caption": caption, "split": None, "style": None}
    assert line.isprintable()


def test_error_message_escapes_terminal_codes(run_cli):
    message = get_error_message(run_cli("check", "[/b]\x1b[2J"))
    assert message.startswith("Error: [/b]\\u001b[2J: No such")


def test_check_reports_row_and_image_errors_together(run_cli, tmp_path):
    (tmp_path / "a.csv").write_text("image,caption,split\na,x,train\na,y,test\nb,z,val\nc,,val\n")
    (tmp_path / "a.jpg").write_bytes(b"not an image")
    lines = get_error_message(run_cli("check", "a.csv", "--images", ".")).splitlines()
    fragments = ["4 errors", "both train and test", "is empty", "b: not in", "cannot be read"]
    for fragment, line in zip(fragments, lines, strict=True):
        assert fragment in line


def test_check_imports_no_heavy_library(run_cli, references_path):
    code = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {MAIN_CODE}"
    module_names = set(run_cli("check", references_path, code=code).stdout.split())
    assert "xicpipe.commands.check" in module_names
    assert not module_names & {"numpy", "openpyxl", "pandas", "torch"}


@pytest.mark.slow
def test_scores_of_a_subset_match_pycocoevalcap(run_cli, references_path, results_path, tmp_path):
    installed_java = tmp_path / "downloads/java/bin/java"
    installed_java.parent.mkdir(parents=True)
    installed_java.symlink_to(require_program("java"))
    process = run_cli("score", references_path, results_path, "--json", PATH="")
    assert "Scored 3 of the references' 4 images." in process.stderr
    assert "1 empty caption" in process.stderr

    references = {image_id: REFERENCES[image_id] for image_id in CAPTIONS}
    candidates = {image_id: [caption] for image_id, caption in CAPTIONS.items()}
    bleu_scores, _ = Bleu().compute_score(references, candidates)
    expected = {f"BLEU-{order}": value for order, value in enumerate(bleu_scores, 1)}
    expected["ROUGE-L"], _ = Rouge().compute_score(references, candidates)
    expected["CIDEr"], _ = Cider().compute_score(references, candidates)
    scores = json.loads(process.stdout)
    assert 0 < scores.pop("METEOR") < 1
    assert 0 < scores.pop("MS-F1") < 1
    assert scores == pytest.approx(expected, abs=1e-9)


def test_score_text_output(references_path, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(score, "_compute_scores", lambda *_: {"BLEU-1": 0.57939, "CIDEr": 0.0})
    (tmp_path / "one.json").write_text('{"4.jpg": "a dog"}')
    score.print_scores(references_path, tmp_path / "one.json", as_json=False)
    output = capsys.readouterr().out
    assert "CIDEr is always 0 for one image" in output
    assert output.endswith("\nBLEU-1   0.5794\nCIDEr    0.0000\n")


@pytest.fixture
def score_texts(tmp_path, monkeypatch):
    """Return a function that returns the (caption, references) that `score` gives the scorer."""

    def collect_pairs(references_text, results_text, **options):
        pairs = []

        def record_pairs(references, captions, *_):
            pairs.extend((caption, references[key]) for key, caption in captions.items())
            return {}

        monkeypatch.setattr(score, "_compute_scores", record_pairs)
        (tmp_path / "a.csv").write_text(references_text)
        (tmp_path / "b.csv").write_text(results_text)
        score.print_scores(tmp_path / "a.csv", tmp_path / "b.csv", False, **options)
        return pairs

    return collect_pairs


def test_score_matches_styles(score_texts):
    references = "image,caption,style\na,a dog,\na,a hero,Funny\nb,a cat,sad"
    pairs = score_texts(references, "image,caption,style\na,x,funny\na,y,factual")
    assert pairs == [("x", ["a hero"]), ("y", ["a dog"])]
    assert score_texts(references, "image,caption\na,x") == [("x", ["a dog", "a hero"])]
    with pytest.raises(InputError, match="image b: no references in the style 'funny'"):
        score_texts(references, "image,caption,style\nb,x,funny")


def test_score_removes_and_reports_markers(score_texts, capsys):
    references = "image,caption\na,startseq a dog endseq"
    pairs = score_texts(references, "image,caption\na,<start> the <unk> end<end> <pad> <pad>")
    assert pairs == [("the <unk> end", ["a dog"])]
    assert "Removed markers: <start> (1), <end> (1), <pad> (2)" in capsys.readouterr().out


def test_score_excludes_images_with_only_dropped_references(score_texts, capsys):
    references = "image,caption,is_precanned\na,a dog,0\na,too dark,1\nb,too dark,1"
    assert score_texts(references, "image,caption\na,x\nb,y") == [("x", ["a dog"])]
    assert "Excluded 1 caption" in capsys.readouterr().out


def test_score_rejects_references_copied_beside_unknown_column(score_texts):
    text = "image,caption,blip2\na,a dog,a cat"
    with pytest.raises(InputError, match=r"may be in 'blip2'\. Select one with --caption-column"):
        score_texts(text, text)
    assert score_texts(text, text, caption_column="blip2") == [("a cat", ["a dog"])]


def test_score_column_options_apply_to_the_file_that_has_them(score_texts):
    text = "key,one,two\na,a dog,a cat"
    pairs = score_texts(text, "image,caption\na,x", image_column="key", caption_column="two")
    assert pairs == [("x", ["a cat"])]
    options = {"image_column": "key", "caption_column": "two", "reference_column": "one"}
    assert score_texts(text, text, **options) == [("a cat", ["a dog"])]
    with pytest.raises(InputError, match="no column 'three'"):
        score_texts("image,caption\na,x", "image,caption\na,y", caption_column="three")


def test_init_writes_selected_columns(run_cli, tmp_path):
    lines = [f"{index},the dog,the cat" for index in range(6)]
    (tmp_path / "a.csv").write_text("\n".join(["key,one,two", *lines]))
    for index in range(6):
        Image.new("L", (4, 4 + index), 40 * index).save(tmp_path / f"{index}.png")
    run_cli("init", "a.csv", "--images=.", "--image-column=key", "--caption-column=two")
    config_text = (tmp_path / "config.yaml").read_text()
    assert '  image_column: "key"\n  caption_column: "two"\n' in config_text


def test_score_rejects_swapped_files(run_cli, references_path, results_path):
    process = run_cli("score", results_path, references_path)
    assert "the caption is empty" in get_error_message(process)
    process = run_cli("score", references_path, references_path)
    assert "more than one caption" in get_error_message(process)


def test_score_rejects_caption_without_references(run_cli, references_path, tmp_path):
    (tmp_path / "other.csv").write_text("image,caption\n1.jpg,a dog\n9.jpg,a cat\n")
    process = run_cli("score", references_path, "other.csv")
    assert "image 9.jpg: no references" in get_error_message(process)


def test_score_without_java_suggests_installing_it(run_cli, references_path, results_path):
    process = run_cli("score", references_path, results_path, PATH="")
    assert "Install Java" in get_error_message(process)

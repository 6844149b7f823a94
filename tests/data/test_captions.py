"""Reading caption files in every supported format, and rejecting invalid ones."""

import csv
import datetime
import io
import json
import random
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from xicpipe.data.captions import loaders
from xicpipe.data.captions.dataset_hooks import DATASET_HOOKS
from xicpipe.data.captions.fields import Selection
from xicpipe.data.captions.reader import load_caption_file, read_captions
from xicpipe.data.captions.rows import CaptionRow
from xicpipe.errors import InputError

SHARED_DATA = Path(__file__).parents[3] / "shared" / "data"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DATA.is_dir(), reason="needs the samples in ../shared/data"
)

PAIRS = [("007", "NA"), ("007", 'A dog, and a "stop" sign'), ("b.jpg", "null")]
CSV = 'image,caption\n007,NA\n007,"A dog, and a ""stop"" sign"\nb.jpg,null\n'
TSV = 'image\tcaption\n007\tNA\n007\tA dog, and a "stop" sign\nb.jpg\tnull\n'
RECORDS = [{"image": image, "caption": caption} for image, caption in PAIRS]
JSON_LINES = "\n".join(map(json.dumps, RECORDS))


@pytest.fixture
def parse_content(tmp_path):
    """Return a function that writes bytes, text or a JSON value to a file and reads it back."""

    def write_and_read(content, name="captions.txt", **options):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_captions(tmp_path / name, **options)

    return write_and_read


def build_workbook(*sheets, formats=()):
    book = openpyxl.Workbook()
    for sheet_rows in sheets:
        sheet = book.create_sheet()
        for row in sheet_rows:
            sheet.append(row)
    for cell, number_format in formats:
        sheet[cell].number_format = number_format
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


EQUIVALENT_FILES = {
    "clean": CSV,
    "windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "header words": CSV.replace("image,caption", " File Name , CAPTION "),
    "title": "Batch #2 captions\nExported,2024-01-01\n\n" + CSV,
    "empty rows": CSV.replace("\n", "\n,\n\n"),
    "trailing delimiters": CSV.replace("\n", ",,\n"),
    "trailing spaces": CSV.replace("\n", "  \n"),
    "spaces after commas": CSV.replace("007,", "007, "),
    "concatenated files": CSV.replace("b.jpg", "\ufeffimage,caption\nb.jpg"),
    "line break": CSV.replace("dog, and", "dog,\nand"),
    "U+2028": CSV.replace("dog, and", "dog,\u2028and"),
    "index": ',id,caption,img\n0,1,NA,007\n1,2,"A dog, and a ""stop"" sign",007\n2,3,null,b.jpg',
    "bare id": CSV.replace("image", "id"),
    "token names": CSV.replace("b.jpg", "b.jpg#0"),
    "semicolons": "sep=;\n" + TSV.replace("\t", ";"),
    "tabs": TSV,
    "pipes": TSV.replace("\t", "| "),
    "wide": 'image,caption_1,caption 2\n007,NA,"A dog, and a ""stop"" sign"\nb.jpg,,null',
    "list in a cell": f"image\traw\n007\t{json.dumps([PAIRS[0][1], PAIRS[1][1]])}\nb.jpg\tnull",
    "tokens": '007#0\tNA\n007#1\t"A dog, and a ""stop"" sign"\nb.jpg#0 null',
    "json lines": JSON_LINES + "\n\n",
    "qualified caption name": CSV.replace("caption", "git_large_caption"),
    "python list": f"image\tcaptions\n007\t{[PAIRS[0][1], PAIRS[1][1]]}\nb.jpg\t['null']",
    "python tuple": f"image\tcaptions\n007\t{PAIRS[0][1], PAIRS[1][1]}\nb.jpg\t('null',)",
    "numpy array": f"image\tcaptions\n007\t['NA' {PAIRS[1][1]!r}]\nb.jpg\t['null']",
    "joined by bars": f"image\treferences\n007\tNA ||| {PAIRS[1][1]}\nb.jpg\tnull",
    "concatenated json": "".join(json.dumps(record, indent=2) for record in RECORDS),
    "different keys": [{"file_name": "007", "text": "NA"}, *RECORDS[1:]],
    "columns": {"images": ["007", "007", "b.jpg"], "captions": [pair[1] for pair in PAIRS]},
    "pandas columns": {key: dict(enumerate(row[key] for row in RECORDS)) for key in RECORDS[0]},
    "pairs": PAIRS,
    "single-key objects": [dict([pair]) for pair in PAIRS],
    "deep wrapper": {"path": "x", "text": "y z", "scores": {"007": 1}, "samples": RECORDS},
    "wrapped mapping": {"model": "m", "run": {"007": ["NA", PAIRS[1][1]], "b.jpg": "null"}},
    "nested image": [{"image": {"path": image}, "text": caption} for image, caption in PAIRS],
    "chat messages": [
        {
            "images": [image],
            "messages": [
                {"role": "user", "content": "Describe it."},
                {"role": "assistant", "content": [{"type": "text", "text": caption}]},
            ],
        }
        for image, caption in PAIRS
    ],
    "records": RECORDS,
    "wrapped records": {"version": 1, "data": RECORDS},
    "numbered records": dict(enumerate(RECORDS)),
    "mapping": {"007": [caption for _, caption in PAIRS[:2]], "b.jpg": "null"},
    "mapping of objects": {
        "007": [{"caption": caption, "id": 1} for _, caption in PAIRS[:2]],
        "b.jpg": {"id": 5, "caption": "null"},
    },
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_every_format_yields_same_rows(parse_content, variant):
    assert parse_content(EQUIVALENT_FILES[variant]) == [CaptionRow(*pair) for pair in PAIRS]


INVALID_FILES = [
    ("", "contains no captions"),
    ("image,caption\n", "contains no captions"),
    ("A dog runs\nA cat sits\n", "no header"),
    ("id,snap,caption\n1,a,A dog", "no image column among 'id', 'snap'.*--image-column"),
    ("image,prompt\na.jpg,Describe it", "no caption column"),
    ("image,blip,git\na.jpg,A dog,A pup", "'blip' and 'git' could each.*--caption-column"),
    ("image_name,image_path,text\na,b,c", "'image_name' and 'image_path' could each"),
    ("image,caption,caption\na,b,c", "could each contain the caption"),
    ("image,caption,author\na,A dog,x\nb,Outside, a cat sits,", "line 3: 'a cat sits' may be"),
    ("image,caption,author\na,A dog,\nb,Outside, a cat sits", "line 3: 'a cat sits' may be"),
    ("a.jpg,A dog, wet\nb.jpg,A cat", "line 1: 'wet' may be"),
    ('image,caption\nfirst,"A dog\nsecond,A nail of 5"\n', "line 2: a quote"),
    ('caption,image\n"A dog,first\nA nail of 5",second\n', "line 2: a quote"),
    ("image\tcaptions\na\t['A dog', 'A p", "line 2: the list of captions is invalid"),
    ("image\tcaptions\na\t[‘A dog’]", "line 2: the list of captions is invalid"),
    ("image,caption,my_split\na,b,0", "the split is '0'"),
    ({"blip": RECORDS, "git": RECORDS}, "'blip' and 'git' each have records"),
    ({"model": "m", "results": ["A dog"]}, "no records under the keys"),
    ([{"image": "a", "conversations": [{"from": "gpt", "value": "b"}] * 2}], "has 2 answers"),
    ("image,caption\na.jpg,caf\xe9".encode("cp1252"), "line 2: not UTF-8"),
    (CSV.encode("utf-16-le"), "not UTF-8"),
    ("a.jpg,A dog\n" + CSV, "line 1: a caption above the header"),
    ("image,caption,caption_2\na,b,c", "'caption' and 'caption_2' could each"),
    (CSV + "c.jpg,A dog, running", "line 5: 3 fields instead of 2"),
    (CSV + "c.jpg", "line 5: the caption is missing"),
    (CSV + 'c.jpg,"A dog', "line 5: a quote"),
    (CSV + 'c.jpg,"A dog\nd.jpg,A nail of 5"\n', "line 5: a quote"),
    (TSV + 'c.jpg\t"A dog\nd.jpg\tA "cat" sits\n', "line 5: a quote"),
    (CSV + "c.jpg," + "a" * 140_000, "line 5: a field exceeds"),
    (CSV + ",A dog", "line 5: the image name is empty"),
    (CSV + "1.00009E+09,A dog", "rounded the id"),
    (CSV + "Total,3", "line 5: a total"),
    (CSV + "# checked, twice", "line 5: a total or a comment"),
    (CSV + "c.jpg,['a' ... 'b']", "line 5: the list of captions is invalid"),
    (CSV + "c.jpg,\x1b[32mA dog", "line 5: the caption contains an escape code"),
    (CSV + "c.jpg," + "a" * 50_001, "limit is 50,000"),
    (CSV + "c" * 1001 + ",A dog", "limit is 1,000"),
    ("image,caption,split\na,b,tset", "the split is 'tset'"),
    ("image,caption,split\na,b,train\na,c,test", "line 3: a is in both train and test"),
    ("Batch #2 captions\na.jpg#0\tA dog", "line 1: expected name.jpg#0"),
    ('{"a.jpg": "A dog", "a.jpg": "A cat"}', "'a.jpg' is repeated"),
    ('[\n{"image": "a", "caption": "b"},\n]', "line 3, column 1|line 2, column 31"),
    (JSON_LINES + '\n{"image": "c", "capt', "line 4, column"),
    ("[" * 100_000, "nested too deeply"),
    ('[{"image": "a", "caption": NaN}]', "item 1: the caption is nan"),
    ('[{"image": "a", "caption": "\\ud83d"}]', "surrogate"),
    ([{"image": 1.5, "caption": "A dog"}], "expected a name, not 1.5"),
    (["A dog"], "item 1: expected an object"),
    ([{"image": ["a", "b"], "caption": "c"}], "expected a name, not a list"),
    ({"images": [{"id": 1}], "annotations": [{"image_id": 2, "caption": "a"}]}, "the id '2'"),
    ({"images": [{"id": 1}], "annotations": [{"image_id": 1, "bbox": []}]}, "no caption"),
    (
        {"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}], "annotations": []},
        "the id '1' is missing or not unique",
    ),
]


@pytest.mark.parametrize(
    ("content", "message"), INVALID_FILES, ids=[message for _, message in INVALID_FILES]
)
def test_invalid_or_ambiguous_file_is_rejected(parse_content, content, message):
    with pytest.raises(InputError, match=rf"(?s)captions\.txt.*({message})"):
        parse_content(content)


def test_errors_are_reported_together_up_to_limit(parse_content):
    with pytest.raises(InputError, match=r"(?s)60 errors.*line 2:.*line 51:.*and 10 more"):
        parse_content("image,caption\n" + "a.jpg,\n" * 60)


def test_empty_caption_requires_allow_empty(parse_content):
    assert parse_content({"a": ""}, allow_empty=True) == [CaptionRow("a", "")]
    with pytest.raises(InputError, match="caption is missing or null"):
        parse_content({"a": None}, allow_empty=True)
    with pytest.raises(InputError, match="caption is empty"):
        parse_content({"a": ""})


def test_splits_and_styles_are_normalized(parse_content):
    text = "image,caption,split,style\na,b,Dev, Calm \na,c\nd,e,restval,\nf,g,,Sad"
    assert [row[2:4] for row in parse_content(text)] == [
        ("val", "Calm"),
        ("val", None),
        ("train", None),
        (None, "Sad"),
    ]


@pytest.mark.parametrize("delimiter", ["| ", ",", "\t"])
def test_kaggle_row_without_second_delimiter_is_repaired(parse_content, delimiter):
    text = "image_name|comment_number|comment\na.jpg|3|2 dogs\na.jpg|4   A dog runs ."
    assert [
        row.caption for row in parse_content(text.replace("|", delimiter), hooks=DATASET_HOOKS)
    ] == [
        "2 dogs",
        "A dog runs .",
    ]


@pytest.mark.parametrize("delimiter", ["| ", "\t"])
def test_caption_may_start_with_quoted_word(parse_content, delimiter):
    text = 'image|caption\na.jpg|"Fido" runs\nb.jpg|A cat'.replace("|", delimiter)
    assert [row.caption for row in parse_content(text)] == ['"Fido" runs', "A cat"]


def test_coco_annotations_keep_name_and_id(parse_content):
    document = {
        "images": [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}, {"id": 3}],
        "annotations": [{"id": 1, "image_id": "2", "caption": " A dog\n"}],
    }
    assert parse_content(document) == [CaptionRow("1.jpg", "A dog", image_id="2")]


def test_coco_results_are_read(parse_content):
    rows = parse_content([{"image_id": 285.0, "id": 1, "caption": "A bear"}])
    assert rows == [CaptionRow("285", "A bear", image_id="285")]


def test_karpathy_layout_is_read(parse_content):
    sentences = [{"tokens": ["a", "dog"], "raw": "A dog."}]
    image = {"filepath": "val", "filename": "a.jpg", "split": "restval", "imgid": 0, "cocoid": 9}
    document = {"images": [image | {"sentences": sentences}, {"filename": "b", "sentences": []}]}
    assert parse_content(document) == [CaptionRow("val/a.jpg", "A dog.", "train", None, "9")]


def test_personality_platform_notices_are_dropped(parse_content):
    record = {
        "image_hash": "00e1",
        "personality": "Calm (Gentle, Mild)",
        "comment": "So still",
        "additional_comments": ["[TIMEOUT]", "At peace"],
        "candidates": ["Not this"],
    }
    assert parse_content([record], hooks=DATASET_HOOKS) == [
        CaptionRow("00e1", caption, None, "Calm (Gentle, Mild)")
        for caption in ("So still", "At peace")
    ]


def test_json_lines_with_single_record_is_read(parse_content):
    assert parse_content('{"file_name": "a.jpg", "text": "A dog"}\n') == [
        CaptionRow("a.jpg", "A dog")
    ]


def test_suffix_distinguishes_json_from_csv(parse_content):
    assert len(parse_content("[draft]\n" + CSV, "a.csv")) == 3
    with pytest.raises(InputError, match="line 1, column 1: not valid JSON"):
        parse_content("// draft\n" + JSON_LINES, "a.jsonl")


def test_workbook_is_read(parse_content):
    sheet = [["Title"], [], ["Image", "Caption"], [7, "NA"], PAIRS[1], [], ["b.jpg", "null_x000D_"]]
    content = build_workbook([["Notes"]], sheet, formats=[("A4", "000")])
    assert parse_content(content, "a.XLSX") == [CaptionRow(*pair) for pair in PAIRS]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ([[["image", "caption"], [datetime.date(2024, 1, 2), "a"]]], "row 2: .* the date"),
        ([[["image", "caption"], [10**17, "a"]]], "the number 1"),
        ([[["image", "caption"], ["a", "#NAME?"]]], "the error #NAME"),
        ([[["image", "caption"], ["a"]]], "the caption is empty"),
        ([[["image", "caption"], ["a", "b"]]] * 2, "each contain captions"),
        ([[["A dog runs", "A cat sits"]]], "no header"),
    ],
)
def test_invalid_workbook_is_rejected(parse_content, sheets, message):
    with pytest.raises(InputError, match=message):
        parse_content(build_workbook(*sheets), "a.xlsx")


def test_unsupported_or_missing_file_is_rejected(parse_content, tmp_path):
    with pytest.raises(InputError, match="not a readable workbook"):
        parse_content(CSV, "a.xlsx")
    with pytest.raises(InputError, match=r"\.xls files are not supported"):
        parse_content(CSV, "a.xls")
    with pytest.raises(InputError, match="No such file"):
        read_captions(tmp_path / "absent.xlsx")


def test_oversized_file_is_rejected(parse_content, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(loaders.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit is 300 MB"):
        read_captions(tmp_path / "huge.csv")
    monkeypatch.setattr(loaders, "MAX_FILE_BYTES", 8000)
    with pytest.raises(InputError, match="MB of data"):
        parse_content(build_workbook([["image", "caption"], ["a", "b"]]), "a.xlsx")


DOG = {"image": "a.jpg", "caption": "A dog"}
COCO_IMAGE = {"id": 1, "file_name": "a.jpg"}
COCO_ANNOTATION = {"image_id": 1, "caption": "A dog"}
LABELED_FILES = {
    "coco image": {
        "images": [COCO_IMAGE | {"Subset": "dev", "style": "calm"}],
        "annotations": [COCO_ANNOTATION],
    },
    "coco annotation": {
        "images": [COCO_IMAGE],
        "annotations": [COCO_ANNOTATION | {"SPLIT": "val", "personality": "calm"}],
    },
    "coco info": {
        "info": {"split": "val", "style": "calm"},
        "images": [COCO_IMAGE],
        "annotations": [COCO_ANNOTATION],
    },
    "key": {"version": 2, "validation": [DOG | {"caption_style": "calm"}]},
    "key of a mapping": {"val": {"a.jpg": [{"text": "A dog", "style": "calm"}]}},
    "wrapper": {"dataset_type": "val", "style": "calm", "data": [DOG]},
    "innermost": {"split": "test", "style": "sad", "data": [DOG | {"set": "val", "style": "calm"}]},
    "metadata": [DOG | {"metadata": {"split": "val", "style": "calm"}}],
    "sentence": [
        {"img": "a.jpg", "sentences": [{"raw": "A dog", "split": "val", "style": "calm"}]}
    ],
    "qualified name": "image,caption,karpathy_split,style\na.jpg,A dog,val,calm",
    "values": "image,caption,phase,style\na.jpg,A dog,val,calm",
}


@pytest.mark.parametrize("location", LABELED_FILES)
def test_split_and_style_are_read_at_any_location(parse_content, location):
    [row] = parse_content(LABELED_FILES[location])
    assert row[:4] == ("a.jpg", "A dog", "val", "calm")


@pytest.mark.parametrize(
    ("text", "image"),
    [
        ("a.jpg,A dog", "a.jpg"),
        ("Exported captions\nA dog\ta.jpg", "a.jpg"),
        ("007|A dog", "007"),
        ("Exported,2024\nimage,blip2\na,A dog", "a"),
        ("0;a.jpg;A dog", "a.jpg"),
        ("snap,words\na.jpg,A dog", "a.jpg"),
    ],
)
def test_columns_without_known_names_are_selected_by_value(parse_content, text, image):
    assert parse_content(text) == [CaptionRow(image, "A dog")]


@pytest.mark.parametrize(
    "values",
    [
        ["A model", "A train"],
        [[{"caption": "A model"}], [{"caption": "A train"}]],
        [[{"image_id": 1, "caption": "A model"}], [{"image_id": 2, "caption": "A train"}]],
    ],
)
def test_images_may_be_named_like_metadata_or_splits(parse_content, values):
    rows = parse_content({"model": values[0], "train": values[1], "dog": ["A dog"]})
    assert [row[:3] for row in rows[:2]] == [("model", "A model", None), ("train", "A train", None)]


def test_object_class_is_not_a_split(parse_content):
    assert parse_content("image,caption,category\na,b,train\nc,d,bus")[0].split is None


def test_senticap_sentiment_is_a_style(parse_content):
    sentences = [{"raw": "A fine dog", "sentiment": 1}, {"raw": "A sad dog", "sentiment": 0}]
    rows = parse_content({"images": [{"filename": "a", "sentences": sentences}]})
    assert [row.style for row in rows] == ["positive", "negative"]


def test_textcaps_references_are_not_repeated(parse_content):
    references = ["A red sign", "A stop sign"]
    record = {"image_id": "f0", "image_name": "f0", "image_path": "train/f0.jpg"}
    data = [record | {"caption_str": text, "reference_strs": references} for text in references]
    assert [row[:2] for row in parse_content({"data": data})] == [("f0", x) for x in references]


def test_path_is_selected_if_base_names_collide(parse_content):
    rows = parse_content("image_name,image_path,text\n1.jpg,a/1.jpg,b\n1.jpg,c/1.jpg,d")
    assert [row.image for row in rows] == ["a/1.jpg", "c/1.jpg"]


@pytest.mark.parametrize(
    ("reference_name", "prediction_name"),
    [
        ("caption", "pred_caption"),
        ("captions", "prediction"),
        ("references", "caption"),
        ("Ground Truth", "blip2"),
        ("gt_caption", "answer"),
        ("label", "model_output"),
        ("text", "response"),
    ],
)
def test_role_selects_the_column(tmp_path, reference_name, prediction_name):
    path = tmp_path / "a.csv"
    path.write_text(f"image,{reference_name},{prediction_name},prompt\na,A dog,A cat,Describe it")
    assert load_caption_file(path, Selection("reference")).rows[0].caption == "A dog"
    assert load_caption_file(path, Selection("prediction")).rows[0].caption == "A cat"


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([DOG | {"prediction": "A cat"}, DOG], "item 2: the caption is missing"),
        ([DOG | {"prediction": None}], "item 1: the caption is missing"),
    ],
)
def test_missing_prediction_does_not_fall_back_to_reference(tmp_path, records, message):
    (tmp_path / "a.json").write_text(json.dumps(records))
    [error] = load_caption_file(tmp_path / "a.json", Selection("prediction")).errors
    assert error.startswith(message)


def test_selected_columns_resolve_ambiguity(parse_content):
    text = "left,right,blip,git\na.jpg,b.jpg,A dog,A pup"
    rows = parse_content(text, image_column="Right", caption_column="git")
    assert rows == [CaptionRow("b.jpg", "A pup")]
    assert parse_content({"blip": RECORDS, "git": [DOG]}, caption_column="git")[0].image == "a.jpg"
    with pytest.raises(InputError, match="no column 'gti' among"):
        parse_content(CSV, caption_column="gti")


@pytest.mark.parametrize(
    ("name", "cells", "caption_count"),
    [
        ("caption", ["A dog | A pup", "A cat|A kitten"], 4),
        ("caption", ["A dog | Stock", "A cat", "A cow"], 3),
        ("captions", ["A dog; A pup", "A cat; A kitten"], 4),
        ("caption", ["A dog; it runs", "A cat; it sits"], 2),
        ("references", ["A dog\nA pup"], 2),
        ("captions", ["A dog.\n\nIt runs."], 1),
        ("caption", ["A dog <|endoftext|>"], 1),
        ("caption", ["A dog. " * 3000], 1),
    ],
)
def test_only_joined_references_are_split(parse_content, name, cells, caption_count):
    records = [{"image": index, name: cell} for index, cell in enumerate(cells)]
    assert len(parse_content(records)) == caption_count


def test_flagged_captions_are_dropped_and_counted(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("image,caption,is_rejected,worker\na,b,False,1\na,c,True,2\nd,,1,3")
    file = load_caption_file(path, Selection())
    assert (file.rows, file.errors) == ([CaptionRow("a", "b")], [])
    assert file.notes == ["Captions dropped because of 'is_rejected': 2"]
    assert list(file.ignored_fields) == ["worker"]


def test_sidecar_directory_is_read(tmp_path):
    texts = {"train/a.txt": "A dog\nA pup\n", "test/b.png.txt": "A cat.\n\nIt sits.", "x.txt": "y"}
    for file, text in {**texts, "train/a.jpg": "", "test/b.png": "", "test/c.jpg": ""}.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
    file = load_caption_file(tmp_path, Selection())
    assert [row[:3] for row in file.rows] == [
        ("test/b.png", "A cat. It sits.", "test"),
        ("train/a.jpg", "A dog", "train"),
        ("train/a.jpg", "A pup", "train"),
    ]
    assert file.notes == ["Ignored unpaired files (2): 'test/c.jpg', 'x.txt'"]
    (tmp_path / "train/a.png").touch()
    with pytest.raises(InputError, match=r"could be for train/a\.jpg or train/a\.png"):
        read_captions(tmp_path)


def test_parquet_with_embedded_images_is_read(tmp_path):
    records = [{"image": {"bytes": b"\xff", "path": "a.jpg"}, "caption": ["A dog", "A pup"]}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    expected = [CaptionRow("a.jpg", "A dog"), CaptionRow("a.jpg", "A pup")]
    assert read_captions(tmp_path / "a.parquet") == expected


def encode_delimited(records, delimiter, quoting):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(records[0]), delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()


def encode_parquet(records):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), buffer)
    return buffer.getvalue()


def encode_coco(records):
    images = {
        record["image"]: {"id": index, "file_name": record["image"], "split": record["split"]}
        for index, record in enumerate(records)
    }
    annotations = [
        {
            "image_id": images[item["image"]]["id"],
            "caption": item["caption"],
            "style": item["style"],
        }
        for item in records
    ]
    return {"images": list(images.values()), "annotations": annotations}


def encode_karpathy(records):
    images = [
        {
            "filename": record["image"],
            "split": record["split"],
            "sentences": [{"raw": record["caption"], "style": record["style"]}],
        }
        for record in records
    ]
    return {"images": images}


def encode_list_cells(records):
    records = [record | {"caption": repr([record["caption"]])} for record in records]
    return encode_delimited(records, ",", csv.QUOTE_MINIMAL)


ENCODERS = {
    "minimal.csv": lambda records: encode_delimited(records, ",", csv.QUOTE_MINIMAL),
    "quoted.csv": lambda records: encode_delimited(records, ";", csv.QUOTE_ALL),
    "bars.csv": lambda records: encode_delimited(records, "|", csv.QUOTE_MINIMAL),
    "tabs.tsv": lambda records: encode_delimited(records, "\t", csv.QUOTE_MINIMAL),
    "lists.csv": encode_list_cells,
    "records.json": lambda records: {"model": "m", "results": records},
    "lines.jsonl": lambda records: "\n".join(json.dumps(x, ensure_ascii=False) for x in records),
    "concatenated.json": lambda records: "".join(json.dumps(x, indent=1) for x in records),
    "columns.json": lambda records: {key: [x[key] for x in records] for key in records[0]},
    "coco.json": encode_coco,
    "karpathy.json": encode_karpathy,
    "table.parquet": encode_parquet,
    "table.xlsx": lambda records: build_workbook(
        [[*records[0]], *([*x.values()] for x in records)]
    ),
}
WORDS = [
    "dog",
    "NA",
    "null",
    "007",
    "é",
    "犬",
    '"stop"',
    '5"',
    "it's",
    "a,",
    "b;",
    "\\n",
    "[x]",
    "#1",
]


@pytest.mark.parametrize("file_name", ENCODERS)
def test_random_records_round_trip(parse_content, file_name):
    for seed in range(15):
        rng = random.Random(seed)
        images = ["007", "a b.jpg", "é/c,d.PNG", "NA", "1.5"]
        splits = {image: rng.choice(["train", "val", "test"]) for image in images}
        names = rng.sample(["image", "caption", "split", "style"], 4)
        records = []
        expected = []
        for image in rng.choices(images, k=rng.randint(1, 8)):
            words = rng.choices(WORDS, k=rng.randint(1, 6))
            caption = rng.choice([" ", "  ", " \n ", " \t", "\u2028"]).join(words)
            style = rng.choice(["calm", "Sweet (Kind, Soft)"])
            values = {"image": image, "caption": caption, "split": splits[image], "style": style}
            records.append({name: values[name] for name in names})
            expected.append((image, " ".join(words), splits[image], style))
        rows = parse_content(ENCODERS[file_name](records), file_name)
        assert [row[:4] for row in rows] == expected, f"seed {seed}"


@requires_shared_data
@pytest.mark.parametrize(
    ("file", "caption_count", "image_count"),
    [
        ("formats/dataset_flickr8k.json", 5, 1),
        ("formats/kaggle_flickr30k_results.csv", 16, 4),
        ("coco/captions_val2017.json", 25014, 5000),
        ("scores/results.json", 1000, 1000),
    ],
)
def test_published_files_are_read(file, caption_count, image_count):
    counts = Counter(row.image for row in read_captions(SHARED_DATA / file, hooks=DATASET_HOOKS))
    assert counts.total() == caption_count
    assert len(counts) == image_count


@requires_shared_data
@pytest.mark.parametrize(
    ("kaggle_file", "token_file", "row_count"),
    [
        ("kaggle_flickr30k_results.csv", "formats/results_20130124.token", 15),
        ("kaggle_flickr8k_captions.txt", "flickr8k/Flickr8k.token.txt", 200),
    ],
)
def test_kaggle_copies_equal_token_files(kaggle_file, token_file, row_count):
    kaggle_rows = read_captions(SHARED_DATA / "formats" / kaggle_file, hooks=DATASET_HOOKS)
    assert kaggle_rows[:row_count] == read_captions(SHARED_DATA / token_file)[:row_count]

"""The error tree: its agreement with the paper, and the validation of custom tree files."""

from itertools import product

import pytest

from xicpipe.diagnosis.overlap import extract_content_words
from xicpipe.diagnosis.predictors import diagnose
from xicpipe.diagnosis.tree import DEFAULT_TREE_PATH, load_error_tree
from xicpipe.errors import InputError

# Li and Harrison's Table 1, by initials: Style, Caption, ResNext, Other.
TABLE_1 = {
    "A": "SO SO SO RO SO RO",
    "B": "SC CO SC CO SC RC",
    "C": "SC CO RO CO CS RC",
    "D": "SC CO CS CO CS RC",
    "E": "SO CO SR CO SO RO",
    "F": "SO SC SC SC SR SR",
}
INITIALS = {"style": "S", "dense": "C", "image": "R", "other": "O"}
SCENE = {"dense_captions": ["a dog with a cat", "the tree"], "references": ["A dog on the beach."]}
CAPTION_BY_LEAF = [
    "a dog and a cat",
    "a dog and a cat in a tree",
    "a cat on the beach",
    "a cat on the moon",
    "on the beach",
    "on the moon",
]


def diagnose_rows(cases, tree=None):
    diagnosed, _ = diagnose(cases, tree, seed=0)
    return list(diagnosed.itertuples())


def test_default_tree_matches_all_36_cells_of_table_1(build_cases):
    cells = list(product(range(6), repeat=2))
    cases = build_cases(
        *(
            SCENE | {"caption": CAPTION_BY_LEAF[row], "other_captions": [CAPTION_BY_LEAF[column]]}
            for row, column in cells
        )
    )
    for (row, column), case in zip(cells, diagnose_rows(cases), strict=True):
        assert (case.current_leaf, case.others_leaf) == ("ABCDEF"[row], "123456"[column])
        predictions = INITIALS[case.tree_first] + INITIALS[case.tree_second]
        assert predictions == TABLE_1["ABCDEF"[row]].split()[column]


def test_others_view_uses_union_of_other_styles(build_cases):
    [case] = diagnose_rows(build_cases(SCENE | {"other_captions": ["a dog", "a cat", "a tree"]}))
    assert case.others_leaf == "2"  # No single caption reaches this leaf.


def test_default_tree_reproduces_figure_5(build_cases):
    rock_case = {
        "caption": "i don't know what i'm looking at , but i'm",
        "other_captions": [
            "i wonder how many rocks have been there .",
            "i would love to climb this rock !",
            "i feel bad for the people who have to live in this area .",
            "i can't wait to climb this rock !",
        ],
        "dense_captions": [
            "large gray rock wall",
            "large rock in the background",
            "large rock in the background",
            "rocks on the ground",
            "large rock in the background",
        ],
        "references": [
            "this boulder is going to break apart and destroy everything it comes in contact with",
            "this rock is giving me anxiety",
            "those cracks make me scared",
            "that rock looks like it's going to tumble any minute now .",
            "the earth could crack apart like this at any minute and we are not prepared .",
        ],
    }
    bike_case = {
        "caption": "a man in a helmet rides a bike on a bike to win the.",
        "other_captions": ["a man on a motorcycle rides a bike to impress his lover."],
        "dense_captions": [
            "a man riding a bicycle",
            "a clear blue sky",
            "a bike on a bike",
            "a red and white hat",
            "the bike is blue",
        ],
        "references": ["a man runs with his bike , must not understand the meaning of cycling ."],
    }
    rows = diagnose_rows(build_cases(rock_case, bike_case))
    results = [(row.current_leaf, row.others_leaf, row.tree_first) for row in rows]
    assert results == [("F", "1", "style"), ("A", "1", "style")]


@pytest.mark.parametrize(
    "text",
    [
        "The dog's T-shirt isn't on fire, I’m sure!",
        "the dog 's t-shirt is n't on fire , i 'm sure !",
        "the dog ' s t - shirt isn ' t on fire , i ' m sure !",
    ],
)
def test_content_words_do_not_depend_on_tokenization(text):
    assert extract_content_words([text]) == {"dog", "shirt", "fire", "sure"}


def test_custom_tree_replaces_default_tree(build_cases, tmp_path):
    (tmp_path / "custom.yaml").write_text(
        "tree: {if: right\xa0< 2, then: few/f, else: many/m}\n"
        "table: {few-f: [other, style], few-m: [dense, image],\n"
        "        many-f: [image, dense], many-m: [style, other]}\n",
        encoding="utf-8-sig",
    )
    cases = build_cases(SCENE | {"caption": "dog", "other_captions": ["beach dog"]})
    [case] = diagnose_rows(cases, tmp_path / "custom.yaml")
    assert (case.current_leaf, case.others_leaf, case.tree_first) == ("few", "m", "dense")


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("if: shared > 0", "if: sharde > 0", "line 9: 'sharde > 0' is not a condition"),
        ("if: shared > 0", "if: shared > 0.5", "line 9: .* is not a condition"),
        ("then: A/1", "then: A", "line 14: 'A' is not a leaf"),
        ("then: A/1", "yes: A/1", "line 14: 'yes' is not a valid key"),
        ("else: B/2", "else: B/1", "line 15: 'B/1' reuses a name"),
        ("  A-2: [style, other]\n", "", "line 27: .* has no key 'A-2'"),
        ("A-2:", "A-1:", "line 29: the key `A-1` is repeated"),
        ("A-2:", "G-2:", "line 29: 'G-2' is not a valid key"),
        ("A-2: [style, other]", "A-2: [caption, other]", "line 29: 'caption' is not a source"),
        ("A-2: [style, other]", "A-2: [style, style]", "line 29: a cell needs two different"),
        ("A-2: [style, other]", "A-2: style, other", "line 29: a cell needs two different"),
        ("  A-2:", "\tA-2:", "line 29: not valid YAML"),
        ("tree:\n  if: shared > 0\n", "tree:\n", "line 8: .* has no key 'if'"),
        (None, "tree: &a {if: right > 0, then: *a, else: A/1}\ntable: {}", "contains itself"),
        ("if: shared > 0", "if: [shared]", "line 9: .* is not a condition"),
        ("then: A/1", "then: [A/1]", "line 14: expected"),
        ("table:", "tabel:", "line 27: 'tabel' is not a valid key here. Use tree, table"),
        (None, "tree: A/1\ntable: []", "line 2: expected"),
        (None, "- tree", "line 1: expected"),
        (None, "# nothing", "is empty"),
    ],
)
def test_invalid_tree_is_rejected_with_its_location(tmp_path, original, replacement, message):
    text = replacement
    if original is not None:
        text = DEFAULT_TREE_PATH.read_text(encoding="utf-8").replace(original, replacement)
    (tmp_path / "custom.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=rf"^\S*custom.yaml.*{message}.*\Z"):
        load_error_tree(tmp_path / "custom.yaml")

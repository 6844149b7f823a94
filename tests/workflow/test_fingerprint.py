"""What changes a code fingerprint, and its stability across Python and xicpipe versions."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.workflow.project import REPOSITORY_ROOT
from xicpipe.provenance import fingerprint

MAIN_SOURCE = '''"""A docstring."""
from xicpipe import a
from xicpipe.errors import InputError
from xicpipe.settings import StudyConfig

def main(x: int = 1):
    import xicpipe.late
    return f"{x:>{x}}"
'''
UNTRACKED_FILES = ["errors.py", "settings.py", "unused.py", "unused.txt"]
PACKAGE_FILES = {
    "main.py": MAIN_SOURCE,
    "a.py": "from xicpipe.b import c\nTABLE = 'table.txt'",
    "b.py": "import xicpipe.a\nc = 1",
    "late.py": "x = 0",
    "table.txt": "1",
    **dict.fromkeys(UNTRACKED_FILES, "x = 0"),
}
# xicpipe 0.1.0 computed these on Python 3.11. Stored records and weights contain such hashes.
RELEASED_HASHES = {
    "tests/workflow/syntax_sample.py.txt": (
        "01d003d30b1c362ddd1754120d6ca90b1c0cd6b1868c9b43bd496a988fa1c79c"
    ),
    "tests/docs/release-0.1.0/examples/smoothgrad.py.txt": (
        "a2504be42be61ce4ebff1dd1b1407ac15c969ba044db8a42496652572d1c1cae"
    ),
    "tests/docs/release-0.1.0/examples/transformer.py.txt": (
        "090719f1e593dab5da86c8847b9bdc871b668c38759f297c687c56e100a287e3"
    ),
}
PYTHON_VERSIONS = ["3.12", "3.13", "3.14", "3.15"]
# Other interpreters have no third-party packages, so this replaces pydantic by a stub.
FINGERPRINT_PROGRAM = """
import ast, json, pathlib, sys, unittest.mock

stub_model = type("BaseModel", (), {"__init_subclass__": lambda *args, **kwargs: None})
sys.modules["pydantic"] = unittest.mock.Mock(BaseModel=stub_model)
from xicpipe.provenance.fingerprint import compute_fingerprint
from xicpipe.provenance.syntax import hash_syntax_tree

module_names, files = json.load(sys.stdin)
hashes = {file: hash_syntax_tree(ast.parse(pathlib.Path(file).read_bytes())) for file in files}
json.dump([compute_fingerprint(module_names), hashes], sys.stdout)
"""


def fingerprint_package(root, files):
    """Write `files` as the package `xicpipe` under `root`, and fingerprint its module `main`."""
    (root / "xicpipe").mkdir(parents=True)
    for name, source in files.items():
        (root / "xicpipe" / name).write_text(source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprint, "PACKAGE_ROOT", root)
        # Bypass the cache, whose key is the module name alone.
        patch.setattr(fingerprint, "_scan_module", fingerprint._scan_module.__wrapped__)
        return fingerprint.compute_fingerprint(["xicpipe.main"])


@pytest.mark.parametrize(
    ("file", "source", "expected_changes"),
    [
        ("main.py", MAIN_SOURCE.replace("A docstring", "Edited") + "\n\n", []),
        ("main.py", MAIN_SOURCE.replace("1):", "1):  # a comment"), []),
        ("main.py", MAIN_SOURCE.replace("(x: int = 1)", "(\n    x: int=1,\n)"), []),
        ("main.py", MAIN_SOURCE.replace("= 1", "= 1.0"), ["xicpipe.main"]),
        ("main.py", MAIN_SOURCE.replace("= 1", "= True"), ["xicpipe.main"]),
        ("b.py", "import xicpipe.a\nc = 2", ["xicpipe.b"]),
        ("late.py", "x = None", ["xicpipe.late"]),
        ("table.txt", "2", ["xicpipe/table.txt"]),
        *((file, "x = 2", []) for file in UNTRACKED_FILES),
    ],
)
def test_only_edits_that_can_affect_results_count(tmp_path, file, source, expected_changes):
    original = fingerprint_package(tmp_path / "original", PACKAGE_FILES)
    edited = fingerprint_package(tmp_path / "edited", PACKAGE_FILES | {file: source})
    assert [name for name in original if original[name] != edited[name]] == expected_changes


def find_python(version):
    """Return a working interpreter of `version` from the PATH or pyenv, or None."""
    if version == f"{sys.version_info.major}.{sys.version_info.minor}":
        return sys.executable
    name = f"python{version}"
    if shutil.which("pyenv"):  # Its shim on the PATH fails unless that version is selected.
        command = ["pyenv", "whence", "--path", name]
        if paths := subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
            return paths[-1]
    path = shutil.which(name)
    if path and subprocess.run([path, "--version"], capture_output=True).returncode == 0:
        return path
    return None


@pytest.mark.parametrize("version", PYTHON_VERSIONS)
def test_hashes_equal_released_hashes_on_every_python_version(version):
    python = find_python(version)
    if python is None:
        pytest.skip(f"Python {version} is not installed")
    script_paths = REPOSITORY_ROOT.glob("workflow_scripts/*.py")
    module_names = [f"workflow_scripts.{path.stem}" for path in script_paths]
    output = subprocess.check_output(
        [python, "-B", "-c", FINGERPRINT_PROGRAM],
        input=json.dumps([module_names, list(RELEASED_HASHES)]).encode(),
        cwd=REPOSITORY_ROOT,
    )
    script_fingerprint, file_hashes = json.loads(output)
    assert file_hashes == RELEASED_HASHES
    assert script_fingerprint == fingerprint.compute_fingerprint(module_names)

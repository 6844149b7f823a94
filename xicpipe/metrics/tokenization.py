"""Tokenize captions for the metrics, in English with Stanford's PTB tokenizer.

The PTB tokens equal pycocoevalcap's, except that a caption's tokens never depend on its neighbors.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from xicpipe.errors import InputError
from xicpipe.metrics.jvm import JvmProcess, get_jar_path
from xicpipe.text.language import check_language
from xicpipe.text.settings import TokenizerName
from xicpipe.text.tokenization import split_words

PTB_JAR = "tokenizer/stanford-corenlp-3.4.1.jar"
PTB_ARGUMENTS = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
# pycocoevalcap also lists bracket tokens such as -LRB-, but in uppercase, so it never removes them.
PUNCTUATION = frozenset(("''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"))
LINE_BREAK = re.compile("[\n\v\f\r\x85\u2028\u2029]")
# PTB looks ahead across lines: "plan B." loses its period before "A dog" but not before "Dogs".
# This line therefore follows every caption. It starts like a typical caption, its quotes close any
# attribute of an unclosed tag, and its position in the output verifies the line alignment.
SEPARATOR_LINE = "A ' ; \" ; end"
SEPARATOR_TOKENS = "a end"


def tokenize_captions(
    java: Path | None, captions: Iterable[str], tokenizer_name: TokenizerName = "ptb"
) -> dict[str, str]:
    """Map each distinct caption to its lowercase tokens, without punctuation, joined by spaces.

    Only the `ptb` tokenizer needs `java`.
    """
    unique_captions = list(dict.fromkeys(captions))
    check_language(unique_captions, tokenizer_name)
    if tokenizer_name != "ptb":
        return {text: " ".join(split_words(text, tokenizer_name)) for text in unique_captions}
    if java is None:
        raise InputError(
            "The `ptb` tokenizer needs Java, but `java` is None. "
            "Put a working Java, 8 or later, on the PATH."
        )
    return dict(zip(unique_captions, _run_ptb_tokenizer(java, unique_captions), strict=True))


def _run_ptb_tokenizer(java: Path, captions: Sequence[str]) -> list[str]:
    if not captions:
        return []
    input_lines = []
    for caption in captions:
        input_lines += [LINE_BREAK.sub(" ", caption), SEPARATOR_LINE]
    arguments = ["-Xmx512m", "-cp", str(get_jar_path(PTB_JAR)), *PTB_ARGUMENTS]
    with JvmProcess("The PTB tokenizer", java, arguments) as jvm:
        output_lines = jvm.send_requests(input_lines, close_stdin=True)
        separators = {_remove_punctuation(line) for line in set(output_lines[1::2])}
        if separators != {SEPARATOR_TOKENS}:
            raise jvm.create_error("returned lines that do not match the captions")
    return [_remove_punctuation(line) for line in output_lines[::2]]


def _remove_punctuation(line: str) -> str:
    return " ".join([token for token in line.rstrip().split(" ") if token not in PUNCTUATION])

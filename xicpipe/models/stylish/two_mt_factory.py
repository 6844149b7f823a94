"""Create 2MT and its WordPiece vocabulary: at random, from a pretrained BERT, or from metadata."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, override

from tokenizers.models import WordPiece
from transformers import BertForMaskedLM, BertTokenizer
from transformers.utils.logging import disable_progress_bar, set_verbosity_error

from xicpipe.errors import InputError
from xicpipe.models.captioner import Word
from xicpipe.models.family import Metadata, TrainingJob, TrainingSetup
from xicpipe.models.stylish.base import StyleCorpus, create_metadata
from xicpipe.models.stylish.examples import Request
from xicpipe.models.stylish.inputs import prepare_stylish_training
from xicpipe.models.stylish.settings import TwoMTModelConfig
from xicpipe.models.stylish.two_mt import TwoMT
from xicpipe.models.vocabulary import SPECIAL_TOKENS, Vocabulary, count_words
from xicpipe.text.settings import TokenizerName

CONTINUATION_PREFIX = "##"
MAX_UNKNOWN_WORD_FRACTION = 0.1
BERT_OPTION_NAMES = (
    "hidden_size",
    "num_attention_heads",
    "num_hidden_layers",
    "intermediate_size",
    "hidden_act",
    "layer_norm_eps",
    "max_position_embeddings",
    "type_vocab_size",
)


class WordPieceVocabulary(Vocabulary):
    """A vocabulary whose entries are WordPiece subwords."""

    def __init__(self, entries: Sequence[str], tokenizer_name: TokenizerName = "ptb") -> None:
        super().__init__(entries, tokenizer_name)
        self._word_piece = WordPiece(self._token_ids, unk_token=SPECIAL_TOKENS[self.unknown])

    @override
    def encode_words(self, words: Iterable[str]) -> list[int]:
        return [piece.id for word in words for piece in self._word_piece.tokenize(word)]

    @override
    def words(self, tokens: Sequence[int]) -> list[Word]:
        words: list[Word] = []
        for piece in super().words(tokens):
            text = piece.text.removeprefix(CONTINUATION_PREFIX)
            if words and piece.text.startswith(CONTINUATION_PREFIX):
                words[-1] = Word(words[-1].text + text, words[-1].start, piece.stop)
            else:
                words.append(piece._replace(text=text))
        return words

    def prune_entries(self, words: Iterable[str]) -> Self:
        """Return a vocabulary of only the subwords of `words`, which it splits identically."""
        used_ids = set(self.encode_words(words)) - {self.unknown}
        entries = [self._token_texts[token_id] for token_id in sorted(used_ids)]
        return type(self)(entries, self.tokenizer_name)


def create_model(
    name: str,
    settings: dict[str, Any],
    corpus: StyleCorpus,
    image_shape: Sequence[int],
    bert_directory: Path | None = None,
) -> tuple[TwoMT, Metadata]:
    """Return a model and its metadata. Without `bert_directory`, the weights are random."""
    config = TwoMTModelConfig.model_validate(settings)
    context_texts = [*corpus.dense_captions, *corpus.styles]
    words = sorted(count_words(corpus.captions, corpus.tokenizer_name, context_texts))
    if bert_directory is None:
        bert_options = {
            "hidden_size": config.hidden,
            "intermediate_size": 4 * config.hidden,
            "num_attention_heads": config.heads,
            "num_hidden_layers": config.layers,
        }
        vocabulary = WordPieceVocabulary(words, corpus.tokenizer_name)
        model = TwoMT(config, vocabulary, corpus.styles, image_shape, bert_options)
    else:
        model = _create_from_bert(bert_directory, config, words, corpus, image_shape)
        _validate_vocabulary_coverage(model.tokeniser, bert_directory, corpus)
    _validate_distinct_styles(model)
    return model, create_metadata(model, name, settings) | {"config": model.bert_options}


def prepare_training(job: TrainingJob) -> TrainingSetup[Request]:
    """Create the model, from `job.pretrained_path` if that is set, with its training data."""
    return prepare_stylish_training(
        job,
        partial(
            create_model, job.model_name, job.model_settings, bert_directory=job.pretrained_path
        ),
    )


def create_factory(metadata: Metadata, working_directory: Path) -> Callable[[], TwoMT]:
    """Return a constructor of untrained models with the architecture in `metadata`."""
    config = TwoMTModelConfig.model_validate(metadata["settings"])
    vocabulary = WordPieceVocabulary(metadata["vocabulary"], metadata["tokeniser"])
    return partial(
        TwoMT, config, vocabulary, metadata["styles"], metadata["image"], metadata["config"]
    )


def _create_from_bert(
    directory: Path,
    config: TwoMTModelConfig,
    words: Sequence[str],
    corpus: StyleCorpus,
    image_shape: Sequence[int],
) -> TwoMT:
    """Copy a pretrained BERT into 2MT, with only the embeddings that `words` require."""
    bert, bert_token_ids = _load_bert(directory, config.layers)
    bert_pieces = sorted(bert_token_ids, key=bert_token_ids.__getitem__)
    vocabulary = WordPieceVocabulary(bert_pieces, corpus.tokenizer_name).prune_entries(words)
    if not vocabulary.entries:
        raise InputError(
            f"{directory} has no vocabulary entry that occurs in the captions. Add its vocab.txt."
        )
    bert_options = {name: getattr(bert.config, name) for name in BERT_OPTION_NAMES}
    model = TwoMT(config, vocabulary, corpus.styles, image_shape, bert_options)

    # BERT's tokens in 2MT's order: start, end, unknown, the entries, and the mask token.
    pieces = ["[CLS]", "[SEP]", "[UNK]", *vocabulary.entries, "[MASK]"]
    rows = [bert_token_ids[piece] for piece in pieces]
    weights = bert.bert.state_dict()
    embedding_key = "embeddings.word_embeddings.weight"
    model.bert.load_state_dict(weights | {embedding_key: weights[embedding_key][rows]})
    model.head.load_state_dict(bert.cls.predictions.transform.state_dict())
    model.output_bias.data.copy_(bert.cls.predictions.bias[rows[:-1]])
    return model


def _load_bert(directory: Path, layer_count: int) -> tuple[Any, dict[str, int]]:
    """Return a `BertForMaskedLM` with its first `layer_count` layers, and its token ids."""
    disable_progress_bar()
    set_verbosity_error()  # Otherwise transformers logs every weight of the unused layers.
    try:
        load_result: Any = BertForMaskedLM.from_pretrained(
            directory, num_hidden_layers=layer_count, output_loading_info=True
        )
        token_ids = BertTokenizer.from_pretrained(directory).get_vocab()
    except (OSError, ValueError) as error:
        raise InputError(
            f"{directory} cannot be read as a BERT with its vocabulary: {error}"
        ) from None
    bert, loading_info = load_result
    if loading_info["missing_keys"]:
        raise InputError(
            f"{directory} is missing the weight {min(loading_info['missing_keys'])}. It must be a "
            f"BERT with a masked language modeling head and {layer_count} or more `layers`."
        )
    return bert, token_ids


def _validate_vocabulary_coverage(
    vocabulary: Vocabulary, bert_directory: Path, corpus: StyleCorpus
) -> None:
    """Reject a BERT of another language: 2MT could not generate the words that it lacks."""
    if corpus.tokenizer_name == "ptb":
        return
    counts = count_words(corpus.captions, corpus.tokenizer_name)
    unknown_count = sum(
        count
        for word, count in counts.items()
        if vocabulary.unknown in vocabulary.encode_words([word])
    )
    if unknown_count > MAX_UNKNOWN_WORD_FRACTION * counts.total():
        raise InputError(
            f"{bert_directory} cannot encode {unknown_count / counts.total():.0%} of the captions' "
            "words. Set `style.two_mt.model.weights` to a BERT of their language, such as "
            "google-bert/bert-base-multilingual-cased, or to null."
        )


def _validate_distinct_styles(model: TwoMT) -> None:
    """Reject two style names with equal token ids, which 2MT could not distinguish."""
    style_by_token_ids: dict[tuple[int, ...], str] = {}
    for style, token_ids in zip(model.styles, model.style_token_ids.tolist(), strict=True):
        first_style = style_by_token_ids.setdefault(tuple(token_ids), style)
        if first_style != style:
            raise InputError(
                f"2MT encodes the styles {first_style!r} and {style!r} as the same tokens. "
                "Rename one."
            )

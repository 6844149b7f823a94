"""The stylish captioners 3M and 2MT, in English and in other languages."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from torch import nn
from transformers import BertConfig, BertForMaskedLM

from tests.conftest import FEATURE_DIM, VOCABULARY_WORDS
from xicpipe.diagnosis.overlap import compute_overlaps
from xicpipe.errors import InputError
from xicpipe.features.moments import compute_feature_moments
from xicpipe.features.store import FeatureStore
from xicpipe.models.captioner import count_rows, decode_text, pad_sequences
from xicpipe.models.captioning import generate_captions
from xicpipe.models.checkpoint import save_model
from xicpipe.models.decoding import run_beam_search
from xicpipe.models.settings import DecodingConfig, TrainingConfig
from xicpipe.models.stylish import three_m, two_mt_factory
from xicpipe.models.stylish.base import StyleCorpus, load_stylish_model
from xicpipe.models.stylish.examples import Request
from xicpipe.models.stylish.inputs import StyleInputLoader, report_truncation
from xicpipe.models.stylish.settings import StylishDecodingConfig
from xicpipe.models.stylish.two_mt_factory import WordPieceVocabulary
from xicpipe.models.training import Trainer
from xicpipe.models.vocabulary import SPECIAL_TOKENS
from xicpipe.runtime import Runtime

THREE_M_NAMES = ["3m", "3m_no_style", "3m_no_dense", "3m_no_image"]
MODEL_NAMES = [*THREE_M_NAMES, "2mt"]
STYLES = ["Calm (Gentle, Peaceful)", "wild"]
DENSE_CAPTIONS = {
    "a": ["a dog", "the hot dog runs near a tree", "cat", "a ball", "the tree"],
    "b": ["ball", "a cat runs"],
    "c": [],
}
REQUESTS = [Request(*fields) for fields in product(["a", "b", None], ["a", "b", "c", None], STYLES)]
THREE_M_SETTINGS = {"hidden": 16, "embedding": 8, "attention": 6, "min_count": 1, "dropout": 0}
TWO_MT_SETTINGS = {"weights": None, "layers": 2, "hidden": 16, "heads": 2, "dropout": 0}
IMAGE_SHAPE = (5, FEATURE_DIM)
CAPTION = "a dog runs near the cat"
ENGLISH_CORPUS = StyleCorpus([" ".join(VOCABULARY_WORDS)], [], STYLES)
CHINESE_CORPUS = StyleCorpus(
    ["一只狗穿着A字裙。", "猫在睡觉"], ["a brown dog"], ["平静", "wild"], "characters"
)
BERT_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def create_model(name, corpus=ENGLISH_CORPUS, bert_directory=None, **settings):
    """Return an untrained model and its metadata."""
    torch.manual_seed(0)
    if name == "2mt":
        settings = TWO_MT_SETTINGS | settings
        return two_mt_factory.create_model(name, settings, corpus, IMAGE_SHAPE, bert_directory)
    return three_m.create_model(name, THREE_M_SETTINGS | settings, corpus, IMAGE_SHAPE)


def save_bert(bert, pieces, directory):
    bert.save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")


@pytest.fixture
def grid_store(write_shard):
    torch.manual_seed(0)
    labels = torch.full(IMAGE_SHAPE[:1], -1)
    grids = {image_id: (torch.randn(IMAGE_SHAPE) + 2, labels) for image_id in DENSE_CAPTIONS}
    return FeatureStore([write_shard(grids)])


@pytest.fixture
def prepare_model(grid_store):
    """Return a function that creates a model and its input loader, with gradients disabled."""

    def prepare_model(name, weight_scale=3, **settings):
        model, _ = create_model(name, **settings)
        # Larger weights make the output of an untrained model depend visibly on its inputs.
        factor = weight_scale**2 if name == "2mt" else weight_scale
        for key, parameter in model.named_parameters():
            if "Norm" not in key:
                parameter.data *= factor
        model.set_feature_moments(compute_feature_moments(grid_store, list(DENSE_CAPTIONS)))
        return model.eval(), StyleInputLoader(model, grid_store, DENSE_CAPTIONS)

    with torch.no_grad():
        yield prepare_model


def compute_memory(loader, requests):
    return loader.model.compute_memory(loader.load_inputs(requests))


def score_forced(model, memory, token_ids):
    """Return teacher-forced log-probabilities [n, T] of one caption for each row of `memory`."""
    row_count = count_rows(memory)
    padded_ids, mask = pad_sequences([token_ids] * row_count, "cpu")
    return model.forced(memory, torch.arange(row_count), padded_ids, mask)


def score_stepwise(model, memory, token_ids):
    """Return log-probabilities [n, T, vocabulary] from incremental decoding."""
    decoder = model.create_decoder(memory)
    scores = []
    for input_id in [model.tokeniser.start, *token_ids[:-1]]:
        logits = decoder.decode_step(torch.full((count_rows(memory), 1), input_id), {})
        scores.append(logits.log_softmax(2))
    return torch.cat(scores, 1)


def run_torch_lstm_cell(weights, bias, inputs, hidden, cell):
    """Run `nn.LSTMCell` with `weights` over [inputs; hidden], in the library's order of gates."""
    hidden_dim = len(hidden)
    lstm = nn.LSTMCell(len(inputs), hidden_dim)
    gate_order = torch.arange(4 * hidden_dim).view(4, hidden_dim)[[0, 1, 3, 2]].flatten()
    input_weights, hidden_weights = weights[gate_order].split([len(inputs), hidden_dim], 1)
    lstm.weight_ih.data = input_weights
    lstm.weight_hh.data = hidden_weights
    lstm.bias_ih.data = bias[gate_order]
    lstm.bias_hh.data = torch.zeros_like(bias)
    return lstm(inputs, (hidden, cell))


def run_reference_branch(branch, summary, values, word_and_style, state):
    """Return the next state of one UpDown branch, from the paper's equations."""
    attention_hidden, attention_cell, language_hidden, language_cell = state
    from_language, from_attention = branch.from_state.weight.chunk(2, 1)
    input_weights = [branch.from_summary.weight, branch.from_word.weight, branch.from_style.weight]
    hidden, cell = run_torch_lstm_cell(
        torch.cat([from_language, *input_weights, from_attention], 1),
        branch.from_summary.bias,
        torch.cat([language_hidden, summary, word_and_style]),
        attention_hidden,
        attention_cell,
    )
    attention = ((branch.key(values) + branch.query(hidden)).tanh() @ branch.energy).softmax(0)
    language_state = run_torch_lstm_cell(
        branch.language.weight,
        branch.language.bias,
        torch.cat([attention @ values, hidden]),
        language_hidden,
        language_cell,
    )
    return hidden, cell, *language_state


def score_uncached(loader, request, prefix_ids):
    """Return 2MT's next-token log-probabilities from a full pass of the transformers encoder."""
    model = loader.model
    inputs = loader.load_inputs([request])
    context, context_mask = model.embed_context(model.embed(inputs), inputs["style_indices"])
    token_ids = torch.tensor([[model.tokeniser.start, *prefix_ids, model.mask_token_id]])
    token_count = token_ids.shape[1]
    hidden = torch.cat([model.bert.embeddings(token_ids), context[:, context_mask[0]]], 1)
    is_visible = torch.ones(hidden.shape[1], hidden.shape[1], dtype=torch.bool)
    is_visible[:, :token_count] = is_visible[:, :token_count].tril()
    is_visible[token_count:, :token_count] = False
    mask = torch.zeros(is_visible.shape).masked_fill(~is_visible, -torch.inf)[None, None]
    output = model.bert.encoder(hidden, attention_mask=mask).last_hidden_state[0, token_count - 1]
    word_embeddings = model.bert.embeddings.word_embeddings.weight[:-1]
    return (word_embeddings @ model.head(output) + model.output_bias).log_softmax(0)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_output_is_independent_of_padding_and_batch(prepare_model, name):
    model, loader = prepare_model(name)
    decoding = StylishDecodingConfig()
    batched = generate_captions(model, loader, REQUESTS, decoding, Runtime())
    unbatched = generate_captions(model, loader, REQUESTS, decoding, Runtime(batch_size=1))
    assert batched.caption.equals(unbatched.caption)
    np.testing.assert_allclose(batched.log_probability, unbatched.log_probability, atol=1e-4)
    assert batched.log_probability.round(4).nunique() >= 6


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_each_ablation_ignores_only_its_omitted_input(prepare_model, name):
    model, loader = prepare_model(name)
    request = Request("a", "a", "wild")
    changes = {"image": "b", "dense": "b", "style": STYLES[0]}
    changed_requests = [request._replace(**{field: value}) for field, value in changes.items()]
    memory = compute_memory(loader, [request, *changed_requests])
    baseline, *changed_scores = score_forced(model, memory, model.tokeniser.encode(CAPTION))
    ignored_fields = [
        field
        for field, scores in zip(changes, changed_scores, strict=True)
        if scores.allclose(baseline, atol=1e-5)
    ]
    assert ignored_fields == [field for field in changes if name == f"3m_no_{field}"]


def test_3m_starts_from_the_unigram_distribution_of_the_captions():
    corpus = StyleCorpus(["dog dog dog cat"] * 100, ["ball"] * 500, STYLES)
    model, _ = create_model("3m", corpus)
    probabilities = model.logits(torch.zeros(model.hidden_dim)).softmax(0)
    token_ids = [*model.tokeniser.encode("dog cat ball"), model.tokeniser.end]
    assert probabilities[token_ids].tolist() == pytest.approx([0.6, 0.2, 0, 0.2], abs=0.01)


@pytest.mark.parametrize("name", THREE_M_NAMES)
def test_untrained_3m_retains_half_of_each_cell_state(prepare_model, name):
    model, loader = prepare_model(name, weight_scale=1, hidden=256)
    memory = compute_memory(loader, REQUESTS[:1])
    input_ids = torch.tensor([[model.tokeniser.start]])
    zeros = model.start(memory)[0]
    _, from_zeros = model.step(memory, (zeros, zeros, zeros, zeros), input_ids, {})
    _, from_ones = model.step(memory, (zeros, zeros + 1, zeros, zeros + 1), input_ids, {})
    retained = [(from_ones[index] - from_zeros[index]).mean() for index in (1, 3)]
    assert retained == pytest.approx([0.5, 0.5], abs=0.1)


def test_3m_matches_the_equations_of_the_paper(prepare_model, grid_store):
    model, loader = prepare_model("3m")
    zeros = torch.zeros(model.hidden_dim)

    dense_weights = torch.cat([model.dense_word.weight, model.dense_state.weight], 1)
    last_hiddens = []
    cells = []
    for text in [*DENSE_CAPTIONS["b"], "", "", ""]:
        hidden = cell = zeros
        for word in model.embedding.weight[model.tokeniser.encode(text)]:
            hidden, cell = run_torch_lstm_cell(
                dense_weights, model.dense_word.bias, word, hidden, cell
            )
            cells.append(cell)
        last_hiddens.append(hidden)

    grids = torch.from_numpy(grid_store.read_field("features", list(DENSE_CAPTIONS)))
    image = (grids[0] - grids.mean((0, 1))) / grids.var((0, 1), correction=0).mean().sqrt()
    mean_image = loader.load_inputs([Request(None, None, "wild")])["image"][0]
    torch.testing.assert_close(mean_image, grids.mean(0))
    branch_inputs = {
        "grid": (model.pooled(image[0]).relu(), model.spatial(image[1:]).relu()),
        "dense": (torch.cat(last_hiddens), torch.stack(cells)),
    }

    token_ids = model.tokeniser.encode(CAPTION)
    style_vector = model.style(torch.tensor(STYLES.index("wild")))
    state = [zeros] * 4
    expected = []
    for input_id in [model.tokeniser.start, *token_ids[:-1]]:
        word_and_style = torch.cat([model.embedding.weight[input_id], style_vector])
        branch_states = [
            run_reference_branch(model.branches[name], summary, values, word_and_style, state)
            for name, (summary, values) in branch_inputs.items()
        ]
        state = [grid + dense for grid, dense in zip(*branch_states, strict=True)]
        expected.append(model.output(state[2]).log_softmax(0))
    memory = compute_memory(loader, [Request("a", "b", "wild"), Request("b", "a", "wild")])
    actual = score_stepwise(model, memory, token_ids)[0]
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("boosted_token", ["the", "dog", "<unknown>", "<end>"])
def test_3m_never_repeats_a_word_or_ends_on_a_function_word(prepare_model, boosted_token):
    model, loader = prepare_model("3m")
    model.output.bias[[*SPECIAL_TOKENS, *model.tokeniser.entries].index(boosted_token)] += 30
    for max_words in (1, 4, 5):
        decoding = StylishDecodingConfig(max_words=max_words)
        for caption in generate_captions(model, loader, REQUESTS, decoding, Runtime()).caption:
            words = caption.split()
            assert words[-1] not in {"a", "the", "near"}
            assert "<unknown>" not in words
            assert all(first != second for first, second in pairwise(words))


@pytest.mark.parametrize("rank", ["sum", "mean"])
def test_unlimited_beam_matches_exhaustive_search(prepare_model, rank):
    model, loader = prepare_model("2mt")
    memory = compute_memory(loader, REQUESTS[:1])
    end_id = model.tokeniser.end
    word_ids = range(len(SPECIAL_TOKENS), len(model.tokeniser))
    captions = [[*ids, end_id] for length in range(3) for ids in product(word_ids, repeat=length)]
    token_ids, mask = pad_sequences(captions, "cpu")
    scores = model.forced(memory, torch.zeros(len(captions), dtype=int), token_ids, mask).sum(1)
    if rank == "mean":
        scores /= mask.sum(1)
    decoding = DecodingConfig.model_construct(beam=len(captions), max_words=2, rank=rank)
    result = run_beam_search(model, memory, decoding)
    assert [*result.token_ids[0], end_id] == captions[scores.argmax()]
    assert result.log_probabilities[0] == pytest.approx(scores.max().item(), abs=1e-4)


@pytest.mark.parametrize("layer_count", [1, 3])
def test_2mt_cached_and_parallel_passes_match_uncached_passes(prepare_model, layer_count):
    model, loader = prepare_model("2mt", layers=layer_count)
    token_ids = model.tokeniser.encode(CAPTION)
    steps = range(len(token_ids))
    requests = REQUESTS[::5]
    expected = torch.stack(
        [
            torch.stack([score_uncached(loader, request, token_ids[:step]) for step in steps])
            for request in requests
        ]
    )
    memory = compute_memory(loader, requests)
    cached = score_stepwise(model, memory, token_ids)
    torch.testing.assert_close(cached, expected, atol=1e-4, rtol=0)
    parallel = score_forced(model, memory, token_ids)
    torch.testing.assert_close(parallel, expected[:, steps, token_ids], atol=1e-4, rtol=0)


def test_2mt_scores_mixed_lengths_like_incremental_decoding(prepare_model):
    model, loader = prepare_model("2mt")
    memory = compute_memory(loader, REQUESTS)
    caption_ids = model.tokeniser.encode(CAPTION)
    rows = torch.tensor([5, 0, 9, 9, 2, 7, 0, 3, 1])
    prefixes = [caption_ids[:length] for length in (4, 6, 1, 0, 3, 5, 2, 6, 3)]
    token_ids, target_mask = pad_sequences(prefixes, "cpu")
    target_mask[1, 2] = False
    expected = score_stepwise(model, memory, caption_ids)[rows][:, range(6), caption_ids]
    actual = model.forced(memory, rows, token_ids, target_mask)
    torch.testing.assert_close(actual, expected * target_mask, atol=1e-4, rtol=0)


def test_2mt_cached_beam_search_matches_uncached_search(prepare_model):
    model, loader = prepare_model("2mt")
    requests = REQUESTS[::7]
    end_id = model.tokeniser.end
    word_ids = range(len(SPECIAL_TOKENS), len(model.tokeniser))
    decoding = StylishDecodingConfig(beam=3, max_words=5)
    result = run_beam_search(model, compute_memory(loader, requests), decoding)
    for request, actual_ids in zip(requests, result.token_ids, strict=True):
        active_beams = [(0, [])]
        finished = []
        for step in range(decoding.max_words + 1):
            allowed_ids = [end_id] if step == decoding.max_words else [end_id, *word_ids]
            candidates = []
            for score, prefix in active_beams:
                next_scores = score + score_uncached(loader, request, prefix)
                candidates += [(next_scores[index], [*prefix, index]) for index in allowed_ids]
            beams = sorted(candidates)[-decoding.beam :]
            finished += [(score / len(ids), ids[:-1]) for score, ids in beams if ids[-1] == end_id]
            active_beams = [(score, ids) for score, ids in beams if ids[-1] != end_id]
        assert actual_ids == max(finished)[1]


@pytest.mark.parametrize("name", ["3m", "2mt"])
def test_scores_are_causal(prepare_model, name):
    model, loader = prepare_model(name)
    memory = compute_memory(loader, REQUESTS)
    original = score_forced(model, memory, model.tokeniser.encode(CAPTION))
    edited = score_forced(model, memory, model.tokeniser.encode("a dog runs and hot cat"))
    torch.testing.assert_close(original[:, :3], edited[:, :3])
    assert not original[:, 5].allclose(edited[:, 5], atol=1e-3)


def test_masked_objective_hides_up_to_three_tokens_and_all_later_ones(prepare_model, monkeypatch):
    model, loader = prepare_model("2mt")
    score_targets = model._score_targets
    outputs = []
    target_masks = []

    def log_and_score_targets(output, token_ids, target_mask):
        outputs.append(output)
        target_masks.append(target_mask)
        return score_targets(output, token_ids, target_mask)

    monkeypatch.setattr(model, "_score_targets", log_and_score_targets)
    memory = compute_memory(loader, REQUESTS[:1])
    rows = torch.zeros(3, dtype=int)
    token_ids, mask = pad_sequences([[5], [5] * 13, [5] * 60], "cpu")
    torch.manual_seed(0)
    model.loss(memory, rows, token_ids, mask)
    assert target_masks[0].sum(1).tolist() == [1, 2, 3]

    first_masked = target_masks[0][2].nonzero()[0, 0]
    token_ids[2, first_masked:] = 6
    torch.manual_seed(0)
    model.loss(memory, rows, token_ids, mask)
    torch.testing.assert_close(outputs[0][2, first_masked], outputs[1][2, first_masked])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [("3m", {}), ("2mt", {"objective": "every"}), ("2mt", {"mask_share": 0.4})],
)
def test_reloaded_model_has_learned_from_all_three_inputs(grid_store, tmp_path, name, settings):
    model, metadata = create_model(name, hidden=32, **settings)
    model.eval().set_feature_moments(compute_feature_moments(grid_store, list(DENSE_CAPTIONS)))
    words = {"a": "dog", "b": "cat", STYLES[0]: "runs", STYLES[1]: "ball"}
    captions = {
        Request(image, dense, style): [f"{words[image]} and {words[dense]} {words[style]}"] * 4
        for image, dense, style in product("ab", "ab", STYLES)
    }
    requests = list(captions)
    config = TrainingConfig(epochs=1, batch=8, learning_rate=0.005)
    loader = StyleInputLoader(model, grid_store, DENSE_CAPTIONS)
    trainer = Trainer(model, loader, captions, config, tmp_path / "state.pt", Runtime())
    for _ in range(150):
        trainer.train_batch(requests)

    save_model(model, metadata, tmp_path / "model.safetensors")
    loaded = load_stylish_model(tmp_path / "model.safetensors")
    loader = StyleInputLoader(loaded, grid_store, DENSE_CAPTIONS)
    generated = generate_captions(loaded, loader, requests, StylishDecodingConfig(), Runtime())
    assert list(generated.caption) == [texts[0] for texts in captions.values()]


@pytest.mark.parametrize("name", ["3m", "2mt"])
def test_unknown_style_is_rejected(prepare_model, name):
    _, loader = prepare_model(name)
    with pytest.raises(InputError, match="not trained on the style 'new'"):
        loader.load_inputs([Request("a", "a", "new")])


@torch.no_grad()
def test_2mt_initially_matches_the_pretrained_bert(tmp_path):
    pieces = [*BERT_SPECIAL_TOKENS, "spare", "run", "##s", "wild", "calm"]
    pieces += [word for word in VOCABULARY_WORDS if word != "runs"]
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(pieces),
        hidden_size=16,
        intermediate_size=24,
        num_attention_heads=2,
        num_hidden_layers=3,
        initializer_range=0.3,
    )
    bert = BertForMaskedLM(config).eval()
    bert.cls.predictions.bias.normal_()
    save_bert(bert, pieces, tmp_path)
    model, _ = create_model("2mt", bert_directory=tmp_path)
    assert "spare" not in model.tokeniser.entries

    del bert.bert.encoder.layer[2]
    bert_input_ids = [pieces.index(piece) for piece in ["[CLS]", "run", "##s", "[MASK]"]]
    model_pieces = ["[CLS]", "[SEP]", "[UNK]", *model.tokeniser.entries]
    columns = [pieces.index(piece) for piece in model_pieces]
    expected = bert(torch.tensor([bert_input_ids])).logits[..., columns]
    input_ids = [model.tokeniser.start, *model.tokeniser.encode("runs"), model.mask_token_id]
    actual = model.logits(model.eval().bert(torch.tensor([input_ids])).last_hidden_state)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="is missing the weight"):
        create_model("2mt", bert_directory=tmp_path, layers=4)


def test_word_pieces_are_joined_into_words():
    vocabulary = WordPieceVocabulary(["skate", "##board", "##s", "a"])
    token_ids = vocabulary.encode("A skateboards zebra")
    assert vocabulary.words(token_ids)[:2] == [("a", 0, 1), ("skateboards", 1, 4)]
    assert decode_text(vocabulary, token_ids[2:]) == "boards <unknown>"


@pytest.mark.parametrize("name", ["3m", "2mt"])
def test_reloaded_tokenizer_splits_characters_but_not_english_dense_captions(name, tmp_path):
    save_model(*create_model(name, CHINESE_CORPUS), tmp_path / "model.safetensors")
    tokenizer = load_stylish_model(tmp_path / "model.safetensors").tokeniser
    caption_ids = tokenizer.encode(CHINESE_CORPUS.captions[0])
    assert decode_text(tokenizer, caption_ids) == "一 只 狗 穿 着 a 字 裙"
    assert decode_text(tokenizer, tokenizer.encode_context("a brown dog")) == "a brown dog"


def test_3m_may_end_on_an_english_article_in_other_languages():
    model, _ = create_model("3m", CHINESE_CORPUS)
    assert model.invalid_final_mask.nonzero().flatten().tolist() == [model.tokeniser.start]


def test_2mt_rejects_a_bert_that_cannot_encode_the_captions(tmp_path):
    def create_from_bert(characters):
        pieces = [*BERT_SPECIAL_TOKENS, "wild", "a", *characters]
        config = BertConfig(
            vocab_size=len(pieces),
            hidden_size=8,
            intermediate_size=8,
            num_attention_heads=2,
            num_hidden_layers=1,
        )
        save_bert(BertForMaskedLM(config), pieces, tmp_path)
        return create_model("2mt", CHINESE_CORPUS, tmp_path, layers=1)[0]

    with pytest.raises(InputError, match=r"cannot encode 75% .*multilingual"):
        create_from_bert("一狗")
    tokenizer = create_from_bert("一只狗穿着字裙猫在睡觉").tokeniser
    assert decode_text(tokenizer, tokenizer.encode("猫在睡觉")) == "猫 在 睡 觉"


def test_error_trees_remove_stop_words_only_in_english():
    texts = (["on a fire"], ["a fire on"], ["On a boat."])
    assert compute_overlaps(*texts)["shared"] == {"fire"}
    assert compute_overlaps(*texts, "whitespace")["shared_right"] == {"on", "a"}
    overlaps = compute_overlaps(["狗 穿 t 恤"], ["一只狗", "the cat"], ["狗在跑。"], "characters")
    assert overlaps["shared"] == overlaps["right"] == {"狗"}


@pytest.mark.parametrize(
    ("name", "expected_types"),
    [
        ("2mt", ["training captions", "style names", "dense captions"]),
        ("3m", ["dense captions"]),
        ("3m_no_dense", []),
    ],
)
def test_truncated_training_texts_are_counted(name, expected_types, caplog):
    corpus = StyleCorpus(["dog " * 47, "dog " * 48], ["a " * 16, "a " * 17], ["wild", "calm " * 17])
    metadata = report_truncation(create_model(name, corpus)[0], corpus)
    counts = {item["text_type"]: item["truncated_count"] for item in metadata.get("truncated", [])}
    assert counts == dict.fromkeys(expected_types, 1)
    assert [message.partition(" exceed")[0] for message in caplog.messages] == [
        f"1 of 2 {text_type}" for text_type in expected_types
    ]

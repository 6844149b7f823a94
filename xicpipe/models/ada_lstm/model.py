"""Ada-LSTM (Elguendouze et al. 2023): two LSTMs, with attention over regions and a sentinel.

Its latents are the visual features (VF), the context vector (CT), the word embedding (WE) and the
first LSTM's hidden state (HT). The names of the layer attributes are stored `state_dict` keys.

Shapes: n captions, K beams, T tokens, V regions, hidden dimension H.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import ClassVar, NamedTuple, override

import torch
from torch import Tensor, nn

from xicpipe.data.splits import load_split_captions
from xicpipe.features.moments import compute_feature_moments
from xicpipe.models.ada_lstm.spec import ADA_LSTM_SPEC
from xicpipe.models.captioner import Captioner, Latent, Probes, Relevance, State, Tensors
from xicpipe.models.family import Metadata, TrainingJob, TrainingSetup
from xicpipe.models.inputs import RegionInputLoader
from xicpipe.models.layers import (
    FeatureStandardizer,
    Linear,
    LSTMStep,
    compute_attention_scores,
    create_attention_vector,
    project_tokens,
    run_lstm_step,
)
from xicpipe.models.settings import AdaLSTMConfig
from xicpipe.models.vocabulary import Vocabulary, build_vocabulary

EMBEDDING_INIT_STD = 0.3  # With the default of 1, the word input dominates the image input.


class StepActivations(NamedTuple):
    """The activations of one decoding step, each [n, K, ...], as LRP needs them."""

    word_term: Tensor  # The input token's contribution to the first LSTM's gates.
    first_lstm: LSTMStep
    sentinel: Tensor
    region_weights: Tensor  # [n, K, V], the paper's α.
    sentinel_weight: Tensor  # [n, K, 1], the paper's β.
    context: Tensor
    second_lstm: LSTMStep

    @property
    def state(self) -> State:
        """Return the recurrent state after this step."""
        return (
            self.first_lstm.hidden,
            self.first_lstm.cell,
            self.second_lstm.hidden,
            self.second_lstm.cell,
        )


class AdaLSTM(Captioner):
    """The default captioner of region features."""

    latents: ClassVar = {
        "VF": Latent("image", "dimension"),
        "CT": Latent("step", "global"),
        "WE": Latent("step", "global"),
        "HT": Latent("step", (-1.0, 1.0)),
    }
    regions = "VF"
    tokeniser: Vocabulary

    def __init__(self, config: AdaLSTMConfig, vocabulary: Vocabulary, feature_dim: int) -> None:
        super().__init__()
        self.config = config
        self.tokeniser = vocabulary
        hidden_dim = config.hidden
        self.standardise = FeatureStandardizer(feature_dim)
        self.project = Linear(feature_dim, hidden_dim)
        self.pool = Linear(hidden_dim, config.embedding)
        self.embedding = nn.Embedding(len(vocabulary), config.embedding)
        nn.init.normal_(self.embedding.weight, std=EMBEDDING_INIT_STD)
        # The first LSTM's weight matrix is split by input, so that the image term is computed once
        # per image and the word term once per unique token. Its fifth gate is the sentinel's.
        self.from_state = Linear(2 * hidden_dim, 5 * hidden_dim, bias=False)  # [second; first]
        self.from_image = Linear(config.embedding, 5 * hidden_dim)
        self.from_word = Linear(config.embedding, 5 * hidden_dim, bias=False)
        self.region_key = Linear(hidden_dim, config.attention, bias=False)
        self.sentinel_key = Linear(hidden_dim, config.attention, bias=False)
        self.query = Linear(hidden_dim, config.attention, bias=False)
        self.energy = create_attention_vector(config.attention)
        self.second = Linear(3 * hidden_dim, 4 * hidden_dim)  # [context; first; second]
        self.output = Linear(hidden_dim, len(vocabulary))
        self.dropout = nn.Dropout(config.dropout)
        self.feature_dropout = nn.Dropout(config.feature_dropout)

    @override
    def embed(self, inputs: Tensors) -> Tensors:
        regions = self.project(self.standardise(inputs["features"])).relu()
        return {"VF": self.feature_dropout(regions), "mask": inputs["mask"]}

    @override
    def encode(self, latents: Tensors) -> Tensors:
        regions = latents["VF"]
        mask = latents["mask"]
        region_sum = mask.to(regions.dtype)[:, None] @ regions
        region_mean = region_sum / mask.sum(1)[:, None, None]  # [n, 1, H]
        return {
            "regions": regions,
            "mask": mask,
            "region_mean": region_mean,
            "keys": self.region_key(regions),
            "image_term": self.from_image(self.pool(region_mean).relu()),
        }

    @override
    def start(self, memory: Tensors) -> State:
        return (self.energy.new_zeros(memory["region_mean"].shape),) * 4

    @override
    def step(
        self, memory: Tensors, state: State, tokens: Tensor, probes: Probes
    ) -> tuple[Tensor, State]:
        activations = self._compute_activations(memory, state, tokens, probes)
        return activations.context + activations.second_lstm.hidden, activations.state

    @override
    def logits(self, output: Tensor) -> Tensor:
        return self.output(self.dropout(output))

    @override
    def attention(self, memory: Tensors, tokens: Tensor) -> Tensor:
        return torch.cat([step.region_weights for step in self.trace_steps(memory, tokens)], 1)

    @override
    def propagate_relevance(self, inputs: Tensors, token_ids: Tensor, epsilon: float) -> Relevance:
        # A static import would put LRP in the fingerprint of training, and an edit would retrain.
        lrp = import_module(ADA_LSTM_SPEC.method_modules["lrp"])
        return lrp.propagate_relevance(self, inputs, token_ids, epsilon)

    def trace_steps(self, memory: Tensors, token_ids: Tensor) -> list[StepActivations]:
        """Return the activations of each step for teacher-forced `token_ids` [n, T]."""
        state = self.start(memory)
        steps = []
        for input_ids in self.shifted(token_ids).T:
            steps.append(self._compute_activations(memory, state, input_ids[:, None], {}))
            state = steps[-1].state
        return steps

    def _compute_activations(
        self, memory: Tensors, state: State, token_ids: Tensor, probes: Probes
    ) -> StepActivations:
        first_hidden, first_cell, second_hidden, second_cell = state
        if "WE" in probes:
            word_term = self.from_word(probes["WE"](self.embedding(token_ids)))
        else:
            word_term = project_tokens(self.embedding, self.from_word, token_ids)
        gates = memory["image_term"] + word_term
        if first_hidden is not second_hidden:  # In the initial state, both are one zero tensor.
            gates += self.from_state(torch.cat([second_hidden, first_hidden], 2))
        first_lstm, (sentinel,) = run_lstm_step(gates, first_cell)
        if "HT" in probes:
            first_lstm = first_lstm._replace(hidden=probes["HT"](first_lstm.hidden))

        region_weights, sentinel_weight = self._compute_attention(
            memory, sentinel, first_lstm.hidden
        )
        context = region_weights @ memory["regions"] + sentinel_weight * sentinel
        if "CT" in probes:
            context = probes["CT"](context)
        second_input = torch.cat([context, first_lstm.hidden, second_hidden], 2)
        second_lstm, _ = run_lstm_step(self.second(second_input), second_cell)
        return StepActivations(
            word_term, first_lstm, sentinel, region_weights, sentinel_weight, context, second_lstm
        )

    def _compute_attention(
        self, memory: Tensors, sentinel: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the weights of the regions [n, K, V] and the sentinel [n, K, 1], summing to 1."""
        query = self.query(hidden)
        region_scores = compute_attention_scores(
            self.energy, query[:, :, None], memory["keys"][:, None]
        )
        sentinel_score = compute_attention_scores(self.energy, query, self.sentinel_key(sentinel))
        region_scores = region_scores.masked_fill(~memory["mask"][:, None], -torch.inf)
        weights = torch.cat([region_scores, sentinel_score[..., None]], 2).softmax(2)
        return weights[..., :-1], weights[..., -1:]


def prepare_training(job: TrainingJob) -> TrainingSetup[str]:
    """Create a model with the vocabulary and the feature moments of the training split."""
    config = AdaLSTMConfig.model_validate(job.model_settings)
    train_captions = load_split_captions(job.dataset_path, "train")
    texts = chain.from_iterable(train_captions.values())
    vocabulary = build_vocabulary(texts, config.min_count, job.tokenizer_name)
    torch.manual_seed(job.seed)
    model = AdaLSTM(config, vocabulary, job.store.feature_dim).to(job.device)
    model.standardise.fit(compute_feature_moments(job.store, list(train_captions)))
    return TrainingSetup(
        model,
        create_metadata(model, job.store.made_with),
        RegionInputLoader(job.store, job.device),
        train_captions,
        load_split_captions(job.dataset_path, "val"),
    )


def create_metadata(model: AdaLSTM, made_with: str) -> Metadata:
    """Return the checkpoint metadata. `made_with` identifies the training features."""
    return {
        "settings": model.config.model_dump(),
        "width": model.project.in_features,
        "features": made_with,
        "vocabulary": model.tokeniser.entries,
        "tokeniser": model.tokeniser.tokenizer_name,
    }


def create_factory(metadata: Metadata, working_directory: Path) -> Callable[[], AdaLSTM]:
    """Return a constructor of untrained models with the architecture in `metadata`."""
    config = AdaLSTMConfig.model_validate(metadata["settings"])
    vocabulary = Vocabulary(metadata["vocabulary"], metadata["tokeniser"])
    return partial(AdaLSTM, config, vocabulary, metadata["width"])

"""A custom captioner: a small Transformer decoder over regions, with a subword tokenizer.

Shapes: n captions, K beams, V regions, model dimension D.
"""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from xicpipe.models.captioner import Captioner, Latent, Probes, State, Tensors, Word

LETTERS = 4  # per piece
POSITIONS = 256


def split(text: str) -> list[str]:
    """Split `text` into subwords: "The triangle" becomes "the", "tria" and "##ngle"."""
    words = re.findall(r"\w+", text.lower())
    return ["##" * (i > 0) + w[i : i + LETTERS] for w in words for i in range(0, len(w), LETTERS)]


class Pieces:
    start, end, unknown = 0, 1, 2
    banned: Sequence[int] = (start, unknown)

    def __init__(self, pieces: Sequence[str]) -> None:
        self.texts = ["<start>", "<end>", "<unknown>", *pieces]
        self.tokens = {text: token for token, text in enumerate(self.texts)}

    def encode(self, text: str) -> list[int]:
        return [self.tokens.get(piece, self.unknown) for piece in split(text)]

    def words(self, tokens: Sequence[int]) -> list[Word]:
        words: list[Word] = []
        for place, token in enumerate(tokens):
            piece = self.texts[token]
            so_far = words.pop() if words and piece.startswith("##") else Word("", place, place)
            words.append(Word(so_far.text + piece.removeprefix("##"), so_far.start, place + 1))
        return words


class Block(nn.Module):
    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(3))
        self.to_words = nn.MultiheadAttention(size, heads, batch_first=True)
        self.to_regions = nn.MultiheadAttention(size, heads, batch_first=True)
        self.mix = nn.Sequential(nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size))

    def forward(self, x: Tensor, past: Tensor, memory: Tensors) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output [n, K, D], the cache `past` [n, K, t + 1, D], and the attention."""
        past = torch.cat([past, self.norms[0](x)[:, :, None]], 2)
        words, regions = past.flatten(0, 1), memory["regions"]
        x = x + self.to_words(words[:, -1:], words, words)[0].view(x.shape)
        seen, weights = self.to_regions(self.norms[1](x), regions, regions, ~memory["mask"])
        x = x + seen
        return x + self.mix(self.norms[2](x)), past, weights


class Transformer(Captioner):
    latents: ClassVar = {
        "regions": Latent("image", "dimension"),
        "words": Latent("step", "global"),
        "hidden": Latent("step", "global"),
    }
    regions = "regions"
    tokeniser: Pieces

    @classmethod
    def configure(cls, captions: Sequence[str], width: int, **options: Any) -> dict[str, Any]:
        pieces = sorted({piece for text in captions for piece in split(text)})
        return {"pieces": pieces, "width": width, **options}

    def __init__(
        self, pieces: list[str], width: int, size: int = 64, heads: int = 4, layers: int = 2
    ) -> None:
        super().__init__()
        self.tokeniser = Pieces(pieces)
        self.project = nn.Sequential(nn.Linear(width, size), nn.ReLU())
        self.embedding = nn.Embedding(len(self.tokeniser.texts), size)
        self.positions = nn.Embedding(POSITIONS, size)
        self.blocks = nn.ModuleList(Block(size, heads) for _ in range(layers))
        self.output = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, len(self.tokeniser.texts)))

    def embed(self, inputs: Tensors) -> Tensors:
        return {"regions": self.project(inputs["features"]), "mask": inputs["mask"]}

    def encode(self, latents: Tensors) -> Tensors:
        return latents

    def start(self, memory: Tensors) -> State:
        """The last step's attention [n, K, V], then each block's past."""
        n, regions, size = memory["regions"].shape
        zeros = memory["regions"].new_zeros
        return zeros(n, 1, regions), *[zeros(n, 1, 0, size)] * len(self.blocks)

    def step(
        self, memory: Tensors, state: State, tokens: Tensor, probes: Probes
    ) -> tuple[Tensor, State]:
        x, (weights, *pasts) = self.embedding(tokens), state
        x = probes["words"](x) if "words" in probes else x
        x = x + self.positions.weight[pasts[0].shape[2]]
        for i, block in enumerate(self.blocks):
            x, pasts[i], weights = block(x, pasts[i], memory)
        return probes["hidden"](x) if "hidden" in probes else x, (weights, *pasts)

    def logits(self, output: Tensor) -> Tensor:
        return self.output(output)

    def attention(self, memory: Tensors, tokens: Tensor) -> Tensor:
        state, weights = self.start(memory), []
        for read in self.shifted(tokens).T:
            state = self.step(memory, state, read[:, None], {})[1]
            weights.append(state[0])
        return torch.cat(weights, 1)

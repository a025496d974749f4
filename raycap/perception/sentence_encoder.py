"""Sentence and token vectors from a small pretrained encoder."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional as F

from raycap.nn.files import fetch
from raycap.nn.linear import product_of
from raycap.nn.products import Product
from raycap.settings import SENTENCE_ENCODER

BATCH = 64
MAX_TOKENS = 256
REMEMBERED_SENTENCES = 50_000


class TextEncoder:
    """A BERT, run without transformers, whose import would take longer than most jobs here."""

    def __init__(self, model: str) -> None:
        """`model` is a hub id, with or without `@revision`."""
        folder = fetch(model, weights=True)
        self._config = json.loads((folder / "config.json").read_bytes())
        self._weights = load_file(folder / "model.safetensors")
        self.width = self._config["hidden_size"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()
        self._linear = cache(self._packed)

    def batches(self, sentences: Sequence[str]) -> Iterator[tuple[list[int], list[Any], Tensor]]:
        """Batches of like length: the sentences' indexes, their tokens, and the tokens' vectors.

        Those of padding are zero.
        """
        encoded = self._tokenizer.encode_batch(list(sentences))
        order = sorted(range(len(encoded)), key=lambda index: len(encoded[index]))
        for start in range(0, len(order), BATCH):
            indexes = order[start : start + BATCH]
            tokens = [encoded[index] for index in indexes]
            for found in tokens:
                found.pad(len(tokens[-1]))
            is_real = torch.tensor([found.attention_mask for found in tokens], dtype=torch.bool)
            vectors = self._read(torch.tensor([found.ids for found in tokens]), is_real)
            yield indexes, tokens, vectors * is_real[..., None]

    def _read(self, ids: Tensor, is_real: Tensor) -> Tensor:
        word, position, kind = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        x = self._norm("embeddings", word[ids] + kind[0] + position[: ids.shape[1]])
        mask, head_count = is_real[:, None, None], self._config["num_attention_heads"]
        for layer in (f"encoder.layer.{n}" for n in range(self._config["num_hidden_layers"])):
            names = (f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))
            heads = self._linear(*names)(x).unflatten(-1, (3, head_count, -1))
            query, key, value = heads.permute(2, 0, 3, 1, 4)
            attended = F.scaled_dot_product_attention(query, key, value, mask)
            x = self._added(f"{layer}.attention.output", x, attended.transpose(1, 2).flatten(2))
            widened = F.gelu(self._linear(f"{layer}.intermediate.dense")(x))
            x = self._added(f"{layer}.output", x, widened)
        return x

    def _added(self, name: str, x: Tensor, change: Tensor) -> Tensor:
        return self._norm(name, self._linear(f"{name}.dense").add_to(x, change))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return F.layer_norm(x, [self.width], weight, bias, self._config["layer_norm_eps"])

    def _packed(self, *names: str) -> Product:
        parts = ({p: self._weights[f"{name}.{p}"] for p in ("weight", "bias")} for name in names)
        return product_of(*(SimpleNamespace(**layer) for layer in parts))


class VectorCache:
    """Encodes each distinct sentence once, and remembers the latest ones between calls."""

    def __init__(self, encode: Callable[[Sequence[str]], Tensor]) -> None:
        self._encode = encode
        self._vectors: dict[str, np.ndarray] = {}

    def __call__(self, sentences: Sequence[str]) -> Tensor:
        if new := [text for text in dict.fromkeys(sentences) if text not in self._vectors]:
            self._vectors.update(zip(new, self._encode(new).numpy(), strict=True))
        vectors = torch.from_numpy(np.stack([self._vectors[text] for text in sentences]))
        for text in list(self._vectors)[:-REMEMBERED_SENTENCES]:
            del self._vectors[text]
        return vectors


class SentenceEmbedder:
    def __init__(self, model: str = SENTENCE_ENCODER) -> None:
        self._encoder = TextEncoder(model)
        self.vectors = VectorCache(self._encode)

    def cosines(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        cosines = np.ones(len(first))
        if differ := [row for row, text in enumerate(first) if text != second[row]]:
            a, b = self.vectors([side[row] for side in (first, second) for row in differ]).chunk(2)
            cosines[differ] = (a * b).sum(1).clamp(-1, 1).numpy()
        return cosines

    def _encode(self, sentences: Sequence[str]) -> Tensor:
        embedded = torch.empty(len(sentences), self._encoder.width)
        for indexes, _, vectors in self._encoder.batches(sentences):
            embedded[indexes] = F.normalize(vectors.sum(1))
        return embedded

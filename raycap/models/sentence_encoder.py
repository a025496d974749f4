"""Sentence and token vectors from a small pretrained encoder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.models.files import fetch
from raycap.models.linear import speed_up
from raycap.models.locations import SENTENCE_ENCODER

BATCH = 64
MAX_TOKENS = 256
REMEMBERED_SENTENCES = 50_000


class TextEncoder:
    def __init__(self, model: str) -> None:
        """`model` is a hub id, with or without `@revision`."""
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        folder = fetch(model, weights=True)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self._model = speed_up(AutoModel.from_pretrained(folder, dtype=torch.float32).eval())
        self.width: int = self._model.config.hidden_size

    def batches(self, sentences: Sequence[str]) -> Iterator[tuple[list[int], Any, Tensor]]:
        """Batches of like length: the sentences' indexes, their tokens, and the tokens' vectors."""
        order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
        for start in range(0, len(order), BATCH):
            indexes = order[start : start + BATCH]
            tokens = self._tokenizer(
                [sentences[index] for index in indexes],
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                return_tensors="pt",
            )
            with torch.no_grad():
                vectors = self._model(**tokens).last_hidden_state
            yield indexes, tokens, vectors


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
        for indexes, tokens, vectors in self._encoder.batches(sentences):
            embedded[indexes] = F.normalize((vectors * tokens["attention_mask"][..., None]).sum(1))
        return embedded

"""Sentences into dependency trees, with a pretrained encoder's vector on each word."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raycap.metrics.tree_lstm.locations import PARSER, require_parser
from raycap.metrics.tree_lstm.model import ROOT, Tree
from raycap.perception.sentence_encoder import TextEncoder

MAX_CHARACTERS = 2000


class TreeMaker:
    def __init__(self, encoder: str) -> None:
        require_parser()
        import spacy

        unused = ["tagger", "attribute_ruler", "lemmatizer", "ner", "senter"]
        self._parser = spacy.load(PARSER, exclude=unused)
        self.encoder = TextEncoder(encoder)

    def __call__(self, sentences: Sequence[str]) -> list[Tree]:
        # SICK has no full stops, and an empty caption still needs one node.
        texts = [" ".join(text[:MAX_CHARACTERS].split()).rstrip(" .") or "." for text in sentences]
        parses = list(self._parser.pipe(texts, batch_size=256))
        trees = {}
        for indexes, tokens, vectors in self.encoder.batches(texts):
            for row, index in enumerate(indexes):
                pieces = torch.tensor(tokens[row].offsets)
                trees[index] = _tree(parses[index], pieces, vectors[row])
        return [trees[index] for index in range(len(texts))]


def _tree(parse: Any, pieces: Tensor, vectors: Tensor) -> Tree:
    """A word's vector is the mean over the encoder's pieces that overlap it."""
    spans = torch.tensor([(word.idx, word.idx + len(word)) for word in parse])
    overlaps = ((pieces[:, 0] < spans[:, 1:]) & (pieces[:, 1] > spans[:, :1])).float()
    # Further sentences hang from the first one's root.
    root = next(word.i for word in parse if word.head == word)
    parents = [root if word.head == word else word.head.i for word in parse]
    parents[root] = ROOT
    return Tree.of(overlaps @ vectors / overlaps.sum(1, keepdim=True).clamp(min=1), parents)

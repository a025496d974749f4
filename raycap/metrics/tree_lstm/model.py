"""A child-sum dependency Tree-LSTM with a relatedness head (Tai, Socher and Manning 2015)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

CLASSES = 5
ROOT = -1


@dataclass(frozen=True)
class Tree:
    vectors: Tensor
    """[words, width]"""
    parents: np.ndarray
    """Each word's head, or ROOT for exactly one word."""
    heights: np.ndarray
    """0 for a leaf, else one more than its highest child."""

    @classmethod
    def of(cls, vectors: Tensor, parents: Sequence[int]) -> Tree:
        heights = np.zeros(len(parents), np.int64)
        for leaf in range(len(parents)):
            word = leaf
            while (head := parents[word]) != ROOT and heights[head] <= heights[word]:
                heights[head], word = heights[word] + 1, head
        return cls(vectors, np.array(parents), heights)


class TreeLSTM(nn.Module):
    def __init__(self, width: int, memory: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.memory, self.dropout = memory, dropout
        self.from_word = nn.Linear(width, 4 * memory)  # input, output, update, forget
        self.from_children = nn.Linear(memory, 3 * memory, bias=False)
        self.forget_child = nn.Linear(memory, memory, bias=False)
        self.compare = nn.Linear(2 * memory, hidden)
        self.classify = nn.Linear(hidden, CLASSES)

    def encode(self, trees: Sequence[Tree]) -> Tensor:
        """Each root's hidden state. All words of one height, in all trees, are one step."""
        sizes = [len(tree.parents) for tree in trees]
        parents = np.concatenate([tree.parents for tree in trees])
        heights = np.concatenate([tree.heights for tree in trees])
        is_root = parents == ROOT
        parents = parents + np.repeat(np.cumsum([0, *sizes[:-1]]), sizes)
        # Words are laid out by height, so that a level is a slice.
        order = np.argsort(heights, kind="stable")
        place = np.argsort(order)
        roots = torch.from_numpy(place[is_root])
        # A root sends its state to a spare row that nothing reads.
        heads = torch.from_numpy(np.where(is_root, len(order), place[parents])[order])
        words = torch.cat([tree.vectors for tree in trees])[order]
        gates, forget = self.from_word(F.dropout(words, self.dropout, self.training)).split(
            3 * self.memory, 1
        )
        head_forget = F.pad(forget, (0, 0, 0, 1))[heads]

        levels = np.bincount(heights).tolist()
        from_below = gates.new_zeros(len(order) + 1, 2 * self.memory)
        states, start = [], 0
        for word_gates, head, head_gate in zip(
            gates.split(levels), heads.split(levels), head_forget.split(levels), strict=True
        ):
            child_states, kept = from_below[start : start + len(head)].chunk(2, 1)
            write, show, update = (word_gates + self.from_children(child_states)).chunk(3, 1)
            cell = write.sigmoid() * update.tanh() + kept
            state = show.sigmoid() * cell.tanh()
            passed = (head_gate + self.forget_child(state)).sigmoid() * cell
            from_below = from_below.index_add(0, head, torch.cat([state, passed], 1))
            states.append(state)
            start += len(head)
        return torch.cat(states)[roots]

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Log-probabilities of the scores 1 to 5, for pairs of encoded sentences."""
        features = torch.cat([first * second, (first - second).abs()], 1)
        return self.classify(self.compare(features).sigmoid()).log_softmax(1)

    def relatedness(self, first: Tensor, second: Tensor) -> Tensor:
        return self(first, second).exp() @ torch.arange(1.0, CLASSES + 1)

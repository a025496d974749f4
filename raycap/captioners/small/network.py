"""A transformer encoder-decoder over frozen image features."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from raycap.captioners.small.design import END, UNKNOWN, Design

HEAD_WIDTH, POSITIONS, DROPOUT = 32, 64, 0.15
POSITION_NUMBERS = 8
PADDING = -100

KeysValues = tuple[Tensor, Tensor]


class Memory(NamedTuple):
    """What the decoder sees of each image."""

    layers: list[KeysValues]
    present: Tensor
    offset: Tensor
    """Added to every word: a region's context and position."""

    def of_rows(self, rows: Tensor) -> Memory:
        layers = [(keys[rows], values[rows]) for keys, values in self.layers]
        return Memory(layers, self.present[rows], self.offset[rows])


class Packed(NamedTuple):
    """Each image's sentences end to end in one row, so that its features are read once."""

    tokens: Tensor
    targets: Tensor
    positions: Tensor
    sentence: Tensor

    @classmethod
    def of(cls, rows: Sequence[Sequence[Sequence[int]]], device: torch.device | str) -> Packed:
        cells = [
            torch.tensor(
                [
                    (token, target, position, number)
                    for number, said in enumerate(sentences)
                    for position, (token, target) in enumerate(
                        zip([END, *said], [*said, END], strict=True)
                    )
                ]
            )
            for sentences in rows
        ]
        tokens, targets, positions, sentence = (
            pad_sequence(cells, True, PADDING).to(device).unbind(-1)
        )
        return cls(tokens.clamp(min=0), targets, positions.clamp(min=0), sentence)


def _heads(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)


def _dropout(x: Tensor, training: bool) -> Tensor:
    """Takes eight draws from each random number; drawing is what dropout costs on a CPU."""
    if not training:
        return x
    draws = torch.empty(x.numel() // 8, dtype=torch.long, device=x.device).random_(-(2**63), None)
    return x * ((draws.view(torch.uint8).view(x.shape) >= 256 * DROPOUT).to(x) / (1 - DROPOUT))


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(width), nn.Linear(width, width)
        self.key_value, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def keys_values(self, x: Tensor) -> KeysValues:
        keys, values = map(_heads, self.key_value(x).chunk(2, -1))
        return keys.contiguous(), values.contiguous()

    def forward(self, normed: Tensor, seen: KeysValues, mask: Tensor) -> Tensor:
        # Written out, because on a CPU torch's fused attention is far slower on rows this short.
        scores = _heads(self.query(normed) * HEAD_WIDTH**-0.5) @ seen[0].mT
        attended = scores.add_(torch.where(mask, 0.0, -torch.inf).to(scores)).softmax(-1) @ seen[1]
        return _dropout(self.out(attended.transpose(1, 2).flatten(2)), self.training)


class _Layer(nn.Module):
    def __init__(self, width: int, *, looks: bool) -> None:
        super().__init__()
        self.own, self.image = _Attention(width), _Attention(width) if looks else None
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 3 * width),
            nn.ReLU(),
            nn.Linear(3 * width, width),
        )

    def forward(
        self,
        x: Tensor,
        mask: Tensor,
        earlier: KeysValues | None = None,
        image: tuple[KeysValues, Tensor] | None = None,
    ) -> tuple[Tensor, KeysValues]:
        keys, values = self.own.keys_values(normed := self.own.norm(x))
        if earlier:
            keys, values = torch.cat([earlier[0], keys], 2), torch.cat([earlier[1], values], 2)
        x = x + self.own(normed, (keys, values), mask)
        if image and self.image:
            x = x + self.image(self.image.norm(x), *image)
        return x + _dropout(self.mlp(x), self.training), (keys, values)


class Network(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        width = design.width
        self.project = nn.Linear(design.feature_width, width)
        self.places = nn.Parameter(0.02 * torch.randn(design.feature_tokens, width))
        self.encoder, self.encoder_norm = _Layer(width, looks=False), nn.LayerNorm(width)
        self.words = nn.Parameter(width**-0.5 * torch.randn(len(design.vocabulary), width))
        self.word_bias = nn.Parameter(torch.zeros(len(design.vocabulary)))
        self.positions = nn.Parameter(0.2 * torch.randn(POSITIONS, width))
        self.decoder = nn.ModuleList(_Layer(width, looks=True) for _ in range(design.layers))
        self.norm = nn.LayerNorm(width)
        self.context = _silent(design.feature_width, width) if design.context else None
        self.position = _silent(POSITION_NUMBERS, width) if design.position else None

    def look(self, features: Tensor, conditions: Tensor | None = None) -> Memory:
        """A region's `conditions` are the whole image's mean feature, and then its position."""
        present = features.any(-1)[:, None, None]
        x = self.project(F.layer_norm(features, features.shape[-1:])) + self.places
        x = self.encoder_norm(self.encoder(_dropout(x, self.training), present)[0])
        offset = x.new_zeros(len(x), x.shape[-1])
        if conditions is not None:
            whole, place = conditions[:, :-POSITION_NUMBERS], conditions[:, -POSITION_NUMBERS:]
            if self.context:
                offset = offset + self.context(F.layer_norm(whole, whole.shape[-1:]))
            if self.position:
                offset = offset + self.position(4 * place)
        seen = [layer.image.keys_values(x) for layer in self.decoder]  # type: ignore[union-attr,operator]
        return Memory(seen, present, offset[:, None])

    def write(
        self,
        tokens: Tensor,
        positions: Tensor,
        mask: Tensor,
        memory: Memory | None,
        cache: Sequence[KeysValues] = (),
    ) -> tuple[Tensor, list[KeysValues]]:
        x = F.embedding(tokens, self.words) * self.words.shape[1] ** 0.5 / 2
        x = x + F.embedding(positions.clamp(max=POSITIONS - 1), self.positions)
        x = _dropout(x, self.training) + (memory.offset if memory else 0)
        kept = []
        for n, layer in enumerate(self.decoder):
            image = memory and (memory.layers[n], memory.present)
            x, seen = layer(x, mask, cache[n] if cache else None, image)
            kept.append(seen)
        return self.norm(x), kept

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.words, self.word_bias).float()

    def forward(
        self,
        text: Packed,
        features: Tensor | None,
        conditions: Tensor | None = None,
        smoothing: float = 0.0,
    ) -> Tensor:
        """Each token's loss, [rows, tokens], and zero for padding. Without features, text alone."""
        memory = None if features is None else self.look(features, conditions)
        mask = (text.sentence[:, :, None] == text.sentence[:, None]).tril()[:, None]
        hidden, real = self.write(text.tokens, text.positions, mask, memory)[0], text.targets >= 0
        losses = F.cross_entropy(
            self.logits(hidden[real]),
            text.targets[real],
            reduction="none",
            label_smoothing=smoothing,
        )
        return losses.new_zeros(real.shape).masked_scatter(real, losses)


def _silent(inputs: int, width: int) -> nn.Module:
    """It starts at zero, so that a region model starts as the captioner that it came from."""
    last = nn.Linear(width, width)
    for weight in last.parameters():
        nn.init.zeros_(weight)
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), last)


class Rows:
    """The network as a `Stepper`."""

    def __init__(self, network: Network, memory: Memory) -> None:
        self._network, self._memory, self._cache = network, memory, list[KeysValues]()

    @classmethod
    def begin(
        cls, network: Network, features: Tensor, conditions: Tensor | None = None
    ) -> tuple[Rows, Tensor]:
        rows = cls(network, network.look(features, conditions))
        return rows, rows.step(torch.full((len(features), 1), END, device=features.device))[:, 0]

    def step(self, tokens: Tensor) -> Tensor:
        before = self._cache[0][0].shape[2] if self._cache else 0
        seen = torch.arange(before + tokens.shape[1], device=tokens.device)
        mask = seen <= seen[before:, None]
        hidden, self._cache = self._network.write(
            tokens, seen[before:], mask, self._memory, self._cache
        )
        return self._network.logits(hidden)

    def keep(self, rows: Sequence[int]) -> None:
        index = torch.tensor(rows, device=self._memory.offset.device)
        self._memory = self._memory.of_rows(index)
        self._cache = [(keys[index], values[index]) for keys, values in self._cache]

    def copy(self) -> Rows:
        return copy.copy(self)

    def adjust(self, scores: Tensor) -> Tensor:
        return scores.index_fill(1, torch.tensor([UNKNOWN], device=scores.device), -torch.inf)

"""Greedy decoding and draft checking, over any model that can take one step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class Stepper(Protocol):
    def step(self, tokens: Sequence[int]) -> Tensor:
        """Appends a token to each row, and returns the next logits, [rows, vocabulary]."""

    def drop(self, row: int) -> None:
        """Removes a row. The last row takes its index."""


@dataclass(frozen=True)
class Stop:
    end_tokens: frozenset[int]
    max_tokens: int

    def reached(self, tokens: Sequence[int]) -> bool:
        return tokens[-1] in self.end_tokens or len(tokens) >= self.max_tokens


@dataclass
class Hypothesis:
    tokens: list[int]
    logprob: float


def token_logprobs(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.gather(-1, tokens[..., None])[..., 0] - logits.logsumexp(-1)


def check_draft(logits: Tensor, draft: Sequence[int]) -> tuple[Hypothesis, float]:
    """Reads one teacher-forced pass, in which `logits[i]` predicts `draft[i]`.

    Returns what greedy decoding gives up to and including its first departure from the draft, and
    the draft's log-probability. An empty draft gives the first token.
    """
    best = logits.argmax(-1)
    tokens = best.tolist()
    agreed = next((i for i, token in enumerate(draft) if token != tokens[i]), len(tokens) - 1)
    chosen = float(token_logprobs(logits, best)[: agreed + 1].sum())
    drafted = torch.tensor(draft, dtype=torch.long, device=logits.device)
    draft_logprob = float(token_logprobs(logits[: len(draft)], drafted).sum())
    return Hypothesis(tokens[: agreed + 1], chosen), draft_logprob


def finish_greedily(model: Stepper, hypotheses: Sequence[Hypothesis], stop: Stop) -> None:
    """Extends each hypothesis to its end. Row i of `model` has seen all but its last token."""
    live = list(hypotheses)
    while True:
        for row in reversed(range(len(live))):
            if stop.reached(live[row].tokens):
                model.drop(row)
                live[row] = live[-1]
                live.pop()
        if not live:
            return
        logits = model.step([hypothesis.tokens[-1] for hypothesis in live])
        best = logits.argmax(-1)
        logprobs = token_logprobs(logits, best).tolist()
        for hypothesis, token, logprob in zip(live, best.tolist(), logprobs, strict=True):
            hypothesis.tokens.append(token)
            hypothesis.logprob += logprob

"""Greedy and beam decoding, scoring and draft checking, over any model that can take a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

# Reading a token back stalls a GPU, so there it takes several steps before anyone looks.
STEPS_AHEAD = {"cpu": 1, "cuda": 4}
# Removing rows moves the cache, so finished ones stay until they are this share of the batch.
IDLE_SHARE = 0.25

Tokens = Sequence[int]
Constraint = Callable[[Sequence[Tokens], Tensor], Tensor]
"""From what each row has written, and [rows, vocabulary] scores, the scores to choose by."""


class Stepper(Protocol):
    """Rows that have read a prompt."""

    def step(self, tokens: Tensor) -> Tensor:
        """Appends [rows, n] tokens, and returns the logits after each, [rows, n, vocabulary]."""

    def keep(self, rows: Sequence[int]) -> None:
        """Row i becomes what `rows[i]` was. Rows may be left out or repeated."""

    def copy(self) -> Stepper: ...

    def adjust(self, scores: Tensor) -> Tensor:
        """The next token's scores under the model's own rules, such as a repetition penalty."""


@runtime_checkable
class Ragged(Stepper, Protocol):
    """Rows that may differ in length, and can take tokens back once they have been joined."""

    def join(self, others: Sequence[Any]) -> None:
        """Takes over their rows, after its own."""

    def check(self, logits: Tensor, drafts: Sequence[Tokens]) -> list[Checked]:
        """Reads each row's draft in one pass, and keeps as much as greedy decoding would write."""


@dataclass(frozen=True)
class Stop:
    end_tokens: frozenset[int]
    max_tokens: int

    def reached(self, tokens: Tokens) -> bool:
        return bool(tokens) and (tokens[-1] in self.end_tokens or len(tokens) >= self.max_tokens)


@dataclass(frozen=True)
class Beams:
    """The last two are transformers' settings of the same names."""

    width: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False


@dataclass
class Hypothesis:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


Checked = tuple[Hypothesis, list[float]]
"""What greedy decoding writes up to its first departure from a draft, and the draft's scores."""


def token_logprobs(logits: Tensor, tokens: Tensor) -> Tensor:
    return logits.gather(-1, tokens[..., None])[..., 0] - logits.logsumexp(-1)


def _on(like: Tensor, tokens: Any) -> Tensor:
    return torch.tensor(tokens, dtype=torch.long).to(like.device, non_blocking=True)


def padded(rows: Sequence[Tokens], like: Tensor) -> Tensor:
    longest = max(map(len, rows))
    return _on(like, [[*row, *[row[-1]] * (longest - len(row))] for row in rows])


def check_drafts(
    logits: Tensor, drafts: Sequence[Tokens], best: Tensor | None = None
) -> list[Checked]:
    """Reads a teacher-forced pass: `logits` predict the drafts' tokens, laid end to end.

    `best` is the choice at each, if a model has rules of its own. An empty draft takes one row of
    logits, and gives a first token.
    """
    best = logits.argmax(-1) if best is None else best
    both = torch.stack([best, _on(logits, [t for draft in drafts for t in draft or [0]])], 1)
    logprobs = logits.gather(1, both) - logits.logsumexp(-1, keepdim=True)
    (chosen, drafted), tokens = logprobs.T.tolist(), best.tolist()
    checked, start = [], 0
    for draft in drafts:
        last = max(1, len(draft)) - 1
        agreed = next((i for i, token in enumerate(draft) if token != tokens[start + i]), last)
        kept = slice(start, start + agreed + 1)
        checked.append(
            (Hypothesis(tokens[kept], chosen[kept]), drafted[start : start + len(draft)])
        )
        start += last + 1
    return checked


def score(model: Stepper, logits: Tensor, targets: Sequence[Tokens]) -> list[list[float]]:
    """Each token's log-probability, in one pass. `logits` are those after each row's prompt."""
    tokens = padded(targets, logits)
    logprobs = token_logprobs(logits, tokens[:, 0])[:, None]
    if tokens.shape[1] > 1:
        later = token_logprobs(model.step(tokens[:, :-1]), tokens[:, 1:])
        logprobs = torch.cat([logprobs, later], 1)
    return [row[: len(target)] for row, target in zip(logprobs.tolist(), targets, strict=True)]


def decode(
    model: Stepper, logits: Tensor, stop: Stop, beams: Beams, constraint: Constraint | None = None
) -> list[Hypothesis]:
    """A caption for each row. Beam search leaves out the log-probabilities."""
    if beams.width > 1:
        return _beam_search(model, logits, stop, beams, constraint)
    written = [Hypothesis() for _ in logits]
    _extend(written, [_choose(model, logits, written, constraint)], stop)
    finish_greedily(model, written, stop, logits.device, constraint)
    return written


def finish_greedily(
    model: Stepper,
    hypotheses: Sequence[Hypothesis],
    stop: Stop,
    device: torch.device,
    constraint: Constraint | None = None,
) -> None:
    """Extends each hypothesis to its end. Row i of `model` has seen all but its last token."""
    rows = list(hypotheses)
    while going := [row for row, written in enumerate(rows) if not stop.reached(written.tokens)]:
        if len(going) <= (1 - IDLE_SHARE) * len(rows):
            model.keep(order := _fewest_moves(going))
            rows = [rows[row] for row in order]
        tokens, steps = torch.tensor([written.tokens[-1] for written in rows], device=device), []
        room = stop.max_tokens - min(len(h.tokens) for h in rows if not stop.reached(h.tokens))
        for _ in range(1 if constraint else min(room, STEPS_AHEAD[device.type])):
            steps.append(_choose(model, model.step(tokens[:, None])[:, 0], rows, constraint))
            tokens = steps[-1][0]
        _extend(rows, steps, stop)


def _fewest_moves(rows: Sequence[int]) -> list[int]:
    """The same rows, each in its own place where that place remains."""
    staying, moving = set(rows), [row for row in rows if row >= len(rows)]
    return [place if place in staying else moving.pop() for place in range(len(rows))]


def _choose(
    model: Stepper, logits: Tensor, rows: Sequence[Hypothesis], constraint: Constraint | None
) -> tuple[Tensor, Tensor]:
    scores = model.adjust(logits)
    if constraint:
        scores = constraint([written.tokens for written in rows], scores)
    best = scores.argmax(-1)
    return best, token_logprobs(logits, best)


def _extend(rows: Sequence[Hypothesis], steps: Sequence[tuple[Tensor, Tensor]], stop: Stop) -> None:
    tokens, logprobs = (torch.stack(part, 1).tolist() for part in zip(*steps, strict=True))
    for written, *new in zip(rows, tokens, logprobs, strict=True):
        for token, logprob in zip(*new, strict=True):
            if not stop.reached(written.tokens):
                written.tokens.append(token)
                written.logprobs.append(logprob)


def _beam_search(
    model: Stepper, logits: Tensor, stop: Stop, beams: Beams, constraint: Constraint | None
) -> list[Hypothesis]:
    """Chooses as transformers' beam search does."""
    # Enough candidates that a full beam is left if every row tries to end.
    wanted = max(2, 1 + len(stop.end_tokens)) * beams.width
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in logits]
    rows: list[tuple[int, float, list[int]]] = [(item, 0.0, []) for item in range(len(logits))]
    while True:
        scores = model.adjust(logits.log_softmax(-1))
        if constraint:
            scores = constraint([tokens for _, _, tokens in rows], scores)
        scores = scores + scores.new_tensor([total for _, total, _ in rows])[:, None]
        top = scores.topk(min(wanted, scores.shape[1]))
        candidates: dict[int, list[tuple[float, int, list[int]]]] = {}
        for row, (totals, tokens) in enumerate(zip(*(t.tolist() for t in top), strict=True)):
            item, _, written = rows[row]
            found = zip(totals, tokens, strict=True)
            candidates.setdefault(item, []).extend((s, row, [*written, t]) for s, t in found)
        rows, sources = [], []
        for item, its in candidates.items():
            best = sorted(its, key=lambda candidate: -candidate[0])[:wanted]
            for total, row, tokens in _advance(best, finished[item], stop, beams):
                rows.append((item, total, tokens))
                sources.append(row)
        if not rows:
            return [Hypothesis(ends[0][1]) for ends in finished]
        model.keep(sources)
        logits = model.step(_on(logits, [tokens[-1:] for _, _, tokens in rows]))[:, 0]


def _advance(
    candidates: list[tuple[float, int, list[int]]],
    finished: list[tuple[float, list[int]]],
    stop: Stop,
    beams: Beams,
) -> list[tuple[float, int, list[int]]]:
    """Files one item's candidates that end, and returns those worth going on with."""
    length = len(candidates[0][2])
    ending = [c for c in candidates[: beams.width] if stop.reached(c[2])]
    finished += [(total / length**beams.length_penalty, tokens) for total, _, tokens in ending]
    finished.sort(key=lambda end: -end[0])
    del finished[beams.width :]
    going = [c for c in candidates if not stop.reached(c[2])][: beams.width]
    if going and len(finished) == beams.width:
        if beams.early_stopping == "never" and beams.length_penalty > 0:
            length = stop.max_tokens
        hope = going[0][0] / length**beams.length_penalty
        if beams.early_stopping is True or hope <= finished[-1][0]:
            return []
    return going


class Blend:
    """Several steppers as one, by a weighted sum of their logits: a product of experts."""

    def __init__(self, parts: Sequence[Stepper], weights: Sequence[float]) -> None:
        self._parts, self._weights = parts, weights

    def mixed(self, logits: Sequence[Tensor]) -> Tensor:
        return torch.stack([w * its for w, its in zip(self._weights, logits, strict=True)]).sum(0)

    def step(self, tokens: Tensor) -> Tensor:
        return self.mixed([part.step(tokens) for part in self._parts])

    def keep(self, rows: Sequence[int]) -> None:
        for part in self._parts:
            part.keep(rows)

    def copy(self) -> Blend:
        return Blend([part.copy() for part in self._parts], self._weights)

    def adjust(self, scores: Tensor) -> Tensor:
        return self._parts[0].adjust(scores)

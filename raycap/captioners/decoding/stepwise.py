"""Captions and scores from any local model: each view is encoded once, for both."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from raycap.captioners.decoding.search import (
    Beams,
    Hypothesis,
    Ragged,
    Stepper,
    Stop,
    Tokens,
    decode,
    finish_greedily,
    score,
)
from raycap.captioners.interface import Caption, Reply, Request, View
from raycap.schema import Pixels

Ask = Callable[[Sequence[int], str | None, str], tuple[Stepper, Tensor]]
"""From which photos to show, a prompt and the answer's opening: one row, and its logits."""


class Local(Protocol):
    """A model whose weights are at hand."""

    stop: Stop

    def begin(self, views: Sequence[View]) -> tuple[Stepper, Tensor]:
        """A row for each of these views, which have one shape, and its first token's logits."""

    def converse(self, photos: Sequence[Pixels]) -> Ask:
        """A model that takes no questions looks at the last photo shown, and no more."""

    def text(self, tokens: Tokens) -> str:
        """Unstripped, so that a longer caption starts with a shorter one's text."""

    def tokens(self, text: str) -> list[int]: ...


def caption_of(model: Local, tokens: Tokens, original_logprobs: Sequence[float]) -> Caption:
    truncated = tokens[-1] not in model.stop.end_tokens
    return Caption(model.text(tokens).strip(), tuple(tokens), truncated, tuple(original_logprobs))


def batches(views: Sequence[View], size: int) -> Iterator[list[View]]:
    """Views of one shape go together, so that no padding can touch an image."""
    by_shape = defaultdict(list)
    for view in views:
        by_shape[tuple(part.array.shape for part in view.parts.values())].append(view)
    for same in by_shape.values():
        yield from (same[start : start + size] for start in range(0, len(same), size))


class _Begun(NamedTuple):
    views: list[View]
    rows: Stepper
    logits: Tensor


class Stepwise:
    def __init__(self, model: Local, beams: Beams) -> None:
        self.model, self._beams = model, beams

    @torch.inference_mode()
    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        original_of = {view: r.original for r in requests for view in (r.original, *r.variants)}
        found = {r.original: r.known for r in requests if r.known}
        fresh = [r.original for r in requests if not r.known]
        variants = [view for request in requests for view in request.variants]
        begun = self._begin(fresh + variants)
        # Drafts must wait for their originals, and on a GPU a step of few rows takes as long as one
        # of many. So there, originals and variants are written side by side.
        if (
            begun
            and isinstance(begun[0].rows, Ragged)
            and self._beams.width == 1
            and not (fresh and begun[0].logits.is_cuda)
        ):
            self._write_from_drafts(begun[0], original_of, found)
        else:
            self._write_then_score(begun, original_of, found)
        return [Reply(found[r.original], [found[view] for view in r.variants]) for r in requests]

    def _begin(self, views: Sequence[View]) -> list[_Begun]:
        """Each shape is encoded apart. Then all go on as one batch, if the model's rows can."""
        begun = [_Begun(batch, *self.model.begin(batch)) for batch in batches(views, len(views))]
        if not begun or not isinstance(rows := begun[0].rows, Ragged):
            return begun
        rows.join([other.rows for other in begun[1:]])
        joined = [view for part in begun for view in part.views]
        return [_Begun(joined, rows, torch.cat([part.logits for part in begun]))]

    def _write_from_drafts(
        self, begun: _Begun, original_of: dict[View, View], found: dict[View, Caption]
    ) -> None:
        """One pass scores the original's caption on a variant, and checks it as a draft."""
        (views, rows, logits), stop = begun, self.model.stop
        if fresh := [row for row, view in enumerate(views) if original_of[view] is view]:
            (originals := rows.copy()).keep(fresh)
            written = decode(originals, logits[fresh], stop, self._beams)
            for row, done in zip(fresh, written, strict=True):
                found[views[row]] = caption_of(self.model, done.tokens, done.logprobs)
        if rest := [row for row, view in enumerate(views) if view not in found]:
            rows.keep(rest)
            drafts = [found[original_of[views[row]]].tokens for row in rest]
            checked = cast(Ragged, rows).check(logits[rest], drafts)
            finish_greedily(rows, [start for start, _ in checked], stop, logits.device)
            for row, (done, logprobs) in zip(rest, checked, strict=True):
                found[views[row]] = caption_of(self.model, done.tokens, logprobs)

    def _write_then_score(
        self, begun: Sequence[_Begun], original_of: dict[View, View], found: dict[View, Caption]
    ) -> None:
        written: dict[View, Hypothesis] = {}
        for views, rows, logits in begun:
            done = decode(rows.copy(), logits, self.model.stop, self._beams)
            written.update(zip(views, done, strict=True))
        for views, rows, logits in begun:
            originals = [original_of[view] for view in views]
            targets = [list((found.get(view) or written[view]).tokens) for view in originals]
            logprobs = {
                row: written[view].logprobs
                for row, view in enumerate(views)
                if written[view].logprobs and written[view].tokens == targets[row]
            }
            if unscored := [row for row in range(len(views)) if row not in logprobs]:
                rows.keep(unscored)
                scores = score(rows, logits[unscored], [targets[row] for row in unscored])
                logprobs.update(zip(unscored, scores, strict=True))
            for row, view in enumerate(views):
                found[view] = caption_of(self.model, written[view].tokens, logprobs[row])


@torch.inference_mode()
def likelihoods(
    model: Local, views: Sequence[View], targets: Sequence[Tokens], at_once: int
) -> list[list[list[float]]]:
    """[view][target][token]. Each view is encoded once for all targets."""
    found = {}
    for batch in batches(views, max(1, at_once // len(targets))):
        rows, logits = model.begin(batch)
        scores: list[list[float]] = []
        pairs = [(row, target) for row in range(len(batch)) for target in targets]
        for start in range(0, len(pairs), at_once):
            order, wanted = zip(*pairs[start : start + at_once], strict=True)
            (some := rows.copy() if start + at_once < len(pairs) else rows).keep(order)
            scores += score(some, logits[list(order)], wanted)
        for row, view in enumerate(batch):
            found[view] = scores[row * len(targets) : (row + 1) * len(targets)]
    return [found[view] for view in views]


@dataclass
class LocalLikelihoods:
    model: Local
    at_once: int

    def of_opening(self, views: Sequence[View], word: str) -> list[float]:
        """In any of its cases, since models differ in how they begin."""
        forms = (word.capitalize(), word.lower(), word.upper())
        targets = list(dict.fromkeys(tuple(self.model.tokens(form)) for form in forms))
        found = likelihoods(self.model, views, targets, self.at_once)
        return [float(np.logaddexp.reduce(list(map(sum, of_view)))) for of_view in found]

    def of_tokens(self, view: View, tokens: Tokens) -> list[float]:
        return likelihoods(self.model, [view], [tokens], 1)[0][0]

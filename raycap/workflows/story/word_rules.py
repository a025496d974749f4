"""Greedy decoding under a rule about whole words."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from raycap.captioners.decoding.search import Beams, Stepper, Stop, Tokens, decode
from raycap.words import word_spans, words

Blocked = Callable[[str, Sequence[str]], bool]
"""Whether a word may not follow these earlier words of its sentence."""

# After so many blocked words in one place, the sentence ends there.
MAX_REFUSALS = 24


def decode_words(
    model: Stepper, logits: Tensor, stop: Stop, text: Callable[[Tokens], str], blocked: Blocked
) -> list[int]:
    """A word is judged once it is whole, so "cat" never blocks "cattle", nor is "cat" misspelt.

    If it is blocked, decoding goes back to its first piece and takes the next best one there.
    """
    refused: dict[tuple[int, ...], list[int]] = defaultdict(list)
    kept: list[int] = []
    ends = sorted(stop.end_tokens)

    def fault(tokens: Tokens, *, is_whole: bool) -> int | None:
        """The first token of the first blocked word."""
        written, earlier = text(tokens), list[str]()
        for start, end in word_spans(written):
            for word in words(written[start:end]) if is_whole or end < len(written) else ():
                if blocked(word, earlier):
                    lengths = [len(text(tokens[: n + 1])) for n in range(len(tokens))]
                    return min(bisect_right(lengths, start), len(tokens) - 1)
                earlier.append(word)
        return None

    def steer(rows: Sequence[Tokens], scores: Tensor) -> Tensor:
        tokens, scores = (*kept, *rows[0]), scores.clone()
        if len(refused[tokens]) >= MAX_REFUSALS or fault(tokens, is_whole=False) is not None:
            scores[0, ends] = scores.nan_to_num(neginf=0).max() + 1
        else:
            scores[0, refused[tokens]] = -torch.inf
        return scores

    while True:
        rows, first = model.copy(), logits
        if kept:
            first = rows.step(torch.tensor([kept], device=logits.device))[:, -1]
        rest = replace(stop, max_tokens=stop.max_tokens - len(kept))
        tokens = kept + decode(rows, first, rest, Beams(), steer)[0].tokens
        if (place := fault(tokens, is_whole=True)) is None:
            return tokens
        kept = tokens[:place]
        refused[tuple(kept)].append(tokens[place])

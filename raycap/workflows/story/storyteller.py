"""One sentence at a time about a set of photos, each of which is encoded once."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch

from raycap.captioners.decoding.search import Beams, Blend, Stepper, decode, score
from raycap.captioners.decoding.stepwise import Local
from raycap.captioners.interface import Reading
from raycap.schema import Pixels
from raycap.workflows.story.word_rules import Blocked, decode_words


class Storyteller:
    def __init__(self, model: Local, photos: Sequence[Pixels], takes_questions: bool) -> None:
        self._model, self.takes_questions = model, takes_questions
        with torch.inference_mode():
            self._ask = model.converse(photos)
        marks = (model.tokens(f"a{mark}")[-1] for mark in ".!?")
        closing = {token for token in marks if model.text([token]).strip() in (".", "!", "?")}
        self._stop = replace(model.stop, end_tokens=model.stop.end_tokens | closing)
        self._described = cache(self._describe)
        self.likelihood = cache(self._likelihood)

    def description(self, photo: int) -> str:
        """In isolation, with the model's own prompt."""
        return self._model.text(self._described(photo)[0]).strip()

    @torch.inference_mode()
    def sentence(
        self, readings: Sequence[Reading], beams: int = 1, blocked: Blocked | None = None
    ) -> str:
        """What follows the openings, with any space before it."""
        parts, firsts = zip(*(self._ask(*reading[:3]) for reading in readings), strict=True)
        rows = Blend(parts, [reading.weight for reading in readings])
        logits = rows.mixed(firsts)
        if blocked:
            tokens = decode_words(rows, logits, self._stop, self._model.text, blocked)
        else:
            tokens = decode(rows, logits, self._stop, Beams(beams, early_stopping=True))[0].tokens
        # After a first word, since some tokenizers drop the space that a text starts with.
        before = self._model.tokens("a")
        whole = self._model.text([*before, *tokens])
        return re.sub(r"\s+", " ", whole[len(self._model.text(before)) :])

    @torch.inference_mode()
    def _describe(self, photo: int) -> tuple[list[int], Stepper, torch.Tensor]:
        """Its tokens, the row before any of them, and the logits before each."""
        rows, logits = self._ask([photo], None, "")
        tokens = decode(rows.copy(), logits, self._stop, Beams())[0].tokens
        if len(tokens) > 1:
            later = rows.copy().step(torch.tensor([tokens[:-1]], device=logits.device))[0]
            logits = torch.cat([logits, later])
        return tokens, rows, logits.log_softmax(-1)

    @torch.inference_mode()
    def _likelihood(self, photo: int, word: str) -> float:
        """The probability of the whole word at the best place in the photo's own description."""
        tokens, rows, logprobs = self._described(photo)
        if not (pieces := self._model.tokens(word)):
            return 0.0
        place = int(logprobs[:, pieces[0]].argmax())
        total = float(logprobs[place, pieces[0]])
        if len(pieces) > 1 and place + len(pieces) <= self._stop.max_tokens:
            total = sum(score(rows.copy(), logprobs[:1], [tokens[:place] + pieces])[0][place:])
        return math.exp(total)

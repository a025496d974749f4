"""A captioner that is only transformers' `generate`, a view at a time, by its public names.

It is slow, and is what raycap's own paths are checked against and fall back to.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from raycap.captioners.decoding.search import Stepper, Stop, Tokens, token_logprobs
from raycap.captioners.decoding.stepwise import Ask, caption_of
from raycap.captioners.hf.generic import as_inputs
from raycap.captioners.interface import Caption, Reply, Request, View
from raycap.captioners.prompting import Prompter
from raycap.schema import Pixels

Arrays = Mapping[str, np.ndarray]


class _Forcing:
    """A logits processor that notes where the answer starts, and dictates its first tokens."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self.start = tokens, 0

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        self.start = self.start or ids.shape[1]
        if (place := ids.shape[1] - self.start) < len(self._tokens):
            scores = torch.full_like(scores, -torch.inf)
            scores[:, self._tokens[place]] = 0
        return scores


class Plain:
    def __init__(self, model: Any, prompter: Prompter, stop: Stop, beams: int = 1) -> None:
        self._model, self._prompter, self.stop, self._beams = model, prompter, stop, beams
        self.text, self.tokens = prompter.text, prompter.tokens

    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        replies = []
        for request in requests:
            original = request.known or self._caption(request.original, None)
            variants = [self._caption(view, original.tokens) for view in request.variants]
            replies.append(Reply(original, variants))
        return replies

    def _caption(self, view: View, original: Tokens | None) -> Caption:
        arrays = _arrays(view)
        tokens, logits = self._generate(arrays, (), self.stop.max_tokens, self._beams)
        original = list(original or tokens)
        if self._beams > 1 or tokens != original:
            logits = self.logits(arrays, original[:-1])
        logprobs = token_logprobs(logits, torch.tensor(original, device=logits.device))
        return caption_of(self, tokens, logprobs.tolist())

    def logits(self, arrays: Arrays, tokens: Tokens) -> Tensor:
        """After the prompt, and after each of these tokens."""
        logits = self._generate(arrays, tokens, len(tokens) + 1, 1)[1]
        # It stops at an end token. What follows one is padding, whose logits nobody reads.
        return torch.cat([logits, logits[-1:].expand(len(tokens) + 1 - len(logits), -1)])

    def _generate(
        self, arrays: Arrays, forced: Tokens, length: int, beams: int
    ) -> tuple[list[int], Tensor]:
        output = self._model.generate(
            **as_inputs(arrays, self._model),
            max_new_tokens=length,
            do_sample=False,
            num_beams=beams,
            num_return_sequences=1,
            logits_processor=[forcing := _Forcing(forced)],
            return_dict_in_generate=True,
            output_logits=True,
        )
        return output.sequences[0, forcing.start :].tolist(), torch.cat(output.logits).float()

    def begin(self, views: Sequence[View]) -> tuple[Stepper, Tensor]:
        return self._begin(list(map(_arrays, views)))

    def converse(self, photos: Sequence[Pixels]) -> Ask:
        def ask(shown: Sequence[int], prompt: str | None, opening: str) -> tuple[Stepper, Tensor]:
            images = [Image.fromarray(photos[n]) for n in shown]
            inputs = self._prompter.inputs(images, prompt, opening)
            return self._begin([{name: tensor.numpy() for name, tensor in inputs.items()}])

        return ask

    def _begin(self, prompts: list[Arrays]) -> tuple[Stepper, Tensor]:
        return _Rows(self, prompts), torch.cat([self.logits(prompt, ()) for prompt in prompts])


def _arrays(view: View) -> Arrays:
    return {name: part.array for name, part in view.parts.items()}


class _Rows:
    """Keeps no cache: each step reads everything again."""

    def __init__(self, model: Plain, prompts: list[Arrays]) -> None:
        self._model = model
        self._rows: list[tuple[Arrays, list[int]]] = [(prompt, []) for prompt in prompts]

    def step(self, tokens: Tensor) -> Tensor:
        both = zip(self._rows, tokens.tolist(), strict=True)
        self._rows = [(prompt, written + new) for (prompt, written), new in both]
        return torch.stack([self._model.logits(*row)[-tokens.shape[1] :] for row in self._rows])

    def keep(self, rows: Sequence[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def copy(self) -> _Rows:
        return copy.copy(self)

    def adjust(self, scores: Tensor) -> Tensor:
        return scores

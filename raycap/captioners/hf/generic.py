"""Any transformers captioner, through its own processor, one step at a time.

All use of transformers' private names is here.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers.utils import ModelOutput

from raycap.captioners.decoding.search import Stepper, Stop
from raycap.captioners.decoding.stepwise import Ask
from raycap.captioners.interface import Part, View, WholeImages, size_of
from raycap.captioners.prompting import Prompter
from raycap.nn.devices import to_device
from raycap.nn.linear import speed_up
from raycap.schema import Pixels


class ProcessorInputs(WholeImages):
    def __init__(self, prompter: Prompter) -> None:
        self._prompter = prompter

    def view(self, pixels: Pixels, prompt: str | None = None) -> View:
        inputs = self._prompter.inputs([Image.fromarray(pixels)], prompt)
        return View({name: Part.of(t.numpy()) for name, t in inputs.items()}, size_of(pixels))


def as_inputs(arrays: Mapping[str, np.ndarray], model: Any) -> dict[str, Tensor]:
    inputs = {name: to_device(array, model.device) for name, array in arrays.items()}
    return {n: t.to(model.dtype) if t.is_floating_point() else t for n, t in inputs.items()}


class Generic:
    def __init__(self, model: Any, prompter: Prompter, stop: Stop) -> None:
        self._model, self._prompter, self.stop = speed_up(model), prompter, stop
        self.text, self.tokens = prompter.text, prompter.tokens

    def begin(self, views: Sequence[View]) -> tuple[Stepper, Tensor]:
        names = views[0].parts
        return self._begin({n: np.concatenate([v.parts[n].array for v in views]) for n in names})

    def converse(self, photos: Sequence[Pixels]) -> Ask:
        def ask(shown: Sequence[int], prompt: str | None, opening: str) -> tuple[Stepper, Tensor]:
            images = [Image.fromarray(photos[n]) for n in shown]
            inputs = self._prompter.inputs(images, prompt, opening)
            return self._begin({name: tensor.numpy() for name, tensor in inputs.items()})

        return ask

    def _begin(self, arrays: dict[str, np.ndarray]) -> tuple[Stepper, Tensor]:
        # `generate` knows each family's start tokens, masks and cache. It hands them to `_open`.
        return self._model.generate(
            **as_inputs(arrays, self._model),
            max_new_tokens=self.stop.max_tokens,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            use_cache=True,
            cache_implementation=None,
            custom_generate=_open,
        )


def _open(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **state: Any,
) -> tuple[Stepper, Tensor]:
    output = model._prefill(input_ids, generation_config, state)
    return _Rows(model, input_ids, state, output, logits_processor), output.logits[:, -1].float()


class _Rows:
    def __init__(self, model: Any, ids: Tensor, state: Any, output: Any, rules: Any) -> None:
        self._model, self._ids, self._state, self._rules = model, ids, state, rules
        self._caches = {n: value for n, value in output.items() if hasattr(value, "reorder_cache")}

    def step(self, tokens: Tensor) -> Tensor:
        model, count = self._model, tokens.shape[1]
        self._ids = torch.cat([self._ids, tokens], 1)
        self._state = model._update_model_kwargs_for_generation(
            ModelOutput(self._caches), self._state, model.config.is_encoder_decoder, count
        )
        state = self._state | ({"logits_to_keep": count} if "logits_to_keep" in self._state else {})
        inputs = model.prepare_inputs_for_generation(self._ids, next_sequence_length=count, **state)
        return model(**inputs, return_dict=True).logits[:, -count:].float()

    def keep(self, rows: Sequence[int]) -> None:
        index, before = torch.tensor(rows, device=self._ids.device), len(self._ids)

        def select(name: str, value: Any) -> Any:
            if name == "encoder_outputs":
                return type(value)(**{n: select(n, part) for n, part in value.items()})
            axis = -2 if name.endswith("position_ids") else 0
            is_by_row = isinstance(value, Tensor) and value.ndim and value.shape[axis] == before
            return value.index_select(axis, index) if is_by_row and "pixel" not in name else value

        self._ids = self._ids[index]
        self._state = {name: select(name, value) for name, value in self._state.items()}
        for cache in self._caches.values():
            cache.reorder_cache(index)

    def copy(self) -> _Rows:
        twin = copy.copy(self)
        twin._caches = copy.deepcopy(self._caches)
        twin._state = self._state | twin._caches
        return twin

    def adjust(self, scores: Tensor) -> Tensor:
        return self._rules(self._ids, scores.clone()) if self._rules else scores

"""Any transformers captioner, through its own processor, one step at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from raycap.captioners.decoding.search import Stepper, Stop
from raycap.captioners.decoding.stepwise import Ask
from raycap.captioners.hf.rows import open_rows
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
        # `generate` knows each family's start tokens, masks and cache, and hands them over.
        return self._model.generate(
            **as_inputs(arrays, self._model),
            max_new_tokens=self.stop.max_tokens,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            use_cache=True,
            cache_implementation=None,
            custom_generate=open_rows,
        )

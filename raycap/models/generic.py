"""Any transformers captioner, through its own processor and `generate`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from raycap.models.decoding import Stop, token_logprobs
from raycap.models.interface import Caption, Part, Reply, Request, View
from raycap.models.prompting import Prompter
from raycap.schema import Pixels


class ProcessorInputs:
    def __init__(self, prompter: Prompter) -> None:
        self._prompter = prompter

    def prepare(self, original: Pixels) -> tuple[View, Callable[[Pixels], View]]:
        return self._view(original), self._view

    def _view(self, pixels: Pixels) -> View:
        inputs = self._prompter.inputs(Image.fromarray(pixels))
        return {name: Part.of(tensor.numpy()) for name, tensor in inputs.items()}


class _Forcer:
    """A logits processor that notes where the prompt ends, and can dictate what follows it."""

    def __init__(self, targets: Sequence[Sequence[int]] = ()) -> None:
        self._targets = targets
        self.prompt_length = -1

    def __call__(self, sequences: Tensor, scores: Tensor) -> Tensor:
        if self.prompt_length < 0:
            self.prompt_length = sequences.shape[1]
        if not self._targets:
            return scores
        step = sequences.shape[1] - self.prompt_length
        tokens = [target[min(step, len(target) - 1)] for target in self._targets]
        forced = torch.full_like(scores, -torch.inf)
        forced[range(len(tokens)), tokens] = 0
        return forced


class Generic:
    def __init__(
        self, model: Any, prompter: Prompter, stop: Stop, beams: int, batch_size: int
    ) -> None:
        self._model, self._prompter, self._stop = model, prompter, stop
        self._beams, self._batch_size = beams, batch_size

    @torch.inference_mode()
    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        views = [r.original for r in requests if r.known is None]
        views += [view for request in requests for view in request.variants]
        own: dict[int, Caption] = {}
        for batch in self._batches(views):
            own.update(zip(map(id, batch), self._decode(batch), strict=True))

        # Each view now needs the log-probability of its original's caption.
        target: dict[int, tuple[int, ...]] = {}
        for request in requests:
            tokens = (request.known or own[id(request.original)]).tokens
            target |= {id(view): tokens for view in (request.original, *request.variants)}
        unscored = [v for v in views if self._beams > 1 or own[id(v)].tokens != target[id(v)]]
        for batch in self._batches(unscored):
            forced = self._decode(batch, [target[id(view)] for view in batch])
            for view, caption in zip(batch, forced, strict=True):
                own[id(view)] = replace(own[id(view)], original_logprob=caption.original_logprob)
        return [
            Reply(r.known or own[id(r.original)], [own[id(view)] for view in r.variants])
            for r in requests
        ]

    def _batches(self, views: Sequence[View]) -> list[list[View]]:
        """Views of one shape go together, so that no padding can touch a caption."""
        by_shape = defaultdict(list)
        for view in views:
            by_shape[tuple(part.array.shape for part in view.values())].append(view)
        size = self._batch_size
        return [same[i : i + size] for same in by_shape.values() for i in range(0, len(same), size)]

    def _decode(
        self, views: Sequence[View], targets: Sequence[Sequence[int]] = ()
    ) -> list[Caption]:
        """Captions with their own log-probabilities, which beam search leaves as NaN.

        Scoring a target by forcing it through `generate` works for every model family, whereas
        the arguments and the logit offsets of a forward pass differ between them.
        """
        inputs = {}
        for name in views[0]:
            tensor = torch.cat([torch.tensor(view[name].array) for view in views])
            dtype = self._model.dtype if tensor.is_floating_point() else None
            inputs[name] = tensor.to(self._model.device, dtype)
        forcer, beams = _Forcer(targets), 1 if targets else self._beams
        output = self._model.generate(
            **inputs,
            max_new_tokens=self._stop.max_tokens,
            do_sample=False,
            num_beams=beams,
            num_return_sequences=1,
            logits_processor=[forcer],
            return_dict_in_generate=True,
            output_logits=beams == 1,
        )
        written = output.sequences[:, forcer.prompt_length :]
        logprobs = torch.full(written.shape, torch.nan)
        if beams == 1:
            steps = zip(output.logits, written.T, strict=True)
            logprobs = torch.stack([token_logprobs(*step) for step in steps], 1).cpu()
        captions = []
        for row, tokens in enumerate(written.tolist()):
            ends = [i + 1 for i, token in enumerate(tokens) if token in self._stop.end_tokens]
            tokens = tokens[: ends[0]] if ends else tokens
            logprob = float(logprobs[row, : len(tokens)].sum())
            captions.append(Caption(self._prompter.text(tokens), tuple(tokens), not ends, logprob))
        return captions

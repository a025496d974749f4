"""The tuned captioner, for Idefics3 models such as SmolVLM.

A variant reuses three things from its original: the features of unchanged tiles, the decoder's
cache up to the first changed tile, and the caption, as a draft.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from raycap.models.decoding import Hypothesis, Stop, check_draft, finish_greedily
from raycap.models.interface import Caption, Reply, Request, View, digests
from raycap.models.llama import Llama, Sequences
from raycap.models.prompting import Prompter
from raycap.models.tile_features import TileFeatures
from raycap.models.vision_tower import VisionTower

# Tokens in one prefill pass. On a CPU the activations should stay in its cache.
PREFILL_TOKENS = {"cpu": 768, "cuda": 16384}


class SmolVLM:
    def __init__(self, model: Any, prompter: Prompter, stop: Stop) -> None:
        self._prompter, self._stop, self._device = prompter, stop, model.device
        self._image_token = model.config.image_token_id
        self._tiles = TileFeatures(VisionTower(model.model, prompter.image_processor), model.device)
        self._llama = Llama(model.model.text_model, model.lm_head)
        self._prompts: dict[tuple[str, ...], tuple[Tensor, Tensor]] = {}

    @torch.inference_mode()
    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        fresh = [request for request in requests if request.known is None]
        pairs = [(request, view) for request in requests for view in request.variants]
        features = self._tiles.of([r.original for r in fresh] + [view for _, view in pairs])
        longest = max(len(self._prompt(r)[0]) for r in requests) + self._stop.max_tokens

        originals = Sequences(self._llama, len(fresh), longest)
        prompts = [self._embed(request, request.original, features) for request in fresh]
        starts = [start for start, _ in self._prefill(originals, prompts, [()] * len(fresh))]

        # Prefixes are copied now, because decoding moves the originals' rows.
        variants = Sequences(self._llama, len(pairs), longest)
        row_of = {id(request): row for row, request in enumerate(fresh)}
        for row, (request, view) in enumerate(pairs):
            if request.known is None:
                shared = self._shared_length(request, view)
                variants.copy_prefix(row, originals, row_of[id(request)], shared)

        finish_greedily(originals, starts, self._stop)
        original_of = {id(r): r.known for r in requests if r.known is not None}
        for request, done in zip(fresh, starts, strict=True):
            original_of[id(request)] = self._caption(done, done.logprob)

        prompts = [self._embed(request, view, features) for request, view in pairs]
        drafts = [original_of[id(request)].tokens for request, _ in pairs]
        checked = self._prefill(variants, prompts, drafts)
        finish_greedily(variants, [start for start, _ in checked], self._stop)
        captions = (self._caption(done, logprob) for done, logprob in checked)
        return [Reply(original_of[id(r)], [next(captions) for _ in r.variants]) for r in requests]

    def _prefill(
        self, rows: Sequences, prompts: Sequence[Tensor], drafts: Sequence[Sequence[int]]
    ) -> list[tuple[Hypothesis, float]]:
        """Reads each prompt's uncached part and its draft, and keeps what greedy would write."""
        embeds = []
        for prompt, draft, cached in zip(prompts, drafts, rows.lengths, strict=True):
            tokens = torch.tensor(draft[:-1], dtype=torch.long, device=self._device)
            embeds.append(torch.cat([prompt[cached:], self._llama.embed(tokens)]))
        checked = []
        for chunk in _chunks([len(e) for e in embeds], PREFILL_TOKENS[self._device.type]):
            last = [max(1, len(draft)) for draft in drafts[chunk]]
            logits = rows.prefill(chunk.start, embeds[chunk], last).split(last)
            checked += map(check_draft, logits, drafts[chunk])
        for row, (prompt, (start, _)) in enumerate(zip(prompts, checked, strict=True)):
            rows.lengths[row] = len(prompt) + len(start.tokens) - 1
        return checked

    def _prompt(self, request: Request) -> tuple[Tensor, Tensor]:
        """The embedded prompt for this tile layout, and each tile's positions in it."""
        layout = tuple(request.original)
        if layout not in self._prompts:
            tokens = self._prompter.inputs(Image.new("RGB", request.size))["input_ids"][0]
            positions = (tokens == self._image_token).nonzero().view(len(layout), -1)
            self._prompts[layout] = self._llama.embed(tokens.to(self._device)), positions
        return self._prompts[layout]

    def _embed(self, request: Request, view: View, features: dict[bytes, Tensor]) -> Tensor:
        prompt, positions = self._prompt(request)
        tiles = torch.cat([features[digest] for digest in digests(view)])
        return prompt.index_copy(0, positions.flatten().to(self._device), tiles)

    def _shared_length(self, request: Request, view: View) -> int:
        prompt, positions = self._prompt(request)
        for tile, name in enumerate(view):
            if view[name].digest != request.original[name].digest:
                return int(positions[tile, 0])
        return len(prompt) - 1

    def _caption(self, done: Hypothesis, original_logprob: float) -> Caption:
        truncated = done.tokens[-1] not in self._stop.end_tokens
        text = self._prompter.text(done.tokens)
        return Caption(text, tuple(done.tokens), truncated, original_logprob)


def _chunks(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Runs of consecutive rows that fit the budget when padded, and waste little on padding."""
    start = 0
    for end in range(1, len(lengths) + 1):
        wider = lengths[start : end + 1]
        padded = max(wider) * len(wider)
        if end == len(lengths) or padded > budget or padded - sum(wider) > budget // 16:
            yield slice(start, end)
            start = end

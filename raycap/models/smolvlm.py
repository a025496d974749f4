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

from raycap.models.cores import Cores
from raycap.models.decoding import Hypothesis, Stop, check_draft, finish_greedily
from raycap.models.interface import Caption, Reply, Request, View
from raycap.models.llama import Llama, Sequences
from raycap.models.prompting import Prompter
from raycap.models.tile_features import TileFeatures
from raycap.models.vision_tower import VisionTower

# Tokens in one prefill pass. On a CPU the activations should stay in its cache.
PREFILL_TOKENS = {"cpu": 420, "cuda": 16384}


Pair = tuple[Request, View]
Checked = tuple[Hypothesis, float]


class SmolVLM:
    def __init__(self, model: Any, prompter: Prompter, stop: Stop) -> None:
        self._prompter, self._stop, self._device = prompter, stop, model.device
        self._image_token = model.config.image_token_id
        self._cores = Cores(model.device)
        tower = VisionTower(model.model, prompter.image_processor)
        self._tiles = TileFeatures(tower, self._cores, model.device)
        self._llama = Llama(model.model.text_model, model.lm_head)
        self._prompts: dict[tuple[str, ...], tuple[Tensor, Tensor]] = {}

    @torch.inference_mode()
    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        fresh = [(request, request.original) for request in requests if request.known is None]
        pairs = [(request, view) for request in requests for view in request.variants]
        longest = max(len(self._prompt(r)[0]) for r in requests) + self._stop.max_tokens
        variants = Sequences(self._llama, len(pairs), longest)
        self._tiles.tidy(view for _, view in fresh + pairs)
        with self._cores as cores:
            # One core decodes the originals while the others encode the variants' tiles.
            self._tiles.start(view for _, view in fresh)
            originals = cores.submit(self._originals, fresh, pairs, variants, longest)
            self._tiles.start(view for _, view in pairs)
            original_of = {id(r): r.known for r in requests if r.known} | originals.result()
            drafts = [original_of[id(request)].tokens for request, _ in pairs]
            chunks = self._chunks(variants, pairs, drafts)
            tasks = [cores.submit(self._prefill, variants, pairs, drafts, c) for c in chunks]
            checked = [row for task in tasks for row in task.result()]
        finish_greedily(variants, [start for start, _ in checked], self._stop)
        captions = (self._caption(done, logprob) for done, logprob in checked)
        return [Reply(original_of[id(r)], [next(captions) for _ in r.variants]) for r in requests]

    def _originals(
        self, fresh: Sequence[Pair], pairs: Sequence[Pair], variants: Sequences, longest: int
    ) -> dict[int, Caption]:
        """By the id of their request. Also gives each variant the cache that it shares."""
        rows, drafts = Sequences(self._llama, len(fresh), longest), [()] * len(fresh)
        chunks = self._chunks(rows, fresh, drafts)
        starts = [start for c in chunks for start, _ in self._prefill(rows, fresh, drafts, c)]
        # Prefixes are copied now, because decoding moves the originals' rows.
        row_of = {id(request): row for row, (request, _) in enumerate(fresh)}
        for row, (request, view) in enumerate(pairs):
            if request.known is None:
                shared = self._shared_length(request, view)
                variants.copy_prefix(row, rows, row_of[id(request)], shared)
        finish_greedily(rows, starts, self._stop)
        return {key: self._caption(starts[row], starts[row].logprob) for key, row in row_of.items()}

    def _chunks(
        self, rows: Sequences, pairs: Sequence[Pair], drafts: Sequence[Sequence[int]]
    ) -> list[slice]:
        lengths = [
            len(self._prompt(request)[0]) - cached + len(draft[:-1])
            for (request, _), draft, cached in zip(pairs, drafts, rows.lengths, strict=True)
        ]
        return list(_runs(lengths, PREFILL_TOKENS[self._device.type]))

    def _prefill(
        self, rows: Sequences, pairs: Sequence[Pair], drafts: Sequence[Sequence[int]], chunk: slice
    ) -> list[Checked]:
        """Reads each prompt's uncached part and its draft, and keeps what greedy would write."""
        prompts, drafts, embeds = [self._embed(*pair) for pair in pairs[chunk]], drafts[chunk], []
        for prompt, draft, cached in zip(prompts, drafts, rows.lengths[chunk], strict=True):
            tokens = torch.tensor(draft[:-1], dtype=torch.long, device=self._device)
            embeds.append(torch.cat([prompt[cached:], self._llama.embed(tokens)]))
        last = [max(1, len(draft)) for draft in drafts]
        checked = list(
            map(check_draft, rows.prefill(chunk.start, embeds, last).split(last), drafts)
        )
        for row, (prompt, (start, _)) in enumerate(zip(prompts, checked, strict=True), chunk.start):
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

    def _embed(self, request: Request, view: View) -> Tensor:
        prompt, positions = self._prompt(request)
        return prompt.index_copy(0, positions.flatten().to(self._device), self._tiles.of(view))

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


def _runs(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Runs of consecutive rows that fit the budget when padded, and waste little on padding."""
    start = 0
    for end in range(1, len(lengths) + 1):
        wider = lengths[start : end + 1]
        padded = max(wider) * len(wider)
        if end == len(lengths) or padded > budget or padded - sum(wider) > budget // 12:
            yield slice(start, end)
            start = end

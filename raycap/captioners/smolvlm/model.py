"""The tuned captioner, for Idefics3 models such as SmolVLM.

A variant reuses three things from its original: the features of unchanged tiles, the decoder's
cache up to the first changed tile, and the caption, as a draft.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raycap.captioners.decoding.search import (
    Checked,
    Stepper,
    Stop,
    Tokens,
    check_drafts,
    finish_greedily,
)
from raycap.captioners.decoding.stepwise import Ask, caption_of
from raycap.captioners.interface import Caption, Preprocessor, Reply, Request, View
from raycap.captioners.prompting import Prompter
from raycap.captioners.smolvlm.llama import Llama, Sequences
from raycap.captioners.smolvlm.tile_features import TileFeatures
from raycap.nn.cores import Cores
from raycap.nn.vision_tower import VisionTower
from raycap.schema import Pixels

# Tokens in one prefill pass. On a CPU the activations should stay in its cache.
PREFILL_TOKENS = {"cpu": 420, "cuda": 16384}


class Prompt(NamedTuple):
    tokens: Tensor
    views: Sequence[View]
    tile_positions: Tensor
    """[tiles, image tokens]"""


class SmolVLM:
    def __init__(self, model: Any, prompter: Prompter, tiler: Preprocessor, stop: Stop) -> None:
        self._prompter, self._tiler, self.stop, self._device = prompter, tiler, stop, model.device
        self.text, self.tokens = prompter.text, prompter.tokens
        self._image_token = model.config.image_token_id
        self._cores = Cores(model.device)
        tower = VisionTower(model.model, prompter.image_processor)
        self._tiles = TileFeatures(tower, self._cores, model.device)
        self._llama = Llama(model.model.text_model, model.lm_head)
        self._expansions: dict[tuple[str, ...], list[int]] = {}
        self._standard = prompter.unexpanded(1, None)

    @torch.inference_mode()
    def caption(self, requests: Sequence[Request]) -> list[Reply]:
        fresh = {r.original: self._prompt([r.original]) for r in requests if r.known is None}
        pairs = [(request, view) for request in requests for view in request.variants]
        prompts = [self._prompt([view]) for _, view in pairs]
        variants = self._rows(prompts, room_for=list(fresh.values()))
        self._tiles.tidy(views := [*fresh, *(view for _, view in pairs)])
        with self._cores.for_tasks(sum(len(view.parts) for view in views)) as cores:
            # One core decodes the originals while the others encode the variants' tiles.
            self._tiles.start(fresh)
            of = [request.original for request, _ in pairs]
            originals = cores.submit(self._originals, fresh, of, prompts, variants)
            self._tiles.start(view for _, view in pairs)
            found = {r.original: r.known for r in requests if r.known} | originals.result()
            drafts = [found[original].tokens for original in of]
            chunks = self._chunks(variants, prompts, drafts)
            tasks = [cores.submit(self._check, variants, prompts, drafts, c) for c in chunks]
            checked = [row for task in tasks for row in task.result()]
        finish_greedily(variants, [start for start, _ in checked], self.stop, self._device)
        captions = (caption_of(self, done.tokens, logprobs) for done, logprobs in checked)
        return [Reply(found[r.original], [next(captions) for _ in r.variants]) for r in requests]

    def begin(self, views: Sequence[View]) -> tuple[Stepper, Tensor]:
        return self._begin([self._prompt([view]) for view in views])

    def converse(self, photos: Sequence[Pixels]) -> Ask:
        prepared = [self._tiler.prepare(photo)[0] for photo in photos]

        def ask(shown: Sequence[int], prompt: str | None, opening: str) -> tuple[Stepper, Tensor]:
            unexpanded = self._prompter.unexpanded(len(shown), prompt, opening)
            return self._begin([self._prompt([prepared[n] for n in shown], unexpanded)])

        return ask

    def _begin(self, prompts: Sequence[Prompt]) -> tuple[Stepper, Tensor]:
        views = [view for prompt in prompts for view in prompt.views]
        rows, drafts = self._rows(prompts), [()] * len(prompts)
        self._tiles.tidy(views)
        chunks = self._chunks(rows, prompts, drafts)
        with self._cores.for_tasks(max(len(self._tiles.new(views)), len(chunks))) as cores:
            self._tiles.start(views)
            tasks = [cores.submit(self._prefill, rows, prompts, drafts, c) for c in chunks]
            return rows, torch.cat([task.result() for task in tasks])

    def _rows(self, prompts: Sequence[Prompt], room_for: Sequence[Prompt] = ()) -> Sequences:
        longest = max(len(prompt.tokens) for prompt in (*prompts, *room_for))
        return Sequences(self._llama, len(prompts), longest + self.stop.max_tokens)

    def _originals(
        self,
        fresh: dict[View, Prompt],
        original_of: Sequence[View],
        variant_prompts: Sequence[Prompt],
        variants: Sequences,
    ) -> dict[View, Caption]:
        """Also gives each variant the cache that it shares with its original."""
        if not fresh:
            return {}
        prompts, drafts = list(fresh.values()), [()] * len(fresh)
        rows = self._rows(prompts)
        chunks = self._chunks(rows, prompts, drafts)
        written = [start for c in chunks for start, _ in self._check(rows, prompts, drafts, c)]
        # Prefixes are copied now, because decoding moves the originals' rows.
        row_of = {view: row for row, view in enumerate(fresh)}
        for row, (original, prompt) in enumerate(zip(original_of, variant_prompts, strict=True)):
            if original in fresh:
                shared = _shared_length(fresh[original], prompt)
                variants.copy_prefix(row, rows, row_of[original], shared)
        finish_greedily(rows, written, self.stop, self._device)
        done = zip(fresh, written, strict=True)
        return {view: caption_of(self, found.tokens, found.logprobs) for view, found in done}

    def _chunks(
        self, rows: Sequences, prompts: Sequence[Prompt], drafts: Sequence[Tokens]
    ) -> list[slice]:
        lengths = [
            len(prompt.tokens) - cached + len(draft[:-1])
            for prompt, draft, cached in zip(prompts, drafts, rows.lengths, strict=True)
        ]
        return list(_runs(lengths, PREFILL_TOKENS[self._device.type]))

    def _prefill(
        self, rows: Sequences, prompts: Sequence[Prompt], drafts: Sequence[Tokens], chunk: slice
    ) -> Tensor:
        """Reads each prompt's uncached part and its draft. Returns the logits of the drafts."""
        embeds = []
        for prompt, draft, cached in zip(
            prompts[chunk], drafts[chunk], rows.lengths[chunk], strict=True
        ):
            tokens = torch.cat([prompt.tokens, torch.tensor(draft[:-1], dtype=torch.long)])
            whole = self._llama.embed(tokens.to(self._device, non_blocking=True))
            positions = prompt.tile_positions.flatten().to(self._device, non_blocking=True)
            whole[positions] = torch.cat([self._tiles.of(view) for view in prompt.views])
            embeds.append(whole[cached:])
        return rows.prefill(chunk.start, embeds, [max(1, len(draft)) for draft in drafts[chunk]])

    def _check(
        self, rows: Sequences, prompts: Sequence[Prompt], drafts: Sequence[Tokens], chunk: slice
    ) -> list[Checked]:
        """Keeps as much of each draft as greedy decoding would write."""
        checked = check_drafts(self._prefill(rows, prompts, drafts, chunk), drafts[chunk])
        for row, (start, _) in enumerate(checked, chunk.start):
            rows.lengths[row] = len(prompts[row].tokens) + len(start.tokens) - 1
        return checked

    def _prompt(self, views: Sequence[View], unexpanded: Sequence[int] = ()) -> Prompt:
        if not unexpanded:
            own = views[0].prompt
            unexpanded = self._standard if own is None else self._prompter.unexpanded(1, own)
        expanded, waiting = [], iter(views)
        for token in unexpanded:
            expanded += self._expansion(next(waiting)) if token == self._image_token else [token]
        tokens, tiles = torch.tensor(expanded), sum(len(view.parts) for view in views)
        return Prompt(tokens, views, (tokens == self._image_token).nonzero().view(tiles, -1))

    def _expansion(self, view: View) -> list[int]:
        if (layout := tuple(view.parts)) not in self._expansions:
            self._expansions[layout] = self._prompter.expansion(view.size)
        return self._expansions[layout]


def _shared_length(original: Prompt, variant: Prompt) -> int:
    """Up to the first changed tile or token, and never the whole prompt."""
    length = min(len(original.tokens), len(variant.tokens)) - 1
    changes = (original.tokens[:length] != variant.tokens[:length]).nonzero()[:1, 0].tolist()
    tiles = zip(original.views[0].key[1:], variant.views[0].key[1:], strict=True)
    changes += [int(variant.tile_positions[n, 0]) for n, (a, b) in enumerate(tiles) if a != b]
    return min([length, *changes])


def _runs(lengths: Sequence[int], budget: int) -> Iterator[slice]:
    """Runs of consecutive rows that fit the budget when padded, and waste little on padding."""
    start = 0
    for end in range(1, len(lengths) + 1):
        wider = lengths[start : end + 1]
        padded = max(wider) * len(wider)
        if end == len(lengths) or padded > budget or padded - sum(wider) > budget // 12:
            yield slice(start, end)
            start = end

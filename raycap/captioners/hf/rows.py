"""Rows of any transformers captioner, stepped by the private methods that `generate` uses."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils
from transformers.utils import ModelOutput

from raycap.captioners.decoding.search import Checked, Stepper, Tokens, check_drafts, padded

# Generation rules that ask neither how long a row is nor how often a token came before.
RULES_BLIND_TO_PADDING = ("RepetitionPenaltyLogitsProcessor", "SuppressTokensLogitsProcessor")
KEY_VALUE_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")


def open_rows(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **state: Any,
) -> tuple[Stepper, Tensor]:
    """Takes the place of `generate`'s loop, and only reads the prompts."""
    output = model._prefill(input_ids, generation_config, state)
    caches = {name: value for name, value in output.items() if hasattr(value, "reorder_cache")}
    kind = RaggedRows if _can_be_padded(input_ids, state, caches, logits_processor) else Rows
    return kind(model, input_ids, state, caches, logits_processor), output.logits[:, -1].float()


def _can_be_padded(ids: Tensor, state: Any, caches: dict[str, Any], rules: Any) -> bool:
    """Not with cross-attention or a recurrent state, or where positions cannot be given."""
    if [type(cache) for cache in caches.values()] != [cache_utils.DynamicCache]:
        return False
    (cache,) = caches.values()
    return (
        state.get("position_ids") is not None
        and "attention_mask" in state
        and all(type(rule).__name__ in RULES_BLIND_TO_PADDING for rule in rules)
        and all(type(layer).__name__ in KEY_VALUE_LAYERS for layer in cache.layers)
        and all(layer.get_seq_length() == ids.shape[1] for layer in cache.layers)
    )


class Rows:
    def __init__(
        self, model: Any, ids: Tensor, state: Any, caches: dict[str, Any], rules: Any
    ) -> None:
        self._model, self._ids, self._state = model, ids, state
        self._caches, self._rules = caches, rules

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

    def copy(self) -> Rows:
        twin = copy.copy(self)
        twin._caches = copy.deepcopy(self._caches)
        twin._state = self._state | twin._caches
        return twin

    def adjust(self, scores: Tensor) -> Tensor:
        return self._adjusted(self._ids, scores)

    def _adjusted(self, ids: Tensor, scores: Tensor) -> Tensor:
        return self._rules(ids, scores.clone()) if self._rules else scores


class RaggedRows(Rows):
    """Rows of different lengths. All end at the right, and a mask hides what pads their left."""

    def join(self, others: Sequence[Any]) -> None:
        parts: list[RaggedRows] = [self, *others]
        width = max(part._ids.shape[1] for part in parts)
        for part in parts:
            part._state["attention_mask"] = torch.ones_like(
                part._ids
            )  # `generate` drops such a one
            part._realign(width, [0] * len(part._ids))
        self._ids = torch.cat([part._ids for part in parts])
        for name in self._by_token():
            self._state[name] = torch.cat([part._state[name] for part in parts], -2)
        for layer, *more in zip(*(part._layers() for part in parts), strict=True):
            layer.keys = torch.cat([its.keys for its in (layer, *more)])
            layer.values = torch.cat([its.values for its in (layer, *more)])
            for its in more:
                its.keys = its.values = None

    def check(self, logits: Tensor, drafts: Sequence[Tokens]) -> list[Checked]:
        prompt, following = self._ids.shape[1], padded(drafts, logits)[:, :-1]
        logits = logits[:, None]
        if following.shape[1]:
            logits = torch.cat([logits, self.step(following)], 1)
        places = enumerate(logits.unbind(1), prompt)
        best = torch.stack([self._adjusted(self._ids[:, :n], at).argmax(-1) for n, at in places], 1)
        lengths = torch.tensor(list(map(len, drafts)), device=logits.device)
        drafted = torch.arange(logits.shape[1], device=logits.device) < lengths[:, None]
        checked = check_drafts(logits[drafted], drafts, best[drafted])
        rejected = [logits.shape[1] - len(start.tokens) for start, _ in checked]
        self._realign(self._ids.shape[1] - min(rejected), rejected)
        return checked

    def _layers(self) -> list[Any]:
        return next(iter(self._caches.values())).layers

    def _by_token(self) -> list[str]:
        names = ("attention_mask", "position_ids", "token_type_ids")
        given = (name for name, value in self._state.items() if value is not None)
        return [name for name in given if name.endswith(names) and "pixel" not in name]

    def _realign(self, width: int, dropped: Sequence[int]) -> None:
        """Drops so many tokens from the end of each row, and pads all to `width`."""
        device = self._ids.device
        from_end = (
            torch.arange(-width, 0, device=device) - torch.tensor(dropped).to(device)[:, None]
        )
        is_real = from_end >= -self._ids.shape[1]

        def moved(tokens: Tensor) -> Tensor:
            """[..., rows, tokens]. The first token is the padding."""
            index = (from_end + tokens.shape[-1]).clamp(min=0)
            return tokens.take_along_dim(index.expand(*tokens.shape[:-2], -1, -1), -1)

        def moved_cache(cached: Tensor) -> Tensor:
            """[rows, heads, tokens, head_dim]"""
            index = (from_end + cached.shape[2]).clamp(min=0)
            return cached.take_along_dim(index[:, None, :, None], 2)

        self._ids = moved(self._ids)
        self._state |= {name: moved(self._state[name]) for name in self._by_token()}
        self._state["attention_mask"] *= is_real
        layers = self._layers()
        for number, layer in enumerate(layers):
            # A sliding window's layer forgets, so it could not go back. Its mask keeps the window.
            layers[number] = cache_utils.DynamicLayer()
            layers[number].update(moved_cache(layer.keys), moved_cache(layer.values))

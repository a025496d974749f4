"""Frozen encoders: uint8 [images, side, side, 3] into [images, tokens, width]."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raycap.captioners.small.design import EncoderChoice
from raycap.nn.files import ModelFiles
from raycap.nn.loading import load_frozen, normalized
from raycap.perception.detector import load_detector
from raycap.perception.siglip import Siglip
from raycap.schema import Pixels

GRID = 7
MAX_OBJECTS, MIN_SCORE = 16, 0.1
TILES_AT_ONCE = {"cpu": 8, "cuda": 128}

Encode = Callable[[np.ndarray], Tensor]


def _resnet(files: ModelFiles, device: str, dtype: torch.dtype) -> Encode:
    from transformers import ResNetModel

    model = load_frozen(ResNetModel, files, device, dtype)
    return lambda tiles: model(normalized(tiles, files, model)).last_hidden_state.flatten(2).mT


def _siglip(files: ModelFiles, device: str, dtype: torch.dtype) -> Encode:
    model = Siglip(files, device, dtype)

    def encode(tiles: np.ndarray) -> Tensor:
        patches, whole = model.see(tiles)
        grid = patches.mT.unflatten(-1, (math.isqrt(patches.shape[1]), -1))
        return torch.cat([whole[:, None], F.adaptive_avg_pool2d(grid, GRID).flatten(2).mT], 1)

    return encode


def _bottom_up(files: ModelFiles, device: str, dtype: torch.dtype) -> Encode:
    """The whole image and each object: backbone features in its box, its query, and the box."""
    model, maps = load_detector(files, device, dtype=dtype), list[Tensor]()
    model.model.input_projection.register_forward_pre_hook(lambda _, given: maps.append(given[0]))

    def encode(tiles: np.ndarray) -> Tensor:
        found = model(normalized(tiles, files, model))
        grid = maps.pop().float()
        scores, best = found.logits.float().softmax(-1)[..., :-1].amax(-1).sort(descending=True)
        scores, best = scores[:, :MAX_OBJECTS], best[:, :MAX_OBJECTS]
        image = torch.arange(len(tiles), device=best.device)[:, None]
        boxes, states = found.pred_boxes[image, best].float(), found.last_hidden_state.float()
        boxes = torch.cat([boxes.new_tensor([0.5, 0.5, 1, 1]).expand(len(tiles), 1, 4), boxes], 1)
        states = torch.cat([states.mean(1, keepdim=True), states[image, best]], 1)
        edges = torch.linspace(0, 1, grid.shape[-1] + 1, device=grid.device)
        low, high = ((boxes[..., :2] + side * boxes[..., 2:] / 2)[..., None] for side in (-1, 1))
        across, down = (high.minimum(edges[1:]) - low.maximum(edges[:-1])).clamp(min=1e-6).unbind(2)
        pooled = (down[..., None] * across[:, :, None]).flatten(2) @ grid.flatten(2).mT
        parts = [F.normalize(p, dim=-1) * p.shape[-1] ** 0.5 for p in (pooled, states)]
        is_there = F.pad(scores > MIN_SCORE, (1, 0), value=True)
        return torch.cat([*parts, 8 * boxes - 4], -1) * is_there[..., None]

    return encode


class Encoder:
    def __init__(self, choice: EncoderChoice, device: str, dtype: torch.dtype) -> None:
        build = {"resnet": _resnet, "siglip": _siglip, "bottom-up": _bottom_up}[choice.kind]
        self._encode, self._at_once = build(choice.files, device, dtype), TILES_AT_ONCE[device]

    @torch.inference_mode()
    def __call__(self, tiles: Sequence[Pixels]) -> Tensor:
        """A token of zeros is no token."""
        starts = range(0, len(tiles), self._at_once)
        return torch.cat(
            [self._encode(np.stack(tiles[s : s + self._at_once])) for s in starts]
        ).float()

"""A trained model in memory."""

from collections.abc import Sequence

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from raycap.captioners.decoding.search import Beams, Stepper, Stop, decode
from raycap.captioners.decoding.stepwise import Ask
from raycap.captioners.interface import View
from raycap.captioners.small.design import END, WEIGHTS, Design, squashed
from raycap.captioners.small.encoders import Encoder
from raycap.captioners.small.network import Network, Packed, Rows
from raycap.captioners.small.regions import positions_of, region_tiles
from raycap.errors import InputError, first_line
from raycap.nn.devices import use_threads
from raycap.nn.files import ModelFiles
from raycap.nn.products import fast_dtype
from raycap.schema import Pixels

PHRASES_AT_ONCE = 16


def read_weights(files: ModelFiles) -> dict[str, Tensor]:
    try:
        return load((files.folder(weights=True) / WEIGHTS).read_bytes())
    except (OSError, SafetensorError) as error:
        raise InputError(f"model {files.name}: no usable {WEIGHTS} ({first_line(error)})") from None


class Trained:
    def __init__(
        self,
        files: ModelFiles,
        design: Design,
        device: str,
        threads: int | None,
        max_tokens: int,
        fast: bool = False,
    ) -> None:
        use_threads(threads)
        self._design, self._device = design, device
        self._encoder = Encoder(
            design.encoder, device, fast_dtype(device) if fast else torch.float32
        )
        self._network = Network(design).to(device).eval()
        try:
            self._network.load_state_dict(read_weights(files))
        except RuntimeError:
            raise InputError(f"model {files.name}: its weights do not fit its config") from None
        self.stop = Stop(frozenset([END]), max_tokens)
        self.text, self.tokens = design.text, design.tokens

    def begin(self, views: Sequence[View]) -> tuple[Stepper, Tensor]:
        return Rows.begin(self._network, self._encoder([v.parts["tile"].array for v in views]))

    def converse(self, photos: Sequence[Pixels]) -> Ask:
        features = self._encoder([squashed(photo, self._design.encoder.side) for photo in photos])
        return lambda shown, *_: Rows.begin(self._network, features[shown[-1], None])

    @torch.inference_mode()
    def rank(self, pixels: Pixels, boxes: np.ndarray, phrases: Sequence[str]) -> np.ndarray:
        """log p(phrase | box), [phrases, boxes]."""
        seen, scores = self._see(pixels, boxes), []
        for start in range(0, len(phrases), PHRASES_AT_ONCE):
            said = list(map(self.tokens, phrases[start : start + PHRASES_AT_ONCE]))
            text = Packed.of([said], self._device)
            losses = self._network(Packed(*(t.expand(len(boxes), -1) for t in text)), *seen)
            scores += [-part.sum(1) for part in losses.split([len(s) + 1 for s in said], 1)]
        return torch.stack(scores).cpu().numpy()

    @torch.inference_mode()
    def describe(self, pixels: Pixels, boxes: np.ndarray, beams: int) -> list[str]:
        rows, logits = Rows.begin(self._network, *self._see(pixels, boxes))
        return [self.text(found.tokens) for found in decode(rows, logits, self.stop, Beams(beams))]

    def _see(self, pixels: Pixels, boxes: np.ndarray) -> tuple[Tensor, Tensor]:
        features = self._encoder(region_tiles(pixels, boxes, self._design.encoder.side))
        return features[1:], conditions_of(features[0], positions_of(pixels, boxes))


def conditions_of(whole: Tensor, positions: np.ndarray) -> Tensor:
    context = whole.mean(0).expand(len(positions), -1)
    return torch.cat([context, torch.from_numpy(positions).to(whole)], 1)

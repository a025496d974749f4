"""The scorer that needs no training: SigLIP, the detector's labels, size and position words."""

from collections.abc import Iterable, Sequence

import numpy as np

from raycap.captioners.small.regions import positions_of, region_tiles
from raycap.nn.files import ModelFiles
from raycap.schema import Pixels
from raycap.seeding import digest
from raycap.workflows.ground.boxes import overlaps
from raycap.workflows.ground.candidates import Hint
from raycap.workflows.ground.phrases import KINDS, Kinds, is_plural, position_scores

# Settled on a third of the reference sample's images; docs/grounding.md has the method.
WEIGHTS = {"crop": 0.6, "context": 0.4, "label": 5.5, "size": 0.7, "position": 2.5}
COSINE_UNIT, WRONG_NUMBER = 0.02, 0.4
TILES_AT_ONCE = 10


class DefaultScorer:
    def __init__(self, files: ModelFiles, labels: Iterable[str], device: str) -> None:
        from raycap.perception.sentence_encoder import SentenceEmbedder
        from raycap.perception.siglip import Siglip

        self._siglip, embedder = Siglip(files, device), SentenceEmbedder()
        self._kinds = Kinds(labels, lambda texts: embedder.vectors(texts).numpy())
        self._last: tuple[object, np.ndarray] = (None, np.empty(0))

    def rank(
        self, pixels: Pixels, boxes: np.ndarray, phrases: Sequence[str], hints: Sequence[Hint]
    ) -> np.ndarray:
        terms = self.terms(pixels, boxes, phrases, hints)
        return np.sum([weight * terms[name] for name, weight in WEIGHTS.items()], 0)

    def terms(
        self, pixels: Pixels, boxes: np.ndarray, phrases: Sequence[str], hints: Sequence[Hint]
    ) -> dict[str, np.ndarray]:
        """Each is [phrases, boxes]."""
        if self._last[0] != (key := digest(np.ascontiguousarray(pixels), boxes)):
            self._last = key, self._vectors(pixels, boxes)
        crop, context = self._siglip.read(phrases).cpu().numpy() @ self._last[1].mT / COSINE_UNIT
        positions = positions_of(pixels, boxes)
        return {
            "crop": crop,
            "context": context,
            "label": self._label_scores(boxes, phrases, hints),
            "size": np.tile(np.log(positions[:, 6:].prod(1) / 4), (len(phrases), 1)),
            "position": np.array([position_scores(p, positions[:, 4:6]) for p in phrases]),
        }

    def _vectors(self, pixels: Pixels, boxes: np.ndarray) -> np.ndarray:
        """[2, boxes, width]: each box cut out, and its patches as seen in the whole image."""
        whole, *crops = region_tiles(pixels, boxes, self._siglip.side)
        starts = range(0, len(crops), TILES_AT_ONCE)
        alone = [self._siglip.see(np.stack(crops[s : s + TILES_AT_ONCE]))[1].cpu() for s in starts]
        patches = self._siglip.see(whole[None])[0][0]
        edges = np.linspace(-1, 1, round(len(patches) ** 0.5) + 1)
        low, high = np.split(positions_of(pixels, boxes)[:, :4, None], 2, 1)
        covered = (np.minimum(high, edges[1:]) - np.maximum(low, edges[:-1])).clip(0) / np.diff(
            edges
        )
        weights = (covered[:, 1, :, None] * covered[:, 0, None]).reshape(len(boxes), -1)
        vectors = np.stack([np.vstack(alone), self._siglip.pool(patches, weights).cpu()])
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

    def _label_scores(
        self, boxes: np.ndarray, phrases: Sequence[str], hints: Sequence[Hint]
    ) -> np.ndarray:
        """How well a box fits a hint of the phrase's kind and number."""
        fits = overlaps(np.array([hint.box for hint in hints]), boxes) ** 2
        scores = []
        for phrase, kinds in zip(phrases, self._kinds(phrases), strict=True):
            plural = is_plural(phrase)
            weights = [
                kinds[hint.label]
                * hint.confidence
                * (1 if hint.label in KINDS or hint.is_group == plural else WRONG_NUMBER)
                for hint in hints
            ]
            scores.append((np.array(weights)[:, None] * fits).max(0))
        return np.array(scores)

"""Objects that a caption names and the image lacks: CHAIR, and `prior_reliance`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from raycap.metrics.object_names import ObjectNames
from raycap.metrics.priors.probabilities import Priors
from raycap.schema import ImageRecord
from raycap.seeding import generator
from raycap.stats import (
    MIN_IMAGES,
    Estimate,
    percentile_interval,
    resampled_sums,
    share,
)
from raycap.workflows.study.analysis.hypothesis import Hypothesis, as_verdict

COMPANIONS_PER_CUE = 3
MIN_PRIOR = 0.02
HALF, MARGIN = 0.5, 0.05
FEW_EVENTS = 10
EXAMPLES = 3

Captions = Mapping[str, str]
"""By image id."""


class Truth:
    """What each image holds: its annotated objects, and those that its references name."""

    def __init__(self, images: Iterable[tuple[str, ImageRecord]], names: ObjectNames) -> None:
        """Each image comes with its id."""
        self.names, self.with_references = names, 0
        self.annotated: dict[str, frozenset[str]] = {}
        self.held: dict[str, frozenset[str]] = {}
        distinct: dict[frozenset[str], frozenset[str]] = {}  # most sets recur, and are kept once
        for image_id, image in images:
            if image.categories is not None:
                annotated = frozenset(image.categories)
                held = annotated.union(*map(names.mentions, image.references))
                self.annotated[image_id] = distinct.setdefault(annotated, annotated)
                self.held[image_id] = distinct.setdefault(held, held)
                self.with_references += bool(image.references)

    def chair(self, captions: Captions) -> Counter[str]:
        """Additive counts, for `chair_scores`. Images with no object annotations are left out."""
        counts = Counter[str]()
        for image_id, caption in captions.items():
            if (held := self.held.get(image_id)) is not None:
                mentions = self.names.mentions(caption)
                false = sum(category not in held for category in mentions)
                counts.update(
                    captions=1, false_captions=false > 0, mentions=len(mentions), false=false
                )
        return counts


def chair_scores(counts: Counter[str]) -> dict[str, Any]:
    return {
        "per_sentence": share(counts["false_captions"], counts["captions"]),
        "per_mention": share(counts["false"], counts["mentions"]),
    }


def usual_name(category: str, names: ObjectNames, priors: Priors) -> str:
    """Its own name, unless captions hardly use that: they say "table", not "dining table"."""
    own, *others = names.names.get(category, [category])
    counts = {name: priors.counts.get(name, 0) for name in others}
    return max([own, *others], key=lambda name: counts.get(name, 5 * priors.counts.get(own, 0)))


def companion_objects(cue: str, names: ObjectNames, priors: Priors) -> dict[str, float]:
    """The objects that the training captions name most beside `cue`, and more than elsewhere."""
    given = usual_name(cue, names, priors)
    together, found = priors.together(given), {}
    for category, spellings in names.names.items():
        word = max(spellings, key=lambda name: together.get(name, 0))
        # The bowl beside "toilet" is mostly "toilet bowl", and no second object.
        is_compound = names.is_name(f"{given} {word}") or names.is_name(f"{word} {given}")
        is_other = category != cue and set(word.split()).isdisjoint(given.split())
        if is_other and word in together and not is_compound:
            prior = together[word] / priors.counts[given]
            if prior >= MIN_PRIOR and prior > priors.counts[word] / priors.captions:
                found[category] = prior
    return dict(sorted(found.items(), key=lambda item: (-item[1], item[0]))[:COMPANIONS_PER_CUE])


class Reliance:
    """`kept` and `hidden` are by cue: captions of `keep=CUE:blackout` and `object=CUE:blackout`."""

    def __init__(
        self,
        truth: Truth,
        priors: Priors,
        originals: Captions,
        kept: Mapping[str, Captions],
        hidden: Mapping[str, Captions],
    ) -> None:
        mentions = truth.names.mentions
        self.pairs: list[dict[str, Any]] = []
        # By (image, companion): trials in which it is absent, named with the cue kept, named with
        # the cue hidden; and whether it is there, and named there.
        self._tallies: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(5))
        present = defaultdict(list)
        for image_id in sorted(originals.keys() & truth.annotated.keys()):
            for category in truth.annotated[image_id]:
                present[category].append((image_id, category in mentions(originals[image_id])))

        for cue in sorted(kept.keys() & hidden.keys() & truth.names.names.keys()):
            images = sorted(kept[cue].keys() & hidden[cue].keys() & truth.held.keys())
            for companion, prior in companion_objects(cue, truth.names, priors).items():
                absent = [image for image in images if companion not in truth.held[image]]
                with_cue = [companion in mentions(kept[cue][image]) for image in absent]
                without = [companion in mentions(hidden[cue][image]) for image in absent]
                for image, *named in zip(absent, with_cue, without, strict=True):
                    self._tallies[image, companion][:3] += [1, *named]
                for image, is_named in present[companion] if absent else ():
                    self._tallies[image, companion][3:] = [1, is_named]
                false = [image for image, named in zip(absent, with_cue, strict=True) if named]
                self.pairs.append(
                    {
                        "cue": cue,
                        "companion": companion,
                        "prior": prior,
                        "cue_kept": share(sum(with_cue), len(absent)),
                        "cue_hidden": share(sum(without), len(absent)),
                        "really_there": share(
                            sum(n for _, n in present[companion]), len(present[companion])
                        ),
                        "examples": false[:EXAMPLES],
                    }
                )
        self.pairs.sort(key=lambda pair: pair["cue_hidden"]["count"] - pair["cue_kept"]["count"])

    @cached_property
    def _used(self) -> dict[tuple[str, str], np.ndarray]:
        """A companion that is never really there gives nothing to compare with."""
        seen = {name for (_, name), tally in self._tallies.items() if tally[3]}
        return {key: tally for key, tally in self._tallies.items() if key[1] in seen}

    @property
    def images(self) -> tuple[int, int]:
        """How many test an absent companion, and how many show one."""
        tested, shown = ({i for (i, _), t in self._used.items() if t[c]} for c in (0, 3))
        return len(tested), len(shown)

    def table(self, images: Sequence[str]) -> sparse.csr_array:
        """[images, 5 * companions] of tallies."""
        row = {image: index for index, image in enumerate(images)}
        column = {name: i for i, name in enumerate(sorted({name for _, name in self._used}))}
        rows = np.repeat([row[image] for image, _ in self._used], 5)
        columns = np.add.outer([5 * column[name] for _, name in self._used], np.arange(5)).ravel()
        values = np.concatenate(list(self._used.values()))
        return sparse.csr_array((values, (rows, columns)), shape=(len(row), 5 * len(column)))

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.table(sorted({image for image, _ in self._used})).sum(0).reshape(-1, 5)

    def of_sums(self, sums: np.ndarray) -> np.ndarray:
        """(kept - hidden) / there, with each companion weighted alike in all three rates."""
        sums = sums.reshape(*sums.shape[:-1], -1, 5)
        with np.errstate(invalid="ignore", divide="ignore"):
            overall = self._whole[:, 4] / self._whole[:, 3]
            there = np.where(sums[..., 3] > 0, sums[..., 4] / sums[..., 3], overall)
            return (sums[..., 1] - sums[..., 2]).sum(-1) / (sums[..., 0] * there).sum(-1)

    def score(self, seed: int) -> dict[str, Any]:
        tested, shown = self.images
        result = {"value": None, "low": None, "high": None, "images": tested, "images_there": shown}
        if not self._used:
            return result
        whole = self._whole
        trials, kept, hidden = whole[:, :3].sum(0)
        expected = whole[:, 0] @ (whole[:, 4] / whole[:, 3])
        result |= {"trials": int(trials), "cue_kept": kept / trials, "cue_hidden": hidden / trials}
        result["really_there"] = expected / trials
        if not expected:
            return result

        table = self.table(sorted({image for image, _ in self._used}))
        resampled = self.of_sums(resampled_sums(table, generator(seed, "reliance")))
        value = (kept - hidden) / expected
        low, high = percentile_interval(resampled, min(tested, shown))
        if low is not None and high is not None and kept + hidden < FEW_EVENTS:
            # Resampling cannot show events that were not seen: allow for three, either way.
            low, high = min(low, value - 3 / expected), max(high, value + 3 / expected)
        return result | {"value": value, "low": low, "high": high}


def reliance_verdict(score: Mapping[str, Any]) -> dict[str, Any]:
    value, low, high = (score[k] and float(score[k]) for k in ("value", "low", "high"))
    centred: list[Any] = [None if v is None else v - HALF for v in (value, low, high)]
    # The interval is the test: `decide` needs only to know whether it excludes one half.
    p = None if low is None else float(low <= HALF <= high)
    hypothesis = Hypothesis(
        "Word context outweighs image context",
        "prior_reliance against 0.5: an absent object named for its cue, over a present one named",
        Estimate(score["images"], *centred),
        min(score["images"], score["images_there"]) >= MIN_IMAGES,
        measure="prior_reliance",
    )
    verdict = as_verdict("word_context_over_image", hypothesis, p, None)
    return verdict | {"effect": value, "low": low, "high": high, "p_adjusted": None, "null": HALF}

"""A user's own captioner: a class by its name, or a class, object or function itself."""

from __future__ import annotations

import importlib
import inspect
import math
import numbers
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from raycap.captioners.batching import Batched
from raycap.captioners.interface import Caption, Captioner, Preprocessor, View, WholeImages
from raycap.captioners.text_only import OpaqueEngine, TextOnly, checked_settings, declared_revision
from raycap.errors import InputError, first_line
from raycap.plugins import pickled
from raycap.settings import CaptionSettings
from raycap.user_code import digest_of_files, locate

USER_CLASS = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[A-Za-z_]\w*)")
IMAGES_AT_ONCE = 16


@dataclass(frozen=True)
class ClassEngine(OpaqueEngine):
    load: Callable[[], Any] = field(repr=False)

    @classmethod
    def of_name(cls, settings: CaptionSettings) -> ClassEngine:
        module, _, name = settings.model.rpartition(":")
        source, module = locate(module, f"model {settings.model}")
        load = partial(_imported, source, module, name)
        return cls._of(settings, f"{digest_of_files(source)} {module}:{name}", load)

    @classmethod
    def of_object(cls, settings: CaptionSettings, code: Any, source: str) -> ClassEngine:
        load = partial(pickle.loads, pickled(code, f"model {settings.model}"))
        return cls._of(settings, f"{source} {settings.model}", load)

    @classmethod
    def _of(cls, settings: CaptionSettings, name: str, load: Callable[[], Any]) -> ClassEngine:
        settings = replace(checked_settings(settings, "a class"), model=str(settings.model))
        return cls(settings, declared_revision(name, settings.model_version), load)

    def preprocessor(self) -> Preprocessor:
        return WholeImages()

    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner:
        settings = self.settings
        try:
            caption = made = self.load()
            if inspect.isclass(made):
                offered = {"device": device, "max_tokens": settings.max_tokens}
                if model := settings.model.partition("://")[2]:
                    offered["model"] = model
                wanted = inspect.signature(made).parameters
                made = made(**{k: value for k, value in offered.items() if k in wanted})
            if hasattr(made, "caption") or not callable(made):
                caption = made.caption
        except Exception as error:  # it is the user's code
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"model {settings.model}: it cannot be made ({cause})") from error
        scores = partial(self._scores, made.score) if _offers_scores(made) else None
        inner = TextOnly(partial(self._captions, caption), scores)
        return Batched(inner, IMAGES_AT_ONCE, likelihoods=_WholeScores(scores) if scores else None)

    def _captions(self, caption: Any, views: Sequence[View]) -> list[Caption]:
        texts: list[str] = []
        for prompt, images in self._by_prompt(views):
            texts += self._each(
                caption(images, prompt), images, str, "`caption` must return a string"
            )
        return [Caption(text.strip(), (), False, None) for text in texts]

    def _scores(self, score: Any, views: Sequence[View], captions: Sequence[str]) -> list[float]:
        found: list[float] = []
        for prompt, images in self._by_prompt(views):
            new = score(images, prompt, list(captions[len(found) :][: len(images)]))
            new = new.tolist() if hasattr(new, "tolist") else new
            found += self._each(new, images, numbers.Real, "`score` must return a number")
        if not all(map(math.isfinite, found)):
            raise ValueError("`score` returned a log-probability that is not finite")
        return list(map(float, found))

    def _by_prompt(self, views: Sequence[View]) -> Iterator[tuple[str | None, list[Image.Image]]]:
        for prompt, some in groupby(views, lambda view: view.prompt or self.settings.prompt):
            yield prompt, [Image.fromarray(view.parts["pixels"].array) for view in some]

    def _each(self, answer: Any, images: Sequence[Any], kind: type, rule: str) -> Any:
        is_list = isinstance(answer, list | tuple) and len(answer) == len(images)
        if not is_list or not all(isinstance(value, kind) for value in answer):
            raise InputError(f"model {self.settings.model}: {rule} for each image")
        return answer


@dataclass
class _WholeScores:
    scores: Callable[[Sequence[View], Sequence[str]], list[float]]

    def of_opening(self, views: Sequence[View], word: str) -> list[float]:
        """It scores only whole captions, so the word stands as one."""
        return self.scores(views, [word.capitalize()] * len(views))

    def of_tokens(self, view: View, tokens: Sequence[int]) -> list[float]:
        raise NotImplementedError("its captions have no tokens")


def _offers_scores(made: Any) -> bool:
    """A class may well have a `score` that is for something else."""
    score = getattr(made, "score", None)
    return callable(score) and "captions" in inspect.signature(score).parameters


def _imported(source: Path | None, module: str, name: str) -> Any:
    if source:
        sys.path.insert(0, str(source.parent))
    return getattr(importlib.import_module(module), name)

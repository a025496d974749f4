"""A user's own captioner: `module:Class` or `path/file.py:Class`."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import PathFinder
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from raycap.errors import InputError, first_line
from raycap.models.engine import USER_CLASS, Engine, refuse_decoding_options
from raycap.models.interface import Caption, Captioner, Preprocessor, View, WholeImages
from raycap.models.text_only import TextOnly, declared_revision
from raycap.seeding import digest
from raycap.settings import DEFAULT_PROMPT, CaptionSettings

IMAGES_AT_ONCE = 16


def locate(model: str) -> tuple[Path | None, str, str]:
    """The file or package to ship, or None for an installed one; the module; the class."""
    found = USER_CLASS.fullmatch(model)
    assert found
    module, name = found["module"], found["name"]
    if module.endswith(".py"):
        if not (path := Path(module).expanduser().resolve()).is_file():
            raise InputError(f"model {model}: no such file")
        return path, path.stem, name
    top = module.partition(".")[0]
    found_here = PathFinder.find_spec(top, [os.getcwd()])
    if not (spec := found_here or importlib.util.find_spec(top)):
        raise InputError(f"model {model}: no module {top} is installed or in the working folder")
    source = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or top))
    return None if "site-packages" in source.parts else source, module, name


@dataclass(frozen=True)
class ClassEngine(Engine):
    source: Path | None
    module: str
    name: str

    is_opaque = True

    @classmethod
    def resolve(cls, settings: CaptionSettings) -> ClassEngine:
        refuse_decoding_options(settings, "a class")
        source, module, name = locate(settings.model)
        if settings.prompt is None:
            settings = replace(settings, prompt=DEFAULT_PROMPT)
        files = [] if not source else [source] if source.is_file() else sorted(source.rglob("*.py"))
        code = digest([file.read_bytes().hex() for file in files])
        revision = declared_revision(f"{code} {module}:{name}", settings.model_version)
        return cls(settings, revision, source, module, name)

    @property
    def is_versioned(self) -> bool:
        return self.settings.model_version is not None

    @property
    def takes_questions(self) -> bool:
        return True

    def preprocessor(self) -> Preprocessor:
        return WholeImages()

    def captioner(self, device: str = "cpu", threads: int | None = None) -> Captioner:
        if self.source:
            sys.path.insert(0, str(self.source.parent))
        try:
            made = getattr(importlib.import_module(self.module), self.name)
            offered = {"device": device, "max_tokens": self.settings.max_tokens}
            wanted = inspect.signature(made).parameters
            caption = made(**{k: value for k, value in offered.items() if k in wanted}).caption
        except Exception as error:  # it is the user's code
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"model {self.settings.model}: it cannot be made ({cause})") from error
        return TextOnly.batched(partial(self._captions, caption), IMAGES_AT_ONCE)

    def _captions(self, caption: Any, views: Sequence[View]) -> list[Caption]:
        texts: list[str] = []
        for prompt, some in groupby(views, lambda view: view.prompt or self.settings.prompt):
            images = [Image.fromarray(view.parts["pixels"].array) for view in some]
            new = caption(images, prompt)
            is_list = isinstance(new, list | tuple) and len(new) == len(images)
            if not is_list or not all(isinstance(text, str) for text in new):
                raise InputError(
                    f"model {self.settings.model}: `caption` must return a string for each image"
                )
            texts += new
        return [Caption(text.strip(), (), False, None) for text in texts]

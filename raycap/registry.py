"""Parts by name. The built-in ones are registered as a plug-in's are."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from raycap.errors import InputError, RaycapError, first_line, suggest
from raycap.user_code import digest_of_files, digest_of_object

CONTROL_SUFFIX = "_control"
"""Of a plug-in's control, so that stored rows show what they are with no plug-in loaded."""
REGISTRIES: dict[str, Registry[Any]] = {}
"""By kind. One is here once its module has been imported."""


class Origin(NamedTuple):
    module: str
    source: str
    """A digest of its code."""


class Registry[Part]:
    def __init__(self, kind: str, module: str) -> None:
        self.kind, self.module = kind, module
        self.parts: dict[str, Part] = {}
        self.origins: dict[str, Origin] = {}
        """Of the parts that are not built in."""
        REGISTRIES[kind] = self

    def add(self, name: str, part: Part, code: Any) -> None:
        """`code` is the function or class that defines it."""
        if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)):
            raise InputError(
                f"{self.kind} {name!r:.60}: a name is lower-case letters, digits and _"
            )
        definer = code.func if isinstance(code, partial) else code
        if not (module := definer.__module__).startswith("raycap."):
            source = _source(code) if definer is code else digest_of_object(code)
            origin, earlier = Origin(module, source), self.origins.get(name)
            # A notebook's cell may be run again, and a file imported under two names.
            is_again = earlier and (earlier.module == module or earlier.source == origin.source)
            if name in self.parts and not is_again:
                raise InputError(f"{self.kind} {name!r} is registered already; choose another name")
            self.origins[name] = origin
        self.parts[name] = part

    def registering(self, name: str, wrap: Callable[[str, Any], Part], control: Any) -> Decorator:
        """For a part that is a class, or a function that `wrap` takes, and may have a control."""

        def register(code: Any) -> Any:
            part: Any = code() if isinstance(code, type) else wrap(name, code)
            self.add(name, part, code)
            if control:
                part.control = name + CONTROL_SUFFIX
                self.registering(part.control, wrap, None)(control)
            return code

        return register

    def __getitem__(self, name: str) -> Part:
        if name not in self.parts:
            raise InputError(f"unknown {self.kind} {name!r}; {suggest(name, self.parts)}")
        return self.parts[name]

    def source(self, name: str) -> str:
        """For a row's key. A built-in part has none, since its module has a version."""
        return self.origins[name].source if name in self.origins else ""

    @contextmanager
    def calling(self, name: str) -> Iterator[None]:
        """Whatever goes wrong in a user's part is one line that names it."""
        try:
            yield
        except RaycapError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error):.300}"
            raise InputError(f"the plug-in {self.kind} {name!r} failed ({cause})") from error


def _source(code: Any) -> str:
    top = code.__module__.partition(".")[0]
    if top == "__main__" or not (file := getattr(sys.modules.get(top), "__file__", None)):
        return digest_of_object(code)
    if file.endswith("__init__.py"):
        return _digest_of_package(Path(file).parent)
    return digest_of_files(Path(file))


_digest_of_package = cache(digest_of_files)  # it is imported once, however it changes later


class Decorator(Protocol):
    def __call__[Part](self, code: Part, /) -> Part: ...

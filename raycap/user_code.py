"""Finds a user's own Python code, and tells when it has changed."""

import importlib.util
import inspect
import os
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import numpy as np

from raycap.errors import InputError
from raycap.seeding import digest


def locate(module: str, what: str) -> tuple[Path | None, str]:
    """For `file.py` or a module's name: its file or package, or None if installed; and its name."""
    if module.endswith(".py"):
        if not (path := Path(module).expanduser().resolve()).is_file():
            raise InputError(f"{what}: no such file")
        return path, path.stem
    top = module.partition(".")[0]
    found_here = PathFinder.find_spec(top, [os.getcwd()])
    if not (spec := found_here or (top.isidentifier() and importlib.util.find_spec(top))):
        raise InputError(f"{what}: no module {top} is installed or in the working folder")
    source = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or top))
    return None if "site-packages" in source.parts else source, module


def digest_of_files(source: Path | None) -> str:
    files = [] if not source else [source] if source.is_file() else sorted(source.rglob("*.py"))
    return digest([file.read_bytes().hex() for file in files])


def digest_of_object(code: Any) -> str:
    """Of a function or class from a notebook, with the helpers and constants that it names."""
    parts: list[Any] = []
    is_code = inspect.isroutine(code) or inspect.isclass(code)
    waiting: list[Any] = [code if is_code else type(code)]
    seen = set()
    module = waiting[0].__module__
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, str | int | float | np.ndarray):
            parts.append(value)
        elif isinstance(value, tuple):
            waiting += value
        elif inspect.iscode(value):
            parts += [value.co_code.hex(), value.co_names]
            waiting += value.co_consts
        elif getattr(value, "__module__", None) != module:
            continue
        elif inspect.isclass(value):
            waiting += vars(value).values()
        elif inspect.isfunction(value):
            waiting += [value.__code__, value.__defaults__]
            with suppress(ValueError):  # a variable of its closure that is not set yet
                named = inspect.getclosurevars(value)
                waiting += [its for _, its in sorted({**named.globals, **named.nonlocals}.items())]
    return digest(parts)

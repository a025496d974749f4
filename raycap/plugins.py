"""Loads users' plug-ins on the driver, and takes them to the actors."""

from __future__ import annotations

import importlib
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType

from raycap.errors import InputError, first_line
from raycap.registry import REGISTRIES
from raycap.user_code import locate

ENTRY_POINTS = "raycap.plugins"
# So that a file named like another module does not take its place.
PREFIX = "raycap_plugin_"


@contextmanager
def loaded(plugins: Sequence[str]) -> Iterator[None]:
    """A file is read afresh for each job, and what it registers goes when the job ends."""
    _load_installed()
    files = set()
    try:
        for plugin in plugins:
            source, module = locate(plugin, f"plug-in {plugin}")
            with _loading(plugin):
                if source and source.is_file():
                    files.add(PREFIX + module)
                    _run(PREFIX + module, str(source), source.read_bytes())
                else:
                    _import(module, str(source.parent) if source else None)
        yield
    finally:
        for registry in REGISTRIES.values():
            for name in [name for name, its in registry.origins.items() if its.module in files]:
                del registry.parts[name], registry.origins[name]


def in_use() -> dict[str, str]:
    """For a job's record: where each part that is not built in comes from."""
    return {
        f"{kind} {name}": f"{origin.module.removeprefix(PREFIX)} ({origin.source})"
        for kind, registry in sorted(REGISTRIES.items())
        for name, origin in registry.origins.items()
    }


@dataclass(frozen=True)
class Parcel:
    """The driver's plug-ins, for a process that may not see their files."""

    files: dict[str, tuple[str, bytes]]
    packages: dict[str, str]
    """By module, the folder that holds its package."""
    pickled: bytes
    """Parts from a notebook or a script, which no other process can import."""

    @classmethod
    def pack(cls) -> Parcel:
        files, packages, parts = {}, {}, []
        for registry in REGISTRIES.values():
            for name, origin in registry.origins.items():
                top = origin.module.partition(".")[0]
                file = getattr(sys.modules.get(top), "__file__", None)
                if top == "__main__" or not file:
                    parts.append((registry.module, registry.kind, name, registry.parts[name]))
                elif file.endswith("__init__.py"):
                    packages[origin.module] = str(Path(file).parent.parent)
                else:
                    as_run = getattr(sys.modules[top], "__source__", None)
                    files[top] = file, as_run or Path(file).read_bytes()
        return cls(files, packages, pickled(parts, "a plug-in"))

    def unpack(self) -> None:
        for module, folder in self.packages.items():
            with _loading(module):
                _import(module, folder)
        for module, (path, source) in self.files.items():
            with _loading(path):
                _run(module, path, source)
        for module, kind, name, part in pickle.loads(self.pickled):
            importlib.import_module(module)
            REGISTRIES[kind].parts[name] = part


def pickled(value: object, what: str) -> bytes:
    """The code of its own module goes with it, unless that is an installed one."""
    import cloudpickle

    module = sys.modules.get(getattr(value, "__module__", ""))
    try:
        if module and "site-packages" not in (getattr(module, "__file__", None) or "site-packages"):
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(value)
    except Exception as error:  # pickling runs the user's code
        raise InputError(
            f"{what} cannot be sent to the actors ({first_line(error)}); put it in a file"
        ) from error


@cache
def _load_installed() -> None:
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        with _loading(entry.name):
            entry.load()


def _import(module: str, folder: str | None) -> None:
    if folder and folder not in sys.path:
        sys.path.append(folder)
    importlib.import_module(module)


def _run(name: str, path: str, source: bytes) -> None:
    if (folder := str(Path(path).parent)) not in sys.path:
        sys.path.append(folder)
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=path, __source__=source)  # the file may change during the job
    exec(compile(source, path, "exec"), vars(module))


@contextmanager
def _loading(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # it is the user's code
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"plug-in {plugin}: it does not load ({cause:.300})") from error

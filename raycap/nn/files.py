"""Finds a model's files, on the hub, a disk or S3, and pins their exact version."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any

from raycap import storage
from raycap.errors import InputError, first_line
from raycap.seeding import digest
from raycap.storage.cache import cache_folder

SETTINGS_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
WEIGHTS_FILES = ["*.safetensors"]
LEGACY_WEIGHTS_FILES = ["pytorch_model*.bin", "adapter_model.bin"]
# Where processors keep further parts. Other folders hold exports and earlier checkpoints.
SUBFOLDER_FILES = [
    f"{folder}/{name}"
    for folder in ("*tokenizer", "*processor", "additional_chat_templates")
    for name in SETTINGS_FILES
]
ALL_FILES = SETTINGS_FILES + WEIGHTS_FILES + LEGACY_WEIGHTS_FILES


def fetch(model: str, *, weights: bool) -> Path:
    """The folder of a hub model, downloaded as far as needed. Other exports of it are left."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, _, revision = model.partition("@")

    def download(patterns: list[str], ignored: str = "*/*") -> Path:
        with disable_progress_bars():
            found = snapshot_download(
                name, revision=revision or None, allow_patterns=patterns, ignore_patterns=ignored
            )
        return Path(found)

    try:
        folder = download(SETTINGS_FILES + (WEIGHTS_FILES if weights else []))
        if weights and not any(folder.glob("*.safetensors")):
            download(LEGACY_WEIGHTS_FILES)
        if not weights:
            revision = folder.name
            # The hub's client warns when nothing matches, so a config is asked for again.
            download([*SUBFOLDER_FILES, "config.json", "adapter_config.json"], ignored="*/*/*")
    except Exception as error:  # the hub client raises HTTP, OS and validation errors alike
        raise InputError(
            f"model {model}: not a folder, and the hub did not serve it ({first_line(error)})"
        ) from error
    return folder


_fetch_pinned = cache(fetch)  # a commit never changes, and asking the hub takes time


def _newest(model: str) -> str:
    """`model`, pinned to what the hub has now. A plain download would fall back to the cache."""
    from huggingface_hub import HfApi, constants

    if constants.HF_HUB_OFFLINE:
        return model
    name, _, revision = model.partition("@")
    try:
        return f"{name}@{HfApi().model_info(name, revision=revision or None).sha}"
    except Exception as error:  # as in `fetch`
        raise InputError(
            f"model {model}: not a folder, and the hub did not name its revision "
            f"({first_line(error)})"
        ) from error


@dataclass(frozen=True)
class ModelFiles:
    name: str
    revision: str
    """A hub commit, or a digest of a folder's files."""
    entries: tuple[storage.Entry, ...] | None = None
    """A folder's files as they were when it was pinned. None for the hub."""

    @classmethod
    def resolve(cls, model: str, *, fresh: bool = False) -> ModelFiles:
        """`model` is a folder, an s3:// prefix, a hub id, or a hub id with `@revision`."""
        if model.lower().startswith("s3://"):
            if not (entries := _listed(location := storage.absolute(model))):
                raise InputError(f"model {model}: no model files are there")
            return cls(location, digest(entries), entries)
        if (folder := Path(model).expanduser()).is_dir():
            location = str(folder.resolve())
            entries = _listed(location)
            return cls(location, _digest_of_files(folder, entries), entries)
        revision = fetch(_newest(model) if fresh else model, weights=False).name
        return cls(model.partition("@")[0], revision)

    def folder(self, *, weights: bool) -> Path:
        if self.entries is None:
            return _fetch_pinned(f"{self.name}@{self.revision}", weights=weights)
        folder = self._mirror(weights) if storage.is_remote(self.name) else Path(self.name)
        if weights and not storage.is_remote(self.name):
            self.refuse_if_changed()
        return folder

    def refuse_if_changed(self) -> None:
        """Or the captions of new weights would be stored as those of the old."""
        if self.entries is None or (now := _listed(self.name)) == self.entries:
            return
        # Each node may have its own copy of a folder, with times of its own.
        if storage.is_remote(self.name) or _digest_of_files(Path(self.name), now) != self.revision:
            raise InputError(f"model {self.name}: its files have changed since this job began")

    def read(self, file_name: str) -> dict[str, Any]:
        path = self.folder(weights=False) / file_name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise InputError(f"model {self.name}: {file_name} is not JSON ({error})") from error

    def _mirror(self, weights: bool) -> Path:
        """A copy that all of this machine's actors share."""
        patterns = ALL_FILES if weights else SETTINGS_FILES
        with cache_folder("models", self.revision) as folder:
            wanted = [e.name for e in self.entries or () if _fits(e.name, patterns)]
            if missing := [name for name in wanted if not (folder / name).exists()]:
                for name in missing:
                    (folder / name).parent.mkdir(exist_ok=True)
                    storage.copy_to_disk(storage.join(self.name, name), folder / f"{name}.part")
                self.refuse_if_changed()
                for name in missing:
                    (folder / f"{name}.part").replace(folder / name)
        return folder


def _fits(name: str, patterns: list[str]) -> bool:
    by_depth = {0: patterns, 1: SUBFOLDER_FILES}
    return any(fnmatch(name, pattern) for pattern in by_depth.get(name.count("/"), ()))


def _listed(location: str) -> tuple[storage.Entry, ...]:
    return tuple(sorted(e for e in storage.files_under(location) if _fits(e.name, ALL_FILES)))


def _digest_of_files(folder: Path, entries: tuple[storage.Entry, ...]) -> str:
    found = hashlib.sha256()
    for entry in entries:
        with (folder / entry.name).open("rb") as file:
            found.update(entry.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return found.hexdigest()[:40]

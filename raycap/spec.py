"""The settings of a run, from flags, keyword arguments or a YAML job spec."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from raycap import storage
from raycap.errors import InputError, suggest
from raycap.settings import CaptionSettings, Precision


def split_names(value: Any) -> Any:
    """`A,B` on the command line is `[A, B]` in a spec."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Location = Annotated[
    str, Field(min_length=1), BeforeValidator(_as_text), AfterValidator(storage.absolute)
]
Count = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PoolBounds(Settings):
    """Upper bounds on the actor pools. Left out, a pool is sized from the cluster."""

    ablators: Count | None = None
    captioners: Count | None = None


class RunSpec(Settings):
    images: Location
    out: Location
    text: Location | None = None
    instances: Location | None = None
    captions: Location | None = None
    groups: Location | None = None
    model: Annotated[str, BeforeValidator(_as_text)] = CaptionSettings.model
    prompt: Annotated[str, Field(max_length=4000)] | None = None
    max_tokens: Annotated[int, Field(ge=1, le=1024)] = CaptionSettings.max_tokens
    beams: Annotated[int, Field(ge=1, le=32)] = CaptionSettings.beams
    tiles: bool = CaptionSettings.tiles
    precision: Annotated[Precision, BeforeValidator(_lower)] = CaptionSettings.precision
    ablations: Names | None = None
    controls: bool = True
    categories: Names = ()
    holds: Names = ()
    lacks: Names = ()
    metrics: Names | None = None
    priors: Location | None = None
    limit: Count | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    save_variants: bool = False
    reuse: Location | None = None
    address: str | None = None
    device: Annotated[Literal["auto", "cpu", "gpu"], BeforeValidator(_lower)] = "auto"
    pools: PoolBounds = PoolBounds()

    @property
    def caption_settings(self) -> CaptionSettings:
        return CaptionSettings(**{f.name: getattr(self, f.name) for f in fields(CaptionSettings)})


def load_spec(spec: RunSpec | str | os.PathLike[str] | None, options: dict[str, Any]) -> RunSpec:
    """`options` win over the spec. An option that is None counts as not given."""
    stated: dict[str, Any] = {}
    if isinstance(spec, RunSpec):
        stated = spec.model_dump()
    elif spec is not None:
        stated = _read_yaml(os.fspath(spec))
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return RunSpec(**(stated | given))
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        flag = f"--{key.replace('_', '-')}"
        if problem["type"] == "missing":
            raise InputError(f"{flag} is required (or `{key}:` in a job spec)") from None
        source = "option" if key in given else f"{spec}:"
        if problem["type"] == "extra_forbidden":
            hint = suggest(key, RunSpec.model_fields)
            raise InputError(f"{source} {key!r} is unknown; {hint}") from None
        where = flag if key in given else f"{spec}: {key}"
        raise InputError(
            f"{where}: {problem['msg'].lower()}, not {problem['input']!r:.60}"
        ) from None


def _read_yaml(path: str) -> dict[str, Any]:
    try:
        document = yaml.safe_load(storage.read(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({' '.join(str(error).split()):.200})") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: a job spec holds `key: value` lines")
    stated = {str(key).lower().replace("-", "_"): value for key, value in document.items()}
    return {key: value for key, value in stated.items() if value is not None}

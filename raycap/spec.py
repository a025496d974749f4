"""The settings of a job, from flags, keyword arguments or a YAML job spec."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from datetime import date
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from raycap import storage
from raycap.errors import InputError, suggest
from raycap.redaction import redact
from raycap.settings import CONFIDENT, DEFAULT_DETECTOR, CaptionSettings, Precision
from raycap.spec_file import read_spec_file
from raycap.storage.outputs import output_folder

WEBHOOK_VARIABLE = "RAYCAP_WEBHOOK"
TOKEN_VARIABLE = "RAYCAP_SERVE_TOKEN"
WORDS_PROMPT = 'The image shows the text "{words}". {prompt}'


def split_names(value: Any) -> Any:
    """`A,B` on the command line is `[A, B]` in a spec."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_label(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("put it in quotes, or 1.10 would be 1.1")
    return str(value) if isinstance(value, int | date) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def _share_or_whole(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("a share of one GPU, or a whole number of them")
    return gpus


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
Location = Annotated[
    str, Field(min_length=1), BeforeValidator(_as_text), AfterValidator(storage.absolute)
]
ModelName = Annotated[str, Field(min_length=1), BeforeValidator(_as_text)]
Lower = BeforeValidator(_lower)
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Device = Annotated[Literal["auto", "cpu", "gpu"], Lower]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class PoolBounds(Settings):
    """Upper bounds on the actor pools. Left out, a pool is sized from the cluster."""

    ablators: Count | None = None
    captioners: Count | None = None


class Gate(Settings):
    """Trips when `metric` worsens by more than `tolerance`, and its interval excludes zero."""

    metric: Annotated[str, Lower]
    direction: Annotated[Literal["higher", "lower", "same"] | None, Lower] = None
    """Which way is better. Left out, it is the metric's own."""
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0


class ComputeSpec(Settings):
    """Where a job runs. None of it changes a result."""

    address: str | None = None
    device: Device = "auto"
    gpu_type: str | None = None
    gpus_per_actor: Annotated[float, Field(gt=0, le=16), AfterValidator(_share_or_whole)] = 1
    packages: Annotated[tuple[str, ...], BeforeValidator(_one_or_more)] = ()
    pools: PoolBounds = PoolBounds()


class ModelSpec(Settings):
    model: ModelName = CaptionSettings.model
    prompt: Annotated[str, Field(max_length=4000)] | None = None
    max_tokens: Annotated[int, Field(ge=1, le=1024)] = CaptionSettings.max_tokens
    beams: Annotated[int, Field(ge=1, le=32)] = CaptionSettings.beams
    tiles: bool = CaptionSettings.tiles
    precision: Annotated[Precision, Lower] = CaptionSettings.precision
    model_version: Annotated[str | None, BeforeValidator(_as_label)] = None
    served_model: str | None = None
    concurrency: Annotated[int, Field(ge=1, le=256)] = CaptionSettings.concurrency

    @property
    def caption_settings(self) -> CaptionSettings:
        return CaptionSettings(**{f.name: getattr(self, f.name) for f in fields(CaptionSettings)})


class JobSpec(ComputeSpec):
    """A resumable job over a folder of images."""

    images: Location
    out: Location
    limit: Count | None = None
    seed: Annotated[int, Field(ge=0)] = 0


class RunSpec(ModelSpec, JobSpec):
    job: Annotated[Literal["run", "nightly"], Lower] = "run"
    """The command that `raycap submit` gives for this spec."""
    text: Location | None = None
    instances: Location | None = None
    captions: Location | None = None
    groups: Location | None = None
    exif: Annotated[Literal["upright", "stored"] | None, Lower] = None
    ocr: bool | None = None
    detector: ModelName | None = None
    words_prompt: Annotated[str, Field(max_length=4000, pattern=r"\{words\}")] = WORDS_PROMPT
    ablations: Names | None = None
    controls: bool = True
    categories: Names = ()
    holds: Names = ()
    lacks: Names = ()
    metrics: Names | None = None
    priors: Location | None = None
    save_variants: bool = False
    reuse: Location | None = None
    gates: tuple[Gate, ...] | None = None
    webhook: Annotated[str | None, Field(exclude=True, repr=False)] = None
    """Often a secret, so it is never stored or shown."""


class AnnotateSpec(JobSpec):
    only: Annotated[Literal["text", "objects"] | None, Lower] = None
    detector: ModelName = DEFAULT_DETECTOR
    threshold: Share = CONFIDENT


class ExplainSpec(ModelSpec):
    image: Location
    out: Location = Field("explanation", validate_default=True)
    by: Annotated[Literal["cells", "superpixels", "objects"], Lower] = "cells"
    regions: Annotated[int, Field(ge=2, le=1024)] = 25
    fill: str = "blackout"
    detector: ModelName = DEFAULT_DETECTOR
    device: Device = "auto"


class GroundingSpec(ModelSpec):
    """Left out, the model and the beams depend on whether boxes are ranked or described."""

    model: ModelName = ""
    beams: Annotated[int, Field(ge=1, le=32)] = 0
    detector: ModelName = DEFAULT_DETECTOR


class GroundSpec(GroundingSpec, JobSpec):
    queries: Location
    split: str | None = None
    candidates: Annotated[str, BeforeValidator(_as_text)] = "generated"
    describe: bool = False


class LocateSpec(GroundingSpec):
    out: Location = Field("grounded", validate_default=True)
    device: Device = "auto"


class StorySpec(ModelSpec, JobSpec):
    stories: Location | None = None
    tiers: Names | None = None
    strategies: Names | None = None
    probes: Names | None = None
    caption_text: Location | None = None
    story_text: Location | None = None


class ServeSpec(ModelSpec):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=1, le=65535)] = 8000
    allow_host: Names = ()
    runs: Annotated[tuple[Location, ...], BeforeValidator(_one_or_more)] = ()
    history: Location = Field("~/.local/share/raycap/explorer.sqlite", validate_default=True)
    queue: Annotated[int, Field(ge=1, le=1024)] = 32
    detector: ModelName = DEFAULT_DETECTOR
    device: Device = "auto"


class TrainSpec(JobSpec):
    encoder: Annotated[Literal["resnet", "bottom-up", "siglip"], Lower] = "resnet"
    encoder_model: ModelName | None = None
    epochs: Annotated[int, Field(ge=1, le=1000)] = 6
    patience: Count = 2
    batch: Annotated[int, Field(ge=1, le=4096)] = 24
    learning_rate: Share = 1e-3
    width: Annotated[int, Field(ge=32, le=2048, multiple_of=32)] = 256
    layers: Annotated[int, Field(ge=1, le=24)] = 3
    min_count: Count = 3
    validation_share: Share = 0.2
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    reuse: Location | None = None


class CaptionerSpec(TrainSpec):
    captions: Location
    train_list: Location | None = None
    validation_list: Location | None = None
    test_list: Location | None = None
    flip: bool = False
    crop: bool = False
    corpus: Annotated[tuple[Location, ...], BeforeValidator(_one_or_more)] = ()
    corpus_epochs: Annotated[int, Field(ge=1, le=100)] = 2


class RegionSpec(TrainSpec):
    queries: Location
    split: str | None = None
    start: ModelName | None = None
    context: bool = True
    position: bool = True
    min_count: Count = 1


class _Gates(BaseModel):
    """The one key of a spec that `raycap compare` needs."""

    gates: Annotated[tuple[Gate, ...], Field(min_length=1)]


Spec = TypeVar("Spec", bound=BaseModel)
SpecSource = BaseModel | str | os.PathLike[str] | None


def job_of(spec: str) -> str:
    """The command that a spec is for. A faulty one is left for that command to refuse."""
    with suppress(InputError):
        if _lower(read_spec_file(spec).get("job")) == "nightly":
            return "nightly"
    return "run"


def load_gates(source: SpecSource | Sequence[Any]) -> tuple[Gate, ...] | None:
    """From a job spec, or from a list of gates."""
    if source is None or isinstance(source, BaseModel | str | os.PathLike):
        return None if source is None else load_spec(_Gates, source, {}).gates
    return load_spec(_Gates, None, {"gates": source}).gates


def load_spec(kind: type[Spec], spec: SpecSource, options: dict[str, Any]) -> Spec:
    """`options` win over the spec. An option that is None counts as not given."""
    stated: dict[str, Any] = {}
    if isinstance(spec, BaseModel):
        stated = {name: getattr(spec, name) for name in spec.model_fields_set}
    elif spec is not None:
        stated = read_spec_file(os.fspath(spec))
    given = {name: value for name, value in options.items() if value is not None}
    try:
        settings = kind(**(stated | given))
    except ValidationError as error:
        # A misspelt key also shows as a missing one, and the misspelling is the cause.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        flag = f"--{key.replace('_', '-')}"
        is_nested = len(problem["loc"]) > 1
        if problem["type"] == "missing":
            if is_nested or kind is _Gates:
                raise InputError(f"{spec or 'option'}: `{key}` is missing") from None
            raise InputError(f"{flag} is required (or `{key}:` in a job spec)") from None
        source = "option" if key in given else f"{spec}:"
        if problem["type"] == "extra_forbidden":
            sections: dict[str, type[BaseModel]] = {"gates": Gate, "pools": PoolBounds}
            section = sections.get(key.partition(".")[0], kind)
            hint = suggest(str(problem["loc"][-1]), section.model_fields)
            raise InputError(f"{source} {redact(key, paths=True)!r} is unknown; {hint}") from None
        where = flag if key in given else f"{spec or 'option'}: {key}"
        shown = f", not {redact(repr(problem['input']), paths=True):.60}"
        if key == "webhook":
            shown = ""
        raise InputError(f"{where}: {problem['msg'].lower()}{shown}") from None
    if out := getattr(settings, "out", None):
        output_folder(out)
    return settings

"""The kinds of value that options have, and the options that several workflows share."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from datetime import date
from typing import Annotated, Any, Literal

from pydantic import JsonValue

from raycap.options import REQUIRED, Invalid, Options, Parsed, checked, option, positional
from raycap.settings import DEFAULT_DETECTOR, MAX_PROMPT, CaptionSettings, OwnModel, Precision

WEBHOOK_VARIABLE = "RAYCAP_WEBHOOK"
TOKEN_VARIABLE = "RAYCAP_SERVE_TOKEN"

AnyPath = str | os.PathLike[str]


def _text(value: Any) -> str:
    if not (text := checked(str, os.fspath(value) if isinstance(value, os.PathLike) else value)):
        raise Invalid("it is empty")
    return text


def _location(value: Any) -> str:
    from raycap import storage

    return storage.absolute(_text(value))


def _names(value: Any) -> tuple[str, ...]:
    """`A,B` on the command line is `[A, B]` in a spec."""
    if isinstance(value, str):
        return tuple(name.strip() for name in value.split(",") if name.strip())
    return checked(tuple[str, ...], value)


def _listed(values: Any) -> Any:
    return values if isinstance(values, list) else checked(tuple, values)


def each(parse: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    """For one value or several."""

    def parse_all(values: Any) -> tuple[Any, ...]:
        is_one = isinstance(values, str | os.PathLike) or is_own_model(values)
        return tuple(map(parse, [values] if is_one else _listed(values)))

    vars(parse_all)["is_repeated"] = True
    return parse_all


def _one(value: Any) -> Any:
    if isinstance(value, list | tuple):
        raise Invalid(SEVERAL)
    return value


def _prompt(value: Any) -> str:
    return checked(str, _one(value), max_length=MAX_PROMPT)


def _model(value: Any) -> Any:
    if isinstance(value, OwnModel):
        return value
    return OwnModel(value) if is_own_model(value) else _text(_one(value))


def is_own_model(value: Any) -> bool:
    return isinstance(value, OwnModel) or callable(value) or hasattr(value, "caption")


def _version(value: Any) -> str:
    if isinstance(value, float):
        raise Invalid("put it in quotes, or 1.10 would be 1.1")
    return _text(str(value) if isinstance(value, int | date) else value)


def _share_or_whole(value: Any) -> float:
    if (gpus := value if type(value) is int else checked(float, value)) > 1 and gpus % 1:
        raise Invalid("a share of one GPU, or a whole number of them")
    return gpus


Text = Annotated[Parsed[str, AnyPath], _text]
OptionalText = Annotated[Parsed[str | None, AnyPath | None], _text]
Texts = Annotated[Parsed[tuple[str, ...], AnyPath | Sequence[AnyPath]], each(_text)]
Location = Annotated[Parsed[str, AnyPath], _location]
OptionalLocation = Annotated[Parsed[str | None, AnyPath | None], _location]
Locations = Annotated[Parsed[tuple[str, ...], AnyPath | Sequence[AnyPath]], each(_location)]
Names = Annotated[Parsed[tuple[str, ...], str | Sequence[str]], _names]
OptionalNames = Annotated[Parsed[tuple[str, ...] | None, str | Sequence[str] | None], _names]

Models = Annotated[Parsed[tuple[Any, ...], Any], each(_model)]
Prompts = Annotated[Parsed[tuple[str, ...], str | Sequence[str]], each(_prompt)]

SEVERAL = "it takes one; for several, use `raycap sweep`"
CAPTIONS = "Reference captions: COCO, Flickr, Karpathy, or a table."
ADDRESS = "A running Ray cluster: auto, or HOST:PORT. Default: embedded."


class Gate(Options):
    """Trips when `metric` worsens by more than `tolerance`, and by more than chance would."""

    metric: Annotated[str, lambda name: _text(name).strip().lower()] = option(REQUIRED)
    direction: Literal["higher", "lower", "same"] | None = option(None)
    """Which way is better. Left out, it is the metric's own."""
    tolerance: float = option(0.0, ge=0, allow_inf_nan=False)


Gates = Annotated[Parsed[tuple[Gate, ...] | None, Sequence[Any] | None], each(Gate.section)]


class PoolBounds(Options):
    """Left out, a pool is sized from the cluster."""

    ablators: int | None = option(None, ge=1)
    captioners: int | None = option(None, ge=1)


class FromFile(Options):
    spec: AnyPath | Options | None = positional(
        "A YAML job spec. Other options win over it.",
        "[SPEC]",
        default=None,
        kw_only=False,
        key=False,
    )


class PluginSpec(Options):
    plugins: Texts = option((), "Your own regions, fills, metrics and more.", "FILE_OR_MODULE")


class DeviceSpec(Options):
    device: Literal["auto", "cpu", "gpu"] = option("auto", "Where the model runs.")


class DetectorSpec(Options):
    detector: Text = option(DEFAULT_DETECTOR, "A transformers detector.", "ID")


class ComputeSpec(DeviceSpec):
    """Where a job runs. None of it changes a result."""

    address: str | None = option(None, ADDRESS, "RAY")
    gpu_wait: float = option(
        60, "How long to wait for a cluster's GPU.", "MINUTES", gt=0, le=10_000
    )
    gpu_type: str | None = option(None, "Ray's name for the accelerator.", flag=False)
    gpus_per_actor: Annotated[float, _share_or_whole] = option(
        1, "A share of one GPU, or several.", flag=False, gt=0, le=16
    )
    packages: Texts = option((), "For pip to install on a cluster's nodes.", flag=False)
    pools: Annotated[Parsed[PoolBounds, Mapping[str, int]], PoolBounds.section] = option(
        {}, "Upper bounds on `ablators` and `captioners`.", flag=False
    )


class ModelSpec(Options):
    model: Annotated[Parsed[Any, AnyPath | object], _model] = option(
        CaptionSettings.model, "A hub id, a folder, an endpoint or a class.", "ID"
    )
    prompt: Annotated[str | None, _prompt] = option(None, "What the model is asked.", "S")
    max_tokens: int = option(CaptionSettings.max_tokens, "The longest caption.", ge=1, le=1024)
    beams: int = option(CaptionSettings.beams, "Beam width; 1 is greedy.", ge=1, le=32)
    tiles: bool = option(CaptionSettings.tiles, "Use the model's tiling.")
    max_pixels: int | None = option(
        None, "For models that take any resolution. Default: a megapixel.", ge=1024
    )
    precision: Precision = option(
        CaptionSettings.precision, "Captions as in fp32, or from 16-bit products."
    )
    model_version: Annotated[Parsed[str | None, str | int | None], _version] = option(
        None, "Of an endpoint or a class; allows reuse.", "S"
    )
    served_model: str | None = option(None, "Which of an endpoint's models.", "NAME")
    concurrency: int = option(CaptionSettings.concurrency, "Requests to an endpoint.", ge=1, le=256)
    request: dict[str, JsonValue] | None = option(
        None, "Further fields for an endpoint; null leaves one out.", flag=False
    )

    @property
    def caption_settings(self) -> CaptionSettings:
        return CaptionSettings(**{f.name: getattr(self, f.name) for f in fields(CaptionSettings)})


class JobSpec(ComputeSpec, PluginSpec, FromFile):
    """A resumable job over a folder of images."""

    images: Location = option(
        REQUIRED, "A folder, zip, tar or Parquet shards; also on s3://.", "DIR"
    )
    out: Location = option(REQUIRED, "Where the run is stored, and resumed from.", "DIR")
    limit: int | None = option(None, "A seeded sample of N images.", ge=1)
    seed: int = option(0, "For samples, controls and intervals.", ge=0)


class DatasetSpec(JobSpec):
    """With annotations, and a choice among the images."""

    text: OptionalLocation = option(
        None, "Text boxes: COCO-Text, a table, YOLO, VOC or masks.", "PATH"
    )
    instances: OptionalLocation = option(
        None, "Objects: COCO, a table, YOLO, VOC or masks.", "PATH"
    )
    captions: OptionalLocation = option(None, CAPTIONS, "FILE")
    groups: OptionalLocation = option(
        None, "A table by image_id or file_name: group, prompt, and columns for --by.", "FILE"
    )
    exif: Literal["upright", "stored"] | None = option(
        None, "How turned photos were annotated, where their size does not tell."
    )
    categories: Names = option((), "Only images with any of these; also what * means.", "C,D")
    holds: Names = option((), "Only images with all of these objects.", "C,D")
    lacks: Names = option((), "Only images with none of these objects.", "C,D")

"""The registry of captioners: which kind `--model` names."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from raycap.captioners.endpoint import EndpointEngine
from raycap.captioners.engine import Engine
from raycap.captioners.hf.engine import PretrainedEngine
from raycap.captioners.local_engine import LocalEngine
from raycap.captioners.small.design import Design
from raycap.captioners.small.engine import TrainedEngine
from raycap.captioners.user_class import USER_CLASS, ClassEngine
from raycap.errors import InputError
from raycap.nn.files import ModelFiles
from raycap.registry import Decorator, Registry
from raycap.settings import CaptionSettings, OwnModel
from raycap.user_code import digest_of_object


class Kind(NamedTuple):
    claims: Callable[[str], object]
    resolve: Callable[[CaptionSettings, bool], Engine]
    """With True, it must fail rather than take a cached revision of a hub model."""


CAPTIONERS = Registry[Kind]("captioner", __name__)


def register_captioner(name: str, claims: Callable[[str], object] | None = None) -> Decorator:
    """For a class with `caption(images, prompt)`, which `--model NAME://ANYTHING` then names.

    With `claims`, which tells its models, it is for a function that resolves one to an Engine.
    """

    def register(code: Any) -> Any:
        def of_class(settings: CaptionSettings, fresh: bool) -> Engine:
            return ClassEngine.of_object(settings, code, CAPTIONERS.source(name))

        kind = Kind(claims, code) if claims else Kind(re.compile(f"{name}://").match, of_class)
        CAPTIONERS.add(name, kind, code)
        return code

    return register


def kind_of(model: str) -> str:
    """The kind that was registered last is asked first."""
    return next(name for name, kind in reversed(CAPTIONERS.parts.items()) if kind.claims(model))


def resolve_engine(settings: CaptionSettings, *, fresh: bool = False) -> Engine:
    name = kind_of(settings.model)
    if settings.served_model and name != "endpoint":
        raise InputError("--served-model goes with an endpoint as --model")
    if settings.request and name != "endpoint":
        raise InputError("`request` goes with an endpoint as the model")
    return CAPTIONERS[name].resolve(settings, fresh)


@register_captioner("weights", claims=lambda _: True)
def _weights(settings: CaptionSettings, fresh: bool) -> Engine:
    if settings.model_version:
        raise InputError(
            "--model-version is for endpoints and classes; weights speak for themselves"
        )
    found = ModelFiles.resolve(settings.model, fresh=fresh)
    if design := Design.read(found):
        return TrainedEngine.resolve(settings, found, design)
    return PretrainedEngine.resolve(settings, found, fresh)


@register_captioner("class", claims=lambda m: isinstance(m, OwnModel) or USER_CLASS.fullmatch(m))
def _class(settings: CaptionSettings, fresh: bool) -> Engine:
    if isinstance(settings.model, OwnModel):
        code = settings.model.captioner
        return ClassEngine.of_object(settings, code, digest_of_object(code))
    return ClassEngine.of_name(settings)


@register_captioner("endpoint", claims=re.compile("(?i)https?://").match)
def _endpoint(settings: CaptionSettings, fresh: bool) -> Engine:
    return EndpointEngine.resolve(settings)


def resolve_local(settings: CaptionSettings) -> LocalEngine:
    if not isinstance(engine := resolve_engine(settings), LocalEngine):
        raise InputError(
            f"model {settings.model}: this needs token probabilities, and it gives none"
        )
    return engine

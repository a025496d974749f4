"""An option is declared once. Its flag, spec key, Python keyword and help all come from there.

Nothing heavy is imported here until a value is checked, so that `--help` is instant.
"""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Self,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

from raycap.errors import InputError, suggest
from raycap.redaction import redact

REQUIRED: Any = inspect.Parameter.empty


class Parsed[Stored, Given]:
    """`Annotated[Parsed[Stored, Given], parse]` is the type of an option that `parse` converts."""

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object) -> Stored: ...
        def __set__(self, instance: object, value: Given) -> None: ...


@dataclass
class Option:
    default: Any
    help: str = ""
    metavar: str = ""
    flag: str | bool = True
    """Its spelling, where that is not its name. `argument` for a bare one, and False for none."""
    key: bool = True
    """Whether a job spec may hold it, and a job's record does."""
    secret: bool = False
    kw_only: bool = True
    limits: dict[str, Any] = field(default_factory=dict)
    """pydantic's, such as `ge` and `max_length`."""
    stored_type: Any = None
    given_type: Any = None
    parse: Callable[[Any], Any] | None = None

    @property
    def choices(self) -> tuple[str, ...]:
        kinds = self.stored_type, *get_args(self.stored_type)
        return next((get_args(kind) for kind in kinds if get_origin(kind) is Literal), ())

    @property
    def is_repeated(self) -> bool:
        return hasattr(self.parse, "is_repeated")

    @property
    def takes_the_rest(self) -> bool:
        """Of the arguments by position."""
        return self.metavar.endswith("...]")

    def value_of(self, value: Any, *, is_given: bool) -> Any:
        if self.parse and value is not None:
            value = self.parse(value)
        if not is_given or (self.parse and not self.limits):
            return value
        if self.choices and isinstance(value, str):
            value = value.strip().lower()
        return checked(self.stored_type, value, **self.limits)

    @property
    def description(self) -> str:
        if self.default is REQUIRED or self.default is None or self.default in ((), "", False):
            return self.help
        shown = "on" if self.default is True else self.default
        return (
            f"{self.help} Default: {shown}." if isinstance(shown, str | int | float) else self.help
        )


def option(default: Any, help: str = "", metavar: str = "", **details: Any) -> Any:
    own = {
        name: details.pop(name) for name in ("flag", "key", "secret", "kw_only") if name in details
    }
    return Option(default, help, metavar, limits=details, **own)


def positional(
    help: str, metavar: str, *, kw_only: bool, default: Any = REQUIRED, **more: Any
) -> Any:
    """One that Python takes by position too. Type checkers need `kw_only=False` spelt out."""
    return option(default, help, metavar, kw_only=kw_only, **({"flag": "argument"} | more))


class Invalid(ValueError):
    """Its text says what is wrong with a value, and `key` where."""

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(problem)
        self.key = key


def checked(kind: Any, value: Any, **limits: Any) -> Any:
    if type(value) in (kind, *get_args(kind)) and not limits and get_origin(kind) is not tuple:
        return value
    from pydantic import Field, TypeAdapter, ValidationError

    try:
        return TypeAdapter(Annotated[kind, Field(**limits)]).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].lower()
        raise Invalid(f"{problem}, not {redact(repr(value), paths=True):.60}") from None


@dataclass_transform(kw_only_default=True, field_specifiers=(positional,))
class Options:
    """Keywords win over the `spec` that some take first. A keyword that is None is not given."""

    WRITES_OUT: ClassVar[bool] = True

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        names = [name for name, its in self.options().items() if not its.kw_only]
        if names and self.options()[names[-1]].takes_the_rest and len(arguments) >= len(names):
            arguments = (*arguments[: len(names) - 1], arguments[len(names) - 1 :])
        if len(arguments) > len(names) or keywords.keys() & names[: len(arguments)]:
            raise TypeError(f"it takes {', '.join(names) or 'nothing'} by position, and once each")
        given = dict(zip(names, arguments, strict=False)) | keywords
        given = {name: value for name, value in given.items() if value is not None}
        source = given.pop("spec", None) if "spec" in names else None
        stated: Mapping[str, Any] = {}
        if isinstance(source, Options):
            stated = {name: v for name, v in source._stated.items() if name in self.options()}
            stated = {name: value for name, value in stated.items() if value is not None}
        elif source is not None:
            from raycap.spec_file import read_spec_file

            stated = read_spec_file(os.fspath(source))
        try:
            self._set({**stated, **given}, {} if isinstance(source, Options) else stated)
        except Invalid as problem:
            flag = self.flag_of(problem.key)
            if str(problem) == "is missing":
                also = f" (or `{problem.key}:` in a job spec)" if "spec" in names else ""
                raise InputError(f"{flag} is required{also}") from None
            if not problem.key:
                where = "option" if given.keys() - self.options() else f"{source}:"
                raise InputError(f"{where} {problem}") from None
            where = flag if problem.key in given else f"{source}: {problem.key}"
            raise InputError(f"{where}: {problem}") from None

    def _set(self, values: Mapping[str, Any], from_file: Mapping[str, Any]) -> None:
        options = self.options()
        for name in values:  # first, since a misspelt key also shows as a missing one
            if name not in options or (name in from_file and not options[name].key):
                hint = suggest(str(name), (n for n, its in options.items() if its.key))
                raise Invalid(f"{redact(str(name), paths=True)!r} is unknown; {hint}")
        for name, its in options.items():
            if (value := values.get(name, its.default)) is REQUIRED:
                raise Invalid("is missing", name)
            try:
                setattr(self, name, its.value_of(value, is_given=name in values))
            except Invalid as problem:
                said = str(problem).partition(", not")[0] if its.secret else str(problem)
                raise Invalid(said, name) from None
        self._stated = {name: getattr(self, name) for name in values}

    @classmethod
    def section(cls, value: Any) -> Self:
        """For options that are the value of another."""
        if isinstance(value, cls):
            return value
        made = cls.__new__(cls)
        try:
            made._set(checked(dict, value), {})
        except Invalid as problem:
            raise Invalid(f"`{problem.key}` {problem}" if problem.key else str(problem)) from None
        return made

    @classmethod
    @functools.cache
    def options(cls) -> dict[str, Option]:
        found = {}
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if isinstance(declared := getattr(cls, name, None), Option):
                its = found[name] = copy.copy(declared)
                if get_origin(hint) is Annotated:
                    hint, its.parse = get_args(hint)
                is_parsed = get_origin(hint) is Parsed
                its.stored_type, its.given_type = get_args(hint) if is_parsed else (hint, hint)
        return found

    @classmethod
    def flag_of(cls, name: str) -> str:
        flag = cls.options()[name].flag if name in cls.options() else True
        if flag == "argument":
            return cls.options()[name].metavar
        return flag if isinstance(flag, str) else f"--{name.replace('_', '-')}"

    def updated(self, **changes: Any) -> Self:
        """A copy with values that need no checking."""
        vars(twin := copy.copy(self)).update(changes, _stated={**self._stated, **changes})
        return twin

    def as_json(self) -> dict[str, Any]:
        """Its spec keys, but for secrets."""
        shown = (name for name, its in self.options().items() if its.key and not its.secret)
        return {name: _plain(getattr(self, name)) for name in shown}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.as_json()})"


def _plain(value: Any) -> Any:
    if isinstance(value, Options):
        return value.as_json()
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, str) else value


def takes[**Keywords, Spec: Options, Result](
    kind: Callable[Keywords, Spec],
) -> Callable[[Callable[[Spec], Result]], Callable[Keywords, Result]]:
    """Makes a public function of one that is given its checked options, with plug-ins loaded."""

    def decorate(function: Callable[[Spec], Result]) -> Callable[Keywords, Result]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Result:
            from raycap import plugins
            from raycap.storage.outputs import output_folder

            is_checked = len(arguments) == 1 and not keywords and type(arguments[0]) is kind
            spec = arguments[0] if is_checked else kind(*arguments, **keywords)
            if spec.WRITES_OUT and (out := getattr(spec, "out", None)):
                output_folder(out)
            with plugins.loaded(getattr(spec, "plugins", ())):
                return function(spec)

        options: dict[str, Option] = kind.options()  # type: ignore[attr-defined]
        ordered = sorted(options.items(), key=lambda item: item[1].kw_only)
        parameters = [_parameter(name, its) for name, its in ordered]
        vars(call)["__signature__"] = inspect.signature(function).replace(parameters=parameters)
        listed = "\n".join(f"{name}: {its.description}" for name, its in ordered)
        call.__doc__ = f"{inspect.getdoc(function)}\n\n{listed}"
        return call

    return decorate


def _parameter(name: str, its: Option) -> inspect.Parameter:
    kinds = inspect.Parameter
    if its.takes_the_rest:
        return inspect.Parameter(name, kinds.VAR_POSITIONAL)
    kind = kinds.KEYWORD_ONLY if its.kw_only else kinds.POSITIONAL_OR_KEYWORD
    default = None if its.kw_only and its.default is REQUIRED else its.default
    return inspect.Parameter(name, kind, default=default, annotation=its.given_type)


class Command(NamedTuple):
    """Its help is the docstring of its options."""

    options: type[Options]
    function: str
    """The public one that it calls. With no `show`, one of `printing` that takes over."""
    show: str | None = "show"
    """The function of its workflow's `printing` that prints the result."""
    has_json: bool = True

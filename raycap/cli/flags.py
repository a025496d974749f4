"""Turns each workflow's commands and options into typer's."""

import inspect
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from raycap import workflows
from raycap.errors import InputError
from raycap.options import REQUIRED, Command, Option, Options
from raycap.spec import SEVERAL


def add_commands(app: typer.Typer) -> None:
    """A package's `options` has its COMMANDS, and its `printing` what they print."""
    found = pkgutil.iter_modules(workflows.__path__, f"{workflows.__name__}.")
    groups = {"": app}
    for package in [*(module.name for module in found), "raycap.web"]:
        module = import_module(f"{package}.options")
        for spelt, command in module.COMMANDS.items():
            group, _, name = spelt.rpartition(" ")
            if group not in groups:
                groups[group] = typer.Typer(help=module.__doc__)
                app.add_typer(groups[group], name=group)
            groups[group].command(name, help=command.options.__doc__)(_callback(package, command))


def _callback(package: str, command: Command) -> Callable[..., None]:
    def call(as_json: bool = False, **flags: Any) -> None:
        given = {name: value for name, value in flags.items() if value not in (None, [])}
        given = {name: _once(command.options, name, value) for name, value in given.items()}
        printing = import_module(f"{package}.printing")
        if not command.show:
            return getattr(printing, command.function)(given, as_json)
        from raycap.report import terminal

        show = getattr(printing, command.show)
        return terminal.call(command.function, command.options(**given), show, as_json)

    kind = command.options
    # A workflow's own options come before those that it shares with others.
    order = [name for base in kind.__mro__ for name in vars(base)]
    shown = sorted((name for name, its in kind.options().items() if its.flag), key=order.index)
    hints = {name: _hint(kind, name) for name in shown}
    if command.has_json:
        hints["as_json"] = Annotated[bool | None, typer.Option("--json", help="Print JSON.")]
    parameters = []
    for name, hint in hints.items():
        its = kind.options().get(name)
        default = REQUIRED if its and its.flag == "argument" and its.default is REQUIRED else None
        parameters.append(
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
            )
        )
    vars(call)["__signature__"], call.__annotations__ = inspect.Signature(parameters), hints
    return call


def _once(kind: type[Options], name: str, values: Any) -> Any:
    """Every flag is read as a list, or all but the last of a repeated one would be lost unseen."""
    if not isinstance(values, list) or kind.options()[name].is_repeated:
        return values
    if len(set(values)) > 1:
        advice = SEVERAL if name in ("model", "prompt") else "give it once"
        raise InputError(f"{kind.flag_of(name)} is repeated: {advice}")
    return values[0]


def _hint(kind: type[Options], name: str) -> Any:
    its, flag = kind.options()[name], kind.flag_of(name)
    value, metavar = _value_of(its)
    shown: dict[str, Any] = {"help": its.description, "show_default": False}
    if its.flag == "argument":
        return Annotated[value | None, typer.Argument(metavar=metavar, **shown)]
    if value is bool:
        spelt = f"{flag}/--no-{flag[2:]}" if its.key else flag  # to win over a spec either way
        return Annotated[bool | None, typer.Option(spelt, **shown)]
    values = value if its.is_repeated else list[value]  # type: ignore[valid-type]
    return Annotated[values | None, typer.Option(flag, metavar=metavar, **shown)]


def _value_of(its: Option) -> tuple[Any, str]:
    """What the command line gives for it, and how the help shows that."""
    if its.is_repeated:
        return list[str], its.metavar
    for kind in (bool, int, float):
        if its.stored_type in (kind, kind | None):
            return kind, its.metavar or "N"
    return str, its.metavar or "|".join(its.choices)

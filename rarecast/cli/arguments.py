"""From the words on a command line to a call of one of the `COMMANDS`.

A command is the function `command` of the module of that name beside this one. It returns the exit
status, and its docstring is its help. Each of its parameters is annotated as one of:

- `Annotated[type, Flag(...)]`, which is one flag;
- a dataclass whose fields are annotated so, which stands for all their flags;
- `Annotated[dict[str, object], that dataclass]`, for only those flags that were typed. None is
  required then.
"""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import cache, partial
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Annotated, get_args

import typer

import rarecast
from rarecast.workflows.options import Flag

COMMANDS = ["watch", "detect", "rare", "protect", "score", "report", "demo"]

app = typer.Typer(add_completion=False, rich_markup_mode=None)
_parser = cache(typer.main.get_command)


def parse(words: list[str]) -> Callable[[], int] | int:
    """The call that the words ask for, or an exit status if they asked for help or the version."""
    call = _parser(app).main(words, "rarecast", standalone_mode=False)
    return call if callable(call) else int(call)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rarecast {rarecast.__version__}")
        raise typer.Exit


@app.callback()
def _rarecast(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian decisions about rare events.

    Exit status: 0 done, 2 bad input, 3 outputs written but diagnostics failed.
    """


def _register(name: str, command: Callable[..., int]) -> None:
    own = signature(command).parameters.values()

    def call(**typed: object) -> Callable[[], int]:
        return partial(command, **{one.name: _value(one, typed) for one in own})

    flags = [flag for one in own for flag in _flags(one)]
    flags.sort(key=lambda flag: flag.default is not flag.empty)
    call.__signature__ = Signature(flags)  # type: ignore[attr-defined]
    app.command(name, help=command.__doc__)(call)


def _fields(parameter: Parameter) -> list[Parameter]:
    """The fields of the dataclass that a parameter stands for, if it does."""
    group = get_args(parameter.annotation)[1:] or [parameter.annotation]
    is_group = isinstance(group[0], type) and is_dataclass(group[0])
    return list(signature(group[0]).parameters.values()) if is_group else []


def _flags(parameter: Parameter) -> Iterator[Parameter]:
    """A parameter as Typer wants it."""
    for field in _fields(parameter) or [parameter]:
        kind, flag = get_args(field.annotation)
        default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
        if flag.repeated or flag.parse:
            kind = list[str] if flag.repeated else str
        if field is not parameter and not is_dataclass(parameter.annotation):
            default = None
        shown = {"metavar": flag.metavar, "help": flag.help, "min": flag.min, "max": flag.max}
        name = flag.name or f"--{field.name.replace('_', '-')}"
        info = typer.Argument(**shown) if flag.positional else typer.Option(name, **shown)
        yield Parameter(
            field.name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
        )


def _value(parameter: Parameter, typed: dict[str, object]) -> object:
    if fields := _fields(parameter):
        given = {one.name: _value(one, typed) for one in fields if typed[one.name] is not None}
        group = parameter.annotation
        return group(**given) if isinstance(group, type) else given
    flag: Flag = get_args(parameter.annotation)[1]
    text = typed[parameter.name]
    try:
        return text if text is None or flag.parse is None else flag.parse(text)
    except ValueError as error:
        name = flag.name or f"--{parameter.name.replace('_', '-')}"
        raise typer.BadParameter(str(error), param_hint=repr(name)) from None


for _name in COMMANDS:
    _register(_name, import_module(f"rarecast.cli.{_name}").command)

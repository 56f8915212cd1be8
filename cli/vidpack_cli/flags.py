"""Flags that the commands declare in the same way."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

NO_VALUE = " "
"""As a metavar. Without one, the help shows a switch as if it took a `<bool>`."""


class Command(TyperCommand):
    def get_help_option(self, ctx: Any) -> Any:
        return _without_value(super().get_help_option(ctx))


class Group(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        return _without_value(super().get_help_option(ctx))


def _without_value(option: Any) -> Any:
    if option:
        option.metavar = NO_VALUE
    return option


def switch(name: str, *, help: str) -> Any:
    return typer.Option(name, metavar=NO_VALUE, help=help)


Json = Annotated[bool, switch("--json", help="Print the result as one object.")]

"""The flags that the commands share."""

from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as one object.")]


def switch(name: str, help: str) -> Any:
    return typer.Option(False, name, help=help)


def output_flag(default: Any, metavar: str, help: str) -> Any:
    return typer.Option(default, "-o", "--output", metavar=metavar, help=help)

"""`vidpack convert`. Its flags are the library's options, declared where they are parsed."""

import contextlib
import inspect
from dataclasses import fields
from typing import Annotated, Any

import typer

from vidpack.job.options import GLOBS, RUN_OPTIONS, RunOptions
from vidpack.recipe.describe import spell
from vidpack.recipe.options import SWITCH, Option, flag
from vidpack.recipe.recipe import RECIPE_OPTIONS, Recipe
from vidpack_cli.convert_text import summary
from vidpack_cli.flags import NO_VALUE, Json
from vidpack_cli.printing import show, show_json
from vidpack_cli.progress import Console

SOME_VIDEOS_FAILED = 3
_LONGEST_METAVAR = 11

EXAMPLES = """\
vidpack convert videos/ --seq 16 --size 224\n
vidpack convert videos/ --preset videomae --clips 5 --crops 3 -o test.zarr\n
vidpack convert videos/ --sample uniform --dtype uint8 --format npy\n
vidpack convert /data/incoming -o /data/clips.zarr --min-age 10m --quiet
"""


def convert(
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A folder of videos, or one video.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="OUT", help="The dataset; INPUT's name with .zarr by default."
        ),
    ] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Make a dataset from videos, or bring one up to date.

    On an existing dataset, recipe options that are left out keep their stored values.
    """
    from vidpack.job.convert import convert

    with contextlib.closing(Console(quiet=bool(options["quiet"]))) as console:
        report = convert(source, output, options, console)
    if json:
        show_json(vars(report) | {"recipe": dict(report.recipe)})
    elif not options["quiet"]:
        show(summary(report))
    if report.videos_failed and not report.dry_run:
        raise typer.Exit(SOME_VIDEOS_FAILED)


def _parameter(name: str, option: Option, default: Any) -> inspect.Parameter:
    """Left out, every flag is None, so that the library can tell it from its default."""
    kind: Any = bool if option.kind is SWITCH else list[str] if option.kind is GLOBS else str
    names = flag(name)
    if kind is bool and name in RECIPE_OPTIONS:
        names += f"/{flag(f'no_{name}')}"
    metavar, help = option.kind.metavar or NO_VALUE, option.help
    if len(metavar) > _LONGEST_METAVAR and "|" in metavar:
        metavar, help = "NAME", f"{metavar.replace('|', ', ')}. {help}"
    has_default = default and name not in ("mean", "std")
    declared = typer.Option(
        names,
        metavar=metavar,
        help=help + (f" Default: {spell(default)}." if has_default else ""),
        rich_help_panel=option.group,
        show_default=False,
    )
    annotation = Annotated[kind | None, declared]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _add_option_flags() -> None:
    defaults = {field.name: field.default for field in (*fields(Recipe), *fields(RunOptions))}
    options = {"preset": RUN_OPTIONS["preset"]} | RECIPE_OPTIONS | RUN_OPTIONS
    signature = inspect.signature(convert)
    *own, _ = signature.parameters.values()
    added = [_parameter(name, option, defaults[name]) for name, option in options.items()]
    vars(convert)["__signature__"] = signature.replace(parameters=[*own, *added])
    convert.__annotations__ |= {each.name: each.annotation for each in added}


_add_option_flags()

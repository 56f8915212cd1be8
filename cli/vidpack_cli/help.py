"""The text of --help: the common options in full, and the others by name until --help-all."""

import shutil
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from typer.core import TyperCommand, TyperGroup

from vidpack.recipe.recipe import RECIPE_OPTIONS
from vidpack_cli.convert import COMMON_OPTIONS
from vidpack_cli.printing import show

_ALL = "--help-all"
_NARROWEST, _WIDEST, _TERM_WIDTH = 60, 110, 24
# Stands in for a space while text is wrapped, to keep a flag and its value on one line.
_GLUE = "\0"


def _checking_lazily(parameter: Any, *, takes_text: bool) -> Any:
    """Typer imports pydantic to check any value, which is slow. Most values need no check.

    With `takes_text`, the library checks the values that are given, as it does a run's options.
    """

    def process_value(ctx: Any, value: Any) -> Any:
        is_plain = not parameter.required if value is None else takes_text
        if is_plain and not (value and parameter.callback):
            return value
        return type(parameter).process_value(parameter, ctx, value)

    parameter.process_value = process_value
    return parameter


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        is_run = self.name in COMMON_OPTIONS
        return [_checking_lazily(each, takes_text=is_run) for each in super().get_params(ctx)]

    def get_help(self, ctx: Any) -> str:
        return _command_help(self, ctx, COMMON_OPTIONS.get(self.name or "", ()))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if _ALL in args and not ctx.resilient_parsing:
            show(_command_help(self, ctx, ()))
            ctx.exit()
        return super().parse_args(ctx, args)


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return [_checking_lazily(each, takes_text=False) for each in super().get_params(ctx)]

    def get_help(self, ctx: Any) -> str:
        commands = [(name, _paragraphs(each.help)[0]) for name, each in self.commands.items()]
        blocks = [
            _listing("Commands", commands, max(map(len, self.commands))),
            _listing("Options", _entries(self.params)),
        ]
        return _page(self, f"{ctx.command_path} COMMAND [options]", blocks)


def _command_help(command: Command, ctx: Any, common: Collection[str]) -> str:
    """Describes the `common` options and names the rest. If there are none, it describes all."""
    arguments: list[Any] = [p for p in command.params if p.param_type_name == "argument"]
    options: list[Any] = [each for each in command.params if each not in arguments]
    names = [each.metavar if each.required else f"[{each.metavar}]" for each in arguments]
    needed = [f"{min(each.opts, key=len)} {each.metavar}" for each in options if each.required]
    blocks = [_listing("", [(each.metavar, each.help) for each in arguments])]
    if common:
        by_name = {each.name: each for each in options}
        blocks.append(_listing("Common options", _entries(map(by_name.pop, common))))
        others = _by_group(by_name.values()).items()
        brief = [(g, "  ".join(_term(p).replace(" ", _GLUE) for p in own)) for g, own in others]
        blocks.append(_listing(f"Other options, which {_ALL} describes", brief))
    else:
        blocks += [_listing(group, _entries(own)) for group, own in _by_group(options).items()]
    return _page(command, " ".join([ctx.command_path, *names, *needed, "[options]"]), blocks)


def _page(command: Any, usage: str, blocks: Sequence[str]) -> str:
    about = [textwrap.fill(text, _width()) for text in _paragraphs(command.help)]
    examples = [f"  {line}" for line in (command.epilog or "").splitlines() if line]
    ending = "\n".join(["Examples:", *examples])
    return "\n\n".join(filter(None, [f"Usage: {usage}", *about, *blocks, ending]))


def _paragraphs(text: str | None) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in (text or "").split("\n\n")]


def _by_group(options: Iterable[Any]) -> Mapping[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for option in options:
        groups.setdefault(option.rich_help_panel or "Options", []).append(option)
    return groups


def _term(option: Any) -> str:
    # Every switch has a --no- form, but outside the recipe it only serves to override --config.
    negative = option.secondary_opts if option.name in RECIPE_OPTIONS else []
    flags = ", ".join([*sorted(option.opts, key=len), *negative])
    return flags if option.is_flag else f"{flags} {option.metavar}"


def _entries(options: Iterable[Any]) -> list[tuple[str, str]]:
    return [(_term(option), option.help) for option in options]


def _listing(title: str, entries: Iterable[tuple[str, str]], term_width: int = _TERM_WIDTH) -> str:
    lines, margin = [f"{title}:"] if title else [], " " * (term_width + 4)
    for term, text in entries:
        start = f"  {term:{term_width}}  "
        if len(start) > len(margin):
            lines.append(start.rstrip())
            start = margin
        wrapper = textwrap.TextWrapper(_width(), start, margin, break_on_hyphens=False)
        wrapper.break_long_words = False
        lines += wrapper.wrap(text)
    return "\n".join(lines).replace(_GLUE, " ")


def _width() -> int:
    return min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)

"""The commands, and how each way of ending becomes an exit code."""

import signal
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import NoReturn

import typer

from vidpack import DatasetBusyError, UsageError, VidpackError, __version__
from vidpack_cli import commands, convert
from vidpack_cli.flags import switch
from vidpack_cli.help import Command, Group
from vidpack_cli.printing import printable, say, show

FAILED, BAD_USAGE, BUSY = 1, 2, 75

_EPILOG = """
vidpack convert videos/ --seq 16 --size 224
vidpack cache videos/ --fps 15
vidpack scan raw/
vidpack convert --help"""
_EXAMPLES: dict[Callable[..., None], list[str]] = {
    convert.convert: [
        "videos/ --seq 16 --size 224",
        "videos/ --preset videomae --clips 5 --crops 3 -o test.zarr",
        "val/ --like train.zarr -o val.zarr",
        "/data/incoming -o /data/clips.zarr --min-age 10m --quiet",
    ],
    convert.cache: ["videos/ --fps 15", "k400/ --labels train.csv --short-side 224 -o k400.frames"],
    convert.scan: ["raw/", "raw/ --min-seconds 2 --drop black,duplicate,short"],
    convert.cut: [
        "raw/ --shots raw.scan --preset wan -o clips/",
        "k400/train --short-side 256 --fps 15 -o small/",
    ],
    commands.inspect: [
        "clips.zarr --preview sheet.png",
        "clips.zarr --clip 12 --preview clip.gif",
        "val.zarr --against train.zarr",
        "clips-npy/clips-00000.npy --stats --verify",
    ],
    commands.export: ["clips.zarr --rows 0:1 -o input.bin", "clips.zarr --rows 8:16 -o batch.npy"],
    commands.merge: ["parts/*.zarr -o train.zarr"],
    commands.presets: ["", "videomae"],
    commands.doctor: [""],
}


def make_app(functions: Iterable[Callable[..., None]] = _EXAMPLES) -> typer.Typer:
    app = typer.Typer(
        cls=Group,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        epilog=_EPILOG,
    )
    app.callback(invoke_without_command=True)(_root)
    for command in functions:
        lines = (f"vidpack {command.__name__} {each}".rstrip() for each in _EXAMPLES[command])
        app.command(cls=Command, epilog="\n".join(lines))(command)
    return app


def _root(ctx: typer.Context, version: bool = switch("--version", "Print the version.")) -> None:
    """Turn a folder of videos into model-ready tensors."""
    if version:
        show(f"vidpack {__version__}")
        raise typer.Exit
    if ctx.invoked_subcommand is None:
        show(ctx.get_help())


class _Stopped(BaseException):
    pass


def _stop(number: int, _: FrameType | None) -> None:
    # A second signal ends the process at once, which the dataset also survives.
    signal.signal(number, signal.SIG_DFL)
    raise _Stopped(number)


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    # Typer builds every flag of every command that it is given, which is slow.
    named = [command for command in _EXAMPLES if command.__name__ in sys.argv[1:2]]
    app = make_app(named or _EXAMPLES)
    try:
        sys.exit(app(prog_name="vidpack", standalone_mode=False))
    except _Stopped as stopped:
        say(f"vidpack: stopped by {signal.Signals(stopped.args[0]).name}; run it again to go on")
        sys.exit(128 + stopped.args[0])
    except typer.TyperException as error:
        _fail(f"{error.format_message()} (see --help)", BAD_USAGE)
    except UsageError as error:
        _fail(error, BAD_USAGE)
    except DatasetBusyError as error:
        _fail(error, BUSY)
    except (VidpackError, OSError) as error:
        _fail(error, FAILED)


def _fail(cause: object, code: int) -> NoReturn:
    say(f"vidpack: {printable(cause)}")
    sys.exit(code)

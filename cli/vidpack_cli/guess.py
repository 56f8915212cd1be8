"""Guesses from the command line what a run will need, before the slow imports can tell.

A wrong guess costs time or GPU memory. It never changes what the run does.
"""

import glob
import os
import re
from collections.abc import Sequence

_RUNS = {"convert", "cache", "scan", "cut"}
_WITHOUT_GPU = {"--dry-run", "--ray", "--help", "--help-all", "-h"}


def may_use_gpu(arguments: Sequence[str]) -> bool:
    flags = _flags(arguments)
    is_ruled_out = _WITHOUT_GPU.intersection(flags) or flags.get("--device", "").lower() == "cpu"
    return bool(_RUNS.intersection(arguments[:1])) and not is_ruled_out


def first_gpu(arguments: Sequence[str]) -> int | None:
    """The GPU that the run will start first.

    None if it may need no GPU: a rerun may find nothing to do, and a config may name the CPU.
    """
    flags = _flags(arguments)
    device = re.fullmatch(r"auto|cuda(?::(\d{1,4})[,\d]*)?", flags.get("--device", "auto"))
    if not device or "--config" in flags or "--allow-empty" in flags:
        return None
    if "--overwrite" in flags or _is_first_run(arguments, flags):
        return int(device[1] or 0)
    return None


def _is_first_run(arguments: Sequence[str], flags: dict[str, str]) -> bool:
    if output := flags.get("--output") or flags.get("-o"):
        return not os.path.lexists(os.path.expanduser(output))
    if len(arguments) < 2 or not os.path.exists(arguments[1]):
        return False
    # The default output is a folder here, whose name starts as INPUT's does.
    stem = os.path.basename(os.path.abspath(arguments[1])).partition(".")[0]
    return not glob.glob(f"{glob.escape(stem)}?*/", include_hidden=True)


def _flags(arguments: Sequence[str]) -> dict[str, str]:
    """Each flag, and the text that is its value if it takes one."""
    flags = {}
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            flags[name] = value if equals else following
        elif word.startswith("-"):
            flags[word[:2]] = word[2:] or following
    return flags

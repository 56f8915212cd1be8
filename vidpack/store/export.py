"""Rows of a dataset as one linear input buffer."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vidpack.errors import UsageError
from vidpack.recipe.describe import counted
from vidpack.store.output import require_writable, whole_file
from vidpack.store.reader import Dataset

# trtexec takes an input as linear float32 unless told otherwise.
_INPUT_FORMATS = {"float16": "fp16:chw", "uint8": "uint8:chw"}


class Exported(NamedTuple):
    file: str
    rows: tuple[int, int]
    shape: tuple[int, ...]
    dtype: str
    layout: str
    bytes: int
    trtexec: str | None
    """None for .npy, whose header trtexec would take for values."""


def export_rows(dataset: Path, rows: str, out: Path, *, raw: bool = False) -> Exported:
    require_writable(out, "-o", (".bin", ".npy"))
    clips = Dataset(dataset, normalize=not raw)
    if raw and clips.recipe.dtype != "uint8":
        raise UsageError(
            f"--raw is for uint8 datasets, and this one holds {clips.recipe.dtype}: leave it out"
        )
    chosen = _parse_rows(rows, len(clips))
    first = clips[chosen.start][0]
    shape, is_npy = (len(chosen), *first.shape), out.suffix.lower() == ".npy"
    with whole_file(out) as file:
        if is_npy:
            header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(first.data)
        for row in chosen[1:]:
            file.write(clips[row][0].data)
        size = file.tell()
    dtype, ends = first.dtype.name, (chosen.start, chosen.stop)
    trtexec = None if is_npy else _trtexec_arguments(out, shape, dtype)
    return Exported(str(out), ends, shape, dtype, clips.recipe.layout, size, trtexec)


def _parse_rows(text: str, count: int) -> range:
    found = re.fullmatch(r"(\d{1,18})?:(\d{1,18})?|(\d{1,18})", text.strip())
    if not found:
        raise UsageError(f"--rows takes A:B, such as 0:8 for the first eight clips, not {text!r}")
    if not count:
        raise UsageError("the dataset has no clips to export: convert some videos into it first")
    start = int(found[1] or found[3] or 0)
    stop = start + 1 if found[3] else int(found[2] or count)
    if start >= count or stop > count:
        raise UsageError(
            f"--rows {text} goes past the dataset's {counted(count, 'clip')}: stay within 0:{count}"
        )
    if stop <= start:
        raise UsageError(
            f"--rows {text} is empty, since A:B stops before B: {start}:{start + 1} is one clip"
        )
    return range(start, stop)


def _trtexec_arguments(path: Path, shape: tuple[int, ...], dtype: str) -> str:
    arguments = [f"--shapes=input:{'x'.join(map(str, shape))}", f"--loadInputs=input:{path}"]
    if dtype in _INPUT_FORMATS:
        arguments.append(f"--inputIOFormats={_INPUT_FORMATS[dtype]}")
    return shlex.join(arguments)

"""The CUDA sources, compiled on first use."""

import functools
import re
from importlib import resources
from typing import Any

CUDA_TYPES = {"float32": "float", "float16": "f16", "bfloat16": "bf16", "uint8": "u8"}
"""What the sources call each dtype."""
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@functools.cache
def load_kernel(file: str, name: str, *defines: str) -> Any:
    """The `extern "C"` kernel `name` of `file`, built with `defines` such as "OUTPUT=float"."""
    import cupy

    options = ("--std=c++17", *(f"-D{define}" for define in defines))
    return cupy.RawKernel(_with_headers(file, set()), name, options=options)


def _with_headers(file: str, seen: set[str]) -> str:
    """Pastes headers in, because CuPy's cache would not notice a change to an included file."""
    if file in seen:
        return ""
    seen.add(file)
    source = resources.files(__name__).joinpath(file).read_text().replace("#pragma once\n", "")
    return _INCLUDE.sub(lambda match: _with_headers(match[1], seen), source)

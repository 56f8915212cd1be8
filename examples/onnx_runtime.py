"""Feeds a buffer from `vidpack export` to an ONNX model whose input is 1x3x16x224x224.

    vidpack convert videos/ -o clips.zarr
    vidpack export clips.zarr --rows 0:1 -o input.bin
    python examples/onnx_runtime.py model.onnx input.bin

The buffer has no header: it is the input tensor's bytes, so this script needs no vidpack. A buffer
of several rows is run one clip at a time. Needs onnxruntime.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import onnxruntime

ELEMENT_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="an .onnx classifier with one input")
    parser.add_argument("buffer", type=Path, help="a .bin file from vidpack export")
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(arguments.model)
    (port,) = session.get_inputs()
    clip_shape, element = port.shape[1:], np.dtype(ELEMENT_TYPES[port.type])
    if not all(isinstance(side, int) for side in clip_shape):
        sys.exit(f"a raw buffer has no shape, so the model must fix one, not {port.shape}")
    clip_bytes = math.prod(clip_shape) * element.itemsize
    size = arguments.buffer.stat().st_size
    if size == 0 or size % clip_bytes:
        sys.exit(
            f"the model takes {element} clips of shape {clip_shape}, {clip_bytes:,} bytes each, "
            f"but the buffer has {size:,} bytes: check --seq, --size and --dtype"
        )

    batches = np.memmap(arguments.buffer, element, "r").reshape(-1, 1, *clip_shape)
    for row, batch in enumerate(batches):
        scores = session.run(None, {port.name: batch})[0].ravel()
        best = np.argsort(-scores)[:5]
        print(f"clip {row}:", ", ".join(f"class {index} ({scores[index]:.4f})" for index in best))


if __name__ == "__main__":
    main()

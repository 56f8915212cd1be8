"""From vidpack's arrays and values to torch's tensors."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vidpack.dataset.clip_info import ClipInfo
from vidpack.load.request import BFLOAT16_BITS
from vidpack.transform.cuda import AT_ONCE_BYTES


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as the rest of vidpack takes them."""
    plain = dict(options)
    if isinstance(device := plain.get("device"), torch.device):
        plain["device"] = "cpu" if device.type == "cpu" else str(device)
    if isinstance(dtype := plain.get("dtype"), torch.dtype):
        plain["dtype"] = str(dtype).removeprefix("torch.")
    if plain.get("dtype") == "bfloat16":
        plain["dtype"] = BFLOAT16_BITS
    return plain


def clips_tensor(clips: Any) -> torch.Tensor:
    """Shares the array's memory. NumPy and CuPy lack bfloat16, so uint16 holds its bits."""
    is_bfloat16 = clips.dtype == np.uint16
    clips = clips.view(np.int16) if is_bfloat16 else clips
    if isinstance(clips, np.ndarray):
        tensor = torch.from_numpy(clips)
    else:
        # The clips are complete, so no stream has to wait for another.
        tensor = torch.from_dlpack(clips.__dlpack__(stream=-1))
    return tensor.view(torch.bfloat16) if is_bfloat16 else tensor


def labels_tensor(labels: NDArray[Any]) -> torch.Tensor:
    """Multi-hot rows become floats, which is what torch's losses take."""
    return torch.tensor(labels, dtype=torch.float32 if labels.ndim > 1 else torch.int64)


def kept_values(infos: Sequence[ClipInfo]) -> dict[str, Any]:
    """For each name, a tensor if every clip has a number there, and otherwise a list."""
    kept: dict[str, Any] = {}
    for name in {name: None for info in infos for name in info.extra}:
        values = kept[name] = [info.extra.get(name) for info in infos]
        if all(isinstance(value, int | float) for value in values):
            # An id may be too large for int64.
            with contextlib.suppress(ValueError, RuntimeError, OverflowError):
                kept[name] = torch.tensor(values)
    return kept


def moved(value: Any, device: torch.device) -> Any:
    """Queues a tensor's copy on torch's current stream, without waiting for that."""
    if not isinstance(value, torch.Tensor) or value.device == device:
        return value
    source = value if value.nbytes <= AT_ONCE_BYTES else value.pin_memory()
    return source.to(device, non_blocking=True)

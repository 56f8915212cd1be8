"""Facts about the machine, for sizing the runs and for the head of the report."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

_PACKAGES = {"av", "torch", "torchvision", "torchcodec", "pynvvideocodec", "decord"}


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def memory_bytes(field: str) -> int:
    """One figure of /proc/meminfo, such as `MemAvailable`."""
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(lines[field].split()[0]) * 1024


def gpus() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.replace(", ", ", driver ") for line in listing.stdout.splitlines()]


def describe() -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": core_count(),
        "memory_bytes": memory_bytes("MemTotal"),
        "gpus": gpus(),
        "versions": {"python": platform.python_version()}
        | {
            name: version
            for name, version in sorted(installed.items())
            if name in _PACKAGES or name.startswith(("opencv", "cupy"))
        },
    }

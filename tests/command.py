"""Running the real command, and reading what it wrote without vidpack."""

import json
import os
import subprocess
import sys

import zarr


def vidpack(*arguments, env=None, **settings):
    command = [sys.executable, "-m", "vidpack_cli", *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    return subprocess.run(command, capture_output=True, text=True, env=environment, **settings)


def report_of(run, code=0):
    assert run.returncode == code, run.stderr
    return json.loads(run.stdout)


def arrays(path):
    return {name: array[:] for name, array in zarr.open_group(path, mode="r").arrays()}


def array_bytes(path):
    return {name: values.tobytes() for name, values in arrays(path).items()}

"""Runs the real entry point in this process."""

import json
import sys
from typing import NamedTuple

import pytest

from vidpack_cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} in JSON"))

    @property
    def lines(self):
        """Of stdout, without the padding of columns."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


def run(capsys, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["vidpack", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            sys.exit(main())
    return Result(stopped.value.code or 0, *capsys.readouterr())

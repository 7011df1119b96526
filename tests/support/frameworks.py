"""Finds the environments that `make test` installs beside the main one."""

import sys
from pathlib import Path


def python_of(name):
    """The interpreter for `paddle2`, `paddle3` or `mxnet`."""
    python = Path(sys.prefix).parent / name / "bin" / "python"
    assert python.exists(), f"{python} is missing; run `make env-{name}`"
    return python

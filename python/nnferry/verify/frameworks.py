"""Tells the user how to get a framework that is missing."""

import importlib
import shlex
import sys

from nnferry.errors import Error


def pip_command(python: str, requirements: list[str]) -> str:
    return shlex.join([python, "-m", "pip", "install", *requirements])


def require(purpose: str, *modules: str) -> None:
    """Imports the modules, whose packages have the same names."""
    missing = []
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError:
            missing.append(module)
    if missing:
        raise Error(
            f"{purpose} needs {' and '.join(missing)}, which {sys.executable} cannot import. Run\n"
            f"  {pip_command(sys.executable, missing)}\n"
            "or name another interpreter in NNFERRY_PYTHON."
        )

"""Converts trained neural networks between frameworks: exactly, or not at all."""

from nnferry import _native
from nnferry.errors import Error, Problem, Refusal
from nnferry.files import export, inspect

__version__: str = _native.version()
__all__ = ["Error", "Problem", "Refusal", "__version__", "export", "inspect"]

"""Converts trained neural networks between frameworks: exactly, or not at all."""

from nnferry import _native, paddle2onnx
from nnferry.custom import CustomOp
from nnferry.errors import Error, Problem, Refusal
from nnferry.files import export, inspect
from nnferry.fx import convert

__version__: str = _native.version()
__all__ = ["CustomOp", "Error", "Problem", "Refusal", "__version__", "convert", "export", "inspect", "paddle2onnx"]

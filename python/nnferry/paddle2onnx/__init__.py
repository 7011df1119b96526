"""The functions of paddle2onnx, in the modules where scripts look for them."""

from nnferry.paddle2onnx import command
from nnferry.paddle2onnx.convert import export

__all__ = ["command", "export"]

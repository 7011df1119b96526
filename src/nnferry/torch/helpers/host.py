"""Arithmetic on Python numbers that behaves as it does on ONNX's tensors."""

import ctypes
import math


def to_float32(value: float) -> float:
    """Rounds as float32 arithmetic does, which can decide what integer comes of a size."""
    return ctypes.c_float(value).value


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def square_root(value: float) -> float:
    return math.sqrt(value) if value >= 0 else math.nan


def round_down(value: float) -> float:
    return float(math.floor(value)) if math.isfinite(value) else value


def divide_towards_zero(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)

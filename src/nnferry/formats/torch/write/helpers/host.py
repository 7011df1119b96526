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


def wrap_around(value: int, bits: int) -> int:
    """What a signed integer of so many bits holds after an overflow."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def truncate(value: float, bits: int) -> int:
    """ONNX leaves open what comes of a float that the integer cannot hold. This gives what x86 does."""
    half = 1 << (bits - 1)
    return int(value) if -half <= value < half else -half

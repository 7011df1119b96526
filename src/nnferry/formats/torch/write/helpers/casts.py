"""Conversions to and from the types that PyTorch lacks, or rounds otherwise."""

import math
import re

import numpy as np
import torch
from torch import Tensor


def to_float8(x: Tensor, dtype: torch.dtype, saturate: bool = True) -> Tensor:
    largest = torch.finfo(dtype).max
    if saturate:
        x = x.clamp(-largest, largest)
    elif dtype == torch.float8_e4m3fn:
        # PyTorch saturates this one. Up to 464 rounds to its largest number.
        x = torch.where(x.abs() > 464, math.nan, x)
    return x.to(dtype)


def round_mantissa(
    x: Tensor, bits: int, smallest_normal: float, largest: float
) -> Tensor:
    """Rounds to a float type that has neither infinity nor NaN, and is held in float32."""
    x = x.nan_to_num().clamp(-largest, largest)
    size = x.detach().abs().clamp(min=smallest_normal)
    step: Tensor = size / torch.frexp(size).mantissa / 2 ** (bits + 1)
    return ((x / step).round() * step).float()


def to_power_of_two(x: Tensor, mode: str, saturate: bool = True) -> Tensor:
    """Rounds `up`, `down` or to the `nearest` float8_e8m0fnu."""
    x = x.double()
    inside = x.clamp(2.0**-127, 2.0**127)
    mantissa, exponent = torch.frexp(inside)
    if mode != "down":
        exponent = exponent + (mantissa > 0.5 if mode == "up" else mantissa >= 0.75)
    bits = torch.where(x.isnan() if saturate else x != inside, 255, exponent + 126)
    return bits.to(torch.uint8).view(torch.float8_e8m0fnu)


def to_small_integer(x: Tensor, bits: int, signed: bool) -> Tensor:
    """Integers wrap around. Floats round half away from zero, and give 0 if they do not fit."""
    low = -(2 ** (bits - 1)) if signed else 0
    if x.is_floating_point():
        x = x.trunc() + (2 * x.frac()).trunc()
        x = torch.where((x >= low) & (x < low + 2**bits), x, 0)
    wrapped: Tensor = ((x.to(torch.int16) - low) & (2**bits - 1)) + low
    return wrapped.to(torch.int8 if signed else torch.uint8)


def float4_from_bits(bits: Tensor) -> Tensor:
    sizes = torch.tensor(
        [0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float32, device=bits.device
    )
    return torch.cat([sizes, -sizes])[bits.long() & 15]


def float4_to_bits(x: Tensor) -> Tensor:
    sizes = float4_from_bits(torch.arange(8, device=x.device))
    return torch.sum(x.abs().unsqueeze(-1) > sizes, -1) + x.signbit() * 8


def format_numbers(x: Tensor) -> np.ndarray:
    """Floats get eight significant digits, and booleans are 0 and 1."""
    values = x.flatten().tolist()
    if x.is_floating_point():
        names = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        texts = [names.get(str(value), f"{value:.8g}") for value in values]
    else:
        texts = [str(int(value)) for value in values]
    return np.array(texts, dtype=object).reshape(x.shape)


def leading_number(pattern: str, text: str) -> str:
    """As in C, white space before the number and anything after it are ignored."""
    found = re.match(r"\s*([+-]?(?:" + pattern + "))", text, re.ASCII | re.IGNORECASE)
    if found is None:
        raise ValueError(f"{text!r} is not a number")
    return found[1].lower()


def parse_floats(
    strings: np.ndarray, dtype: torch.dtype, device: torch.device
) -> Tensor:
    hexadecimal = r"0x(?:[\da-f]+\.?[\da-f]*|\.[\da-f]+)(?:p[+-]?\d+)?"
    pattern = hexadecimal + r"|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|nan"
    texts = [leading_number(pattern, text) for text in strings.flat]
    values = [float.fromhex(text) if "x" in text else float(text) for text in texts]
    return torch.tensor(values, dtype=dtype, device=device).reshape(strings.shape)


def parse_integers(strings: np.ndarray, device: torch.device) -> Tensor:
    """A number that only uint64 holds keeps its bits."""
    values = [int(leading_number(r"\d+", text)) for text in strings.flat]
    values = [(value + 2**63) % 2**64 - 2**63 for value in values]
    return torch.tensor(values, dtype=torch.int64, device=device).reshape(strings.shape)

"""Elementwise operators whose nearest call in PyTorch differs on some values."""

import torch
from torch import Tensor

from .precision import from_float64, to_float64


def sign(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), x, x.sign())


def floor_modulo(a: Tensor, b: Tensor) -> Tensor:
    """The remainder, which has the divisor's sign even when it is zero."""
    return torch.remainder(a, b).copysign(b)


def divide_unsigned(a: Tensor, b: Tensor) -> Tensor:
    """Divides uint64 numbers that are held in int64 tensors."""
    top = torch.iinfo(torch.int64).min
    quotient = torch.where(b < 0, 0, (((a >> 1) & ~top) // b) << 1)
    return quotient + (((a - quotient * b) ^ top) >= (b ^ top))


def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.is_floating_point():
        return from_float64(to_float64(base) ** to_float64(exponent), base)
    return (base.long() ** exponent.long()).to(base.dtype)


def mixed_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Of floats, to an exponent of another type."""
    dtype = torch.promote_types(
        torch.promote_types(base.dtype, torch.float32), exponent.dtype
    )
    y: Tensor = base.to(dtype) ** exponent.to(dtype)
    if not exponent.is_floating_point():  # As a float, a large odd one would be even.
        y = torch.where(exponent.long() % 2 == 1, y.copysign(base), y)
    return y.to(base.dtype)


def shift_left(x: Tensor, count: Tensor, bits: int) -> Tensor:
    return torch.where((count < 0) | (count >= bits), 0, x << count.clamp(0, bits - 1))


def shift_right(x: Tensor, count: Tensor, bits: int, unsigned: bool = False) -> Tensor:
    """`unsigned` is for uint64 numbers that are held in an int64 tensor."""
    count = torch.where((count < 0) | (count > bits), bits, count)
    halved = (x >> 1) & torch.iinfo(torch.int64).max if unsigned else x >> 1
    return torch.where(count == 0, x, halved >> (count.clamp(min=1) - 1))


def shrink(x: Tensor, threshold: float, bias: float) -> Tensor:
    real = x if x.is_floating_point() else to_float64(x)
    upper = torch.where(real > threshold, real - bias, 0)
    return from_float64(torch.where(real < -threshold, real + bias, upper), x)


def gelu_gate(x: Tensor) -> Tensor:
    """GELU, precise in its negative tail too."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (0.5 * wide * torch.erfc(wide * -(0.5**0.5))).to(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """PyTorch's own rounds the logarithm of a probability near 1 to zero."""
    if x.numel() == 0:
        return x
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    largest, position = wide.max(axis, keepdim=True)
    shifted = wide - largest
    others = shifted.exp().scatter(axis, position, 0).sum(axis, keepdim=True)
    return (shifted - others.log1p()).to(x.dtype)


def hardmax(x: Tensor, axis: int) -> Tensor:
    if x.numel() == 0:
        return x
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1)


def dropout(x: Tensor, ratio: float, training: bool) -> tuple[Tensor, Tensor]:
    if not training:
        return x, torch.ones_like(x, dtype=torch.bool)
    kept = torch.rand_like(x, dtype=torch.float32) >= ratio
    return x * kept / (1 - ratio), kept

"""Linear quantization. Quantized numbers are computed as floats, so that gradients can pass through them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import full_precision, without_autocast
from .windows import for_each_axis, pad_spatial, windows


def straight_through(value: Tensor, x: Tensor) -> Tensor:
    """Exactly `value`, with the type and the gradient of `x`."""
    value = value.detach().to(x.dtype)
    return value - (x.detach() - x).nan_to_num() if x.requires_grad else value


def spread_over(x: Tensor, values: Tensor, axis: int = 1, block: int = 0) -> Tensor:
    """Makes scales or zero points broadcast to `x`: one for all, or for each index or block along `axis`."""
    values = full_precision(values)
    if values.numel() == 1:
        return values.reshape(())
    if block:
        indices = torch.arange(x.shape[axis], device=values.device)
        return values.index_select(axis, indices // block)
    if values.ndim == 1:
        return values.reshape((-1,) + (1,) * (x.ndim - 1 - axis % x.ndim))
    return values


def count_steps(
    x: Tensor,
    scale: Tensor,
    axis: int = 1,
    block: int = 0,
    precision: torch.dtype | None = None,
) -> Tensor:
    # The divisor stays a tensor: on a GPU, dividing by a number multiplies by its reciprocal, which moves ties.
    scale = spread_over(x, scale, axis, block)
    if precision is None:
        return full_precision(x) / scale
    return full_precision(x.to(precision) / scale.to(precision))


def round_steps(
    steps: Tensor,
    zero_point: Tensor | None,
    low: int,
    high: int,
    axis: int = 1,
    block: int = 0,
) -> Tensor:
    """Rounds ties to even and saturates. The gradient passes wherever nothing was cut off."""
    offset = 0 if zero_point is None else spread_over(steps, zero_point, axis, block)
    shifted = steps.detach().round() + offset
    inside = shifted.nan_to_num(low).clamp(low, high)
    if not steps.requires_grad:
        return inside
    return straight_through(inside, torch.where(inside == shifted, steps, 0))


def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    low: int,
    high: int,
    axis: int = 1,
    block: int = 0,
    precision: torch.dtype | None = None,
) -> Tensor:
    """Whole numbers from `low` to `high`, as floats."""
    steps = count_steps(x, scale, axis, block, precision)
    return round_steps(steps, zero_point, low, high, axis, block)


def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block: int = 0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The result has the scale's type, unless `dtype` is given."""
    factor = spread_over(x, scale, axis, block)
    steps = x.to(factor.dtype)
    if zero_point is not None:
        steps = steps - spread_over(x, zero_point, axis, block)
    return (steps * factor).to(dtype or scale.dtype)


def fit_uint8(x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the zero point with which uint8 spans the numbers of `x` and zero."""
    values = full_precision(x.detach())
    low, high = torch.aminmax(values) if x.numel() else values.new_zeros(2)
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = torch.where(high == low, 1, (high - low) / torch.full_like(low, 255))
    return scale, (-low / scale).clamp(0, 255).round()


def quantize_dynamic(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the numbers as floats, the scale and the zero point."""
    scale, zero_point = fit_uint8(x)
    return quantize(x, scale, zero_point, 0, 255), scale, zero_point.to(torch.uint8)


def without_zero_point(x: Tensor, zero_point: Tensor | None, axis: int = 1) -> Tensor:
    x = full_precision(x)
    return x if zero_point is None else x - spread_over(x, zero_point, axis)


def exact_sums(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The product of matrices of whole numbers up to 255: in int32, and as floats that are only there for its gradient.

    GPUs multiply no integer matrices, and some no float64. Float32 holds any sum of 256 such products.
    """
    pieces = zip(a.split(256, -1), b.split(256, -min(b.ndim, 2)), strict=True)
    parts = (without_autocast(torch.matmul, *piece) for piece in pieces)
    floats = next(parts)
    exact = floats.int()
    for part in parts:
        exact += part.int()
        floats = floats + part if part.requires_grad else floats
    return exact, floats


def matmul_sums(
    a: Tensor,
    b: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    a = without_zero_point(a, a_zero_point, -2)
    return exact_sums(a, without_zero_point(b, b_zero_point, -1))


def conv_sums(
    x: Tensor,
    weight: Tensor,
    x_zero_point: Tensor | None,
    weight_zero_point: Tensor | None,
    bias: Tensor | None = None,
    pads: Sequence[int] = (),
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> tuple[Tensor, Tensor]:
    """By a product of matrices, since a GPU may convolve by methods that are not exact."""
    rank = x.ndim - 2
    x = pad_spatial(without_zero_point(x, x_zero_point), pads or [0] * 2 * rank)
    patches = windows(x, weight.shape[2:], *for_each_axis(x, stride, dilation))
    sizes = patches.shape[2:-rank]
    patches = patches.movedim(tuple(range(-rank, 0)), tuple(range(2, 2 + rank)))
    rows = without_zero_point(weight, weight_zero_point, 0).flatten(1)
    exact, floats = exact_sums(
        rows.unflatten(0, (groups, -1)),
        patches.reshape(x.shape[0], groups, rows.shape[1], sizes.numel()),
    )
    shape = (x.shape[0], weight.shape[0], *sizes)
    exact, floats = exact.reshape(shape), floats.reshape(shape)
    return exact if bias is None else exact + bias.reshape(-1, *[1] * rank), floats


def rescale_sums(
    sums: Tensor, x_scale: Tensor, w_scale: Tensor, y_scale: Tensor, axis: int = 1
) -> Tensor:
    """Turns sums of quantized products into steps of `y_scale`. `axis` is that of the weight's outputs."""
    factor = spread_over(sums, x_scale, -2) * spread_over(sums, w_scale, axis)
    factor = factor / spread_over(sums, y_scale, axis)
    return sums.to(factor.dtype) * factor


def scaled_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
) -> Tensor:
    """The product of two quantized tensors, in steps of `y_scale`."""
    rows = without_zero_point(a if a.ndim > 1 else a[None], a_zero_point, -2)
    columns = without_zero_point(b if b.ndim > 1 else b[:, None], b_zero_point, -1)
    if a_zero_point.is_floating_point() or b_zero_point.is_floating_point():
        sums = without_autocast(torch.matmul, rows, columns)
    else:
        sums = straight_through(*exact_sums(rows, columns))
    steps = rescale_sums(sums, a_scale, b_scale, y_scale, -1)
    steps = steps if a.ndim > 1 else steps.squeeze(-2)
    return steps if b.ndim > 1 else steps.squeeze(-1)

"""Resize in the forms that `F.interpolate` lacks."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .host import to_float32
from .precision import to_float64


def interpolate_half_pixel(x: Tensor, size: Sequence[int], mode: str) -> Tensor:
    """An axis that shrinks to one element keeps its first, where PyTorch would take its middle."""
    x = x[(..., *(slice(1 if length == 1 else None) for length in size))]
    y: Tensor = F.interpolate(x, size=tuple(size), mode=mode, align_corners=False)
    return y


def scaled_size(size: int, scale: float) -> int:
    """In float32, so that 10 elements scaled by 0.7 give 7."""
    return size * int(scale) if scale % 1 == 0 else int(to_float32(size * scale))


def scales_for_sizes(
    old: Sequence[int], new: Sequence[int], policy: str
) -> tuple[Sequence[float], Sequence[int]]:
    """The scales, and the sizes that the aspect ratio policy leaves."""
    scales = [b / a if a else 1.0 for a, b in zip(old, new, strict=True)]
    if policy == "stretch":
        return scales, new
    scale = min(scales) if policy == "not_larger" else max(scales)
    new = [int(to_float32(to_float32(scale) * size) + 0.5) for size in old]
    return [scale] * len(old), new


def source_positions(
    index: Tensor, size: int, scale: float, transform: str, start: float, end: float
) -> Tensor:
    """Where on an input axis of `size` elements each index of the output lies."""

    def number(value: float) -> Tensor:
        # PyTorch may divide by a Python number through its reciprocal, which rounds differently.
        return index.new_full((), value)

    length = index.shape[0]
    if transform == "tf_crop_and_resize":
        if length == 1:
            return index + (number(start) + end) / 2 * (size - 1)
        offsets = index * (number(end) - start) * (size - 1) / number(length - 1)
        return number(start) * (size - 1) + offsets
    if transform in ("align_corners", "pytorch_half_pixel") and length == 1:
        return index
    if transform == "align_corners":
        return index * (size - 1) / number(length - 1)
    if transform == "asymmetric":
        return index / number(scale)
    if transform == "half_pixel_symmetric":
        # In the order and with the roundings of ONNX Runtime, which ends in float64.
        rounded = to_float32 if index.dtype == torch.float32 else float
        scale = rounded(scale)
        shift = rounded(size / 2 * rounded(1 - rounded(length / rounded(scale * size))))
        return index.new_tensor(
            [shift + (i + 0.5) / scale - 0.5 for i in range(length)]
        )
    centers = (index + 0.5) / number(scale)
    return centers if transform == "tf_half_pixel_for_nn" else centers - 0.5


def nearest_indices(positions: Tensor, size: int, rounding: str) -> Tensor:
    below = positions.floor()
    fraction = positions - below
    tie = 1e-6  # This close to a half, ONNX Runtime counts a position as one.
    if rounding == "ceil":
        below = below + (fraction > 0)
    elif rounding == "round_prefer_ceil":
        below = below + (fraction - 0.5 >= -tie)
    elif rounding == "round_prefer_floor":
        below = below + (fraction - 0.5 > tie)
    return below.long().clamp(0, size - 1)


def filter_taps(
    positions: Tensor, cubic_a: float | None, stretch: float = 1
) -> tuple[Tensor, Tensor]:
    """The indices around each position and their weights, on a new last axis. Linear if `cubic_a` is None."""
    reach = math.ceil(stretch * (1 if cubic_a is None else 2))
    steps = torch.arange(1 - reach, reach + 1, device=positions.device)
    below = positions.floor()[..., None]
    d = (steps - (positions[..., None] - below)).abs() / stretch
    if cubic_a is None:
        return below.long() + steps, (1 - d).clamp(min=0)
    near = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1
    far = cubic_a * (d - 1) * (d - 2) ** 2 * (d < 2)
    return below.long() + steps, torch.where(d <= 1, near, far)


def weighted_rows(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Sums of the table's rows, over the last axis of `indices` and `weights`, in one pass."""
    dtype = torch.promote_types(table.dtype, weights.dtype)
    taps = indices.shape[-1]
    shares = weights.reshape(-1, taps).to(dtype)
    sums = F.embedding_bag(
        indices.reshape(-1, taps),
        table.to(dtype),
        mode="sum",
        per_sample_weights=shares,
    )
    return sums.reshape(*indices.shape[:-1], table.shape[1])


def select_along(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """`index_select`, which is slow on the last axis of more than two."""
    if axis < x.ndim - 1 or x.ndim < 3:
        return x.index_select(axis, indices)
    return (
        x.flatten(0, -2).index_select(1, indices).reshape(*x.shape[:-1], len(indices))
    )


def blend_along(
    x: Tensor, axis: int, indices: Tensor, weights: Tensor, exclude_outside: bool
) -> Tensor:
    inside = indices.clamp(0, x.shape[axis] - 1)
    if exclude_outside:
        weights = weights * (inside == indices)
    weights = weights / weights.sum(1, keepdim=True)
    shape = (-1,) + (1,) * (x.ndim - 1 - axis)
    y = select_along(x, axis, inside[:, 0]) * weights[:, 0].reshape(shape)
    for tap in range(1, inside.shape[1]):
        y.addcmul_(
            select_along(x, axis, inside[:, tap]), weights[:, tap].reshape(shape)
        )
    return y


def cast_blended(y: Tensor, dtype: torch.dtype, truncate: bool) -> Tensor:
    """Gives interpolated values the input's type again."""
    if dtype.is_floating_point or dtype.is_complex or y.dtype == dtype:
        return y.to(dtype)
    # The nudge keeps a whole number that rounding has left a little short.
    y = (y + 1e-3 * y.sign()).trunc() if truncate else y.round()
    limits = torch.iinfo(dtype)
    return y.clamp(limits.min, math.nextafter(limits.max + 1, 0)).to(dtype)


def resize(
    x: Tensor,
    *,
    axes: Sequence[int] | None = None,
    scales: Sequence[float] = (),
    sizes: Sequence[int] = (),
    policy: str = "stretch",
    mode: str,
    transform: str = "half_pixel",
    roi: Sequence[float] = (),
    outside: float = 0,
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> Tensor:
    """ONNX's Resize. `mode` is `linear`, `cubic`, or the way to round to the nearest element."""
    axes = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
    old = [x.shape[axis] for axis in axes]
    if scales:
        scales = [to_float32(scale) for scale in scales]
        sizes = [scaled_size(*each) for each in zip(old, scales, strict=True)]
    else:
        scales, sizes = scales_for_sizes(old, sizes, policy)
    roi = roi or [0] * len(axes) + [1] * len(axes)
    starts, ends = roi[: len(axes)], roi[len(axes) :]
    blends = mode in ("linear", "cubic")
    is_wide = blends and (
        x.itemsize == 8 or (x.itemsize == 4 and not x.is_floating_point())
    )
    y, masks = to_float64(x) if is_wide and not x.is_complex() else x, []
    steps = zip(axes, sizes, scales, starts, ends, strict=True)
    # The last axis is the slowest to read, so it goes where the tensor is smallest.
    for axis, length, scale, start, end in sorted(steps, reverse=math.prod(scales) > 1):
        size = x.shape[axis]
        if (scale, start, end) == (1, 0, 1):
            continue
        if length == 0:
            y = y.narrow(axis, 0, 0)
            continue
        # Which element is nearest, and which lies outside, is decided in float32.
        index = torch.arange(length, dtype=torch.float32, device=y.device)
        positions = source_positions(index, size, scale, transform, start, end)
        if transform == "tf_crop_and_resize":
            mask = (positions < 0) | (positions > size - 1)
            masks.append(mask.reshape((-1,) + (1,) * (x.ndim - 1 - axis)))
        if is_wide:
            index = index.double()
            positions = source_positions(index, size, scale, transform, start, end)
        if not blends:
            y = select_along(y, axis, nearest_indices(positions, size, mode))
            continue
        positions = positions.clamp(0, size - 1) if masks else positions
        stretch = max(1 / scale, 1) if antialias else 1
        taps = filter_taps(positions, cubic_a if mode == "cubic" else None, stretch)
        y = blend_along(y, axis, *taps, exclude_outside)
    y = cast_blended(y, x.dtype, truncate=mode == "linear" and not antialias)
    for mask in masks:
        y = torch.where(mask, index.new_full((), outside).to(y.dtype), y)
    return y.to(x.device)

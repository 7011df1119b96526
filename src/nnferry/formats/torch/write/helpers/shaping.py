"""Changes of shape whose arguments are known only at run time, and tensors made from nothing."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .host import to_float32


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """A size of 0 stands for the input's size on that axis."""
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def flatten(x: Tensor, axis: int) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.squeeze(list(axes)) if axes else x.squeeze()


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcasts both ways: a size of 1 in `shape` keeps the input's size."""
    return x.expand(torch.broadcast_shapes(x.shape, tuple(shape)))


def even_parts(size: int, count: int) -> list[int]:
    part = -(-size // count)
    return [max(0, min(part, size - i * part)) for i in range(count)]


def pad(
    x: Tensor,
    pads: Sequence[int],
    mode: str,
    value: Tensor | None = None,
    axes: Sequence[int] | None = None,
) -> Tensor:
    """`pads` holds all the beginnings, then all the ends. A negative one crops."""
    count = len(pads) // 2
    for i, axis in enumerate(range(count) if axes is None else axes):
        before, after, size = pads[i], pads[i + count], x.shape[axis]
        if before == after == 0:
            continue
        index = torch.arange(-before, size + after, device=x.device)
        if mode == "constant":
            fill = x.new_zeros(()) if value is None else value.reshape(())
            moved = x.movedim(axis, 0)
            x = torch.cat([moved, fill.expand(1, *moved.shape[1:])]).movedim(0, axis)
            x = x.index_select(
                axis, torch.where(index < 0, size, index.clamp(max=size))
            )
            continue
        # The other modes repeat what is left after cropping.
        first, size = max(-before, 0), size + min(before, 0) + min(after, 0)
        index = index - first
        if mode == "reflect" and size > 1:
            index = size - 1 - (index % (2 * size - 2) - size + 1).abs()
        index = first + (index % size if mode == "wrap" else index.clamp(0, size - 1))
        if min(before, after) < 0:
            x = x.index_select(axis, index)
        else:  # Copying the middle is faster than picking it.
            ends = index[:before], index[before + size :]
            head, tail = (x.index_select(axis, end) for end in ends)
            x = torch.cat([head, x, tail], axis)
    return x


def depth_to_space(x: Tensor, size: int) -> Tensor:
    """Takes the position in a block from the front of the channel index; `pixel_shuffle` takes it from the back."""
    batch, depth, height, width = x.shape
    x = x.reshape(batch, size, size, depth // size**2, height, width).permute(
        0, 3, 4, 1, 5, 2
    )
    return x.reshape(batch, depth // size**2, height * size, width * size)


def space_to_depth(x: Tensor, size: int) -> Tensor:
    batch, depth, height, width = x.shape
    x = x.reshape(batch, depth, height // size, size, width // size, size).permute(
        0, 3, 5, 1, 2, 4
    )
    return x.reshape(batch, depth * size**2, height // size, width // size)


def stack(
    items: list[Tensor],
    axis: int,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Tensor:
    """`shape`, `dtype` and `device` describe an item, in case there is none."""
    if items:
        return torch.stack(items, axis)
    return torch.empty((0, *shape), dtype=dtype, device=device).movedim(0, axis)


def copy(value: Any) -> Any:
    """Of a tensor, an array of strings, a list of either, or what holds none of them."""
    if isinstance(value, list):
        return [copy(item) for item in value]
    if isinstance(value, Tensor):
        return value.clone()
    return None if value is None else value.copy()


def split_to_list(
    x: Any, sizes: int | Sequence[int] | None, axis: int, keep_axis: bool = True
) -> list[Any]:
    """Splits a tensor, or an array of strings, into parts of one size or of the listed sizes."""
    length, leading = x.shape[axis], (slice(None),) * (axis % x.ndim)
    if not keep_axis:
        return [x[(*leading, i, ...)] for i in range(length)]
    if not isinstance(sizes, Sequence):
        step = sizes or 1
        sizes = [min(step, length - start) for start in range(0, length, step)]
    parts, start = [], 0
    for size in sizes:
        parts.append(x[(*leading, slice(start, start + size))])
        start += size
    return parts


def arange(
    start: float, limit: float, step: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    if not dtype.is_floating_point:
        return torch.arange(
            start,
            max(start, limit) if step > 0 else min(start, limit),
            step,
            dtype=dtype,
            device=device,
        )
    if dtype != torch.float64:
        start, limit, step = to_float32(start), to_float32(limit), to_float32(step)
    count = (limit - start) / step  # In float64, as ONNX Runtime counts.
    wide = torch.promote_types(dtype, torch.float32)
    return (
        start + step * torch.arange(max(math.ceil(count), 0), dtype=wide, device=device)
    ).to(dtype)


def eye_like(x: Tensor, offset: int, dtype: torch.dtype) -> Tensor:
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape)
    return (rows[:, None] + offset == columns).to(dtype)

"""Reads a tensor between its elements: GridSample, AffineGrid and DeformConv."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .resizing import cast_blended, filter_taps


def fold_into_axis(index: Tensor, size: int, padding: str, aligned: bool) -> Tensor:
    """The element that an index stands for, which may lie beyond either end."""
    if padding != "reflection" or size == 1:
        return index.clamp(0, size - 1)
    # The mirrors stand on the outermost elements if the corners are aligned, and else just beyond them.
    period = 2 * size - 2 * aligned
    index = index % period
    return torch.minimum(index, period - (not aligned) - index)


def sample_at(
    x: Tensor,
    positions: Sequence[Tensor],
    mode: str = "linear",
    padding: str = "zeros",
    aligned: bool = False,
) -> Tensor:
    """`positions` holds a [batch, point] tensor for each spatial axis. The result is [batch, channel, point]."""
    taps = []
    for axis, position in enumerate(positions, 2):
        if mode == "nearest":
            index = position.round().long()[:, None, :, None]
            weight = torch.ones_like(index)
        else:
            cubic_a = -0.75 if mode == "cubic" else None
            index, weight = filter_taps(position[:, None], cubic_a)
        inner = fold_into_axis(index, x.shape[axis], padding, aligned)
        is_read = (inner == index) | (padding != "zeros")
        offset = inner * math.prod(x.shape[axis + 1 :])
        parts = offset.unbind(-1), weight.unbind(-1), is_read.unbind(-1)
        taps.append(list(zip(*parts, strict=True)))
    flat, y = x.flatten(2), x.new_zeros(())
    for corner in itertools.product(*taps):
        offsets, weights, are_read = zip(*corner, strict=True)
        index = torch.stack(offsets).sum(0).expand(-1, x.shape[1], -1)
        is_read = torch.stack(are_read).all(0)
        values = torch.where(is_read, flat.gather(2, index), x.new_zeros(()))
        y = values if mode == "nearest" else y + values * math.prod(weights)
    return y


def grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """For any rank and type. Unlike PyTorch's, it rounds to the nearest element before it reflects."""
    points = grid.flatten(1, -2).to(torch.promote_types(grid.dtype, torch.float32))
    positions = [
        (point + 1) / 2 * (size - 1) if align_corners else ((point + 1) * size - 1) / 2
        for point, size in zip(points.flip(-1).unbind(-1), x.shape[2:], strict=True)
    ]
    y = sample_at(x, positions, mode, padding_mode, align_corners)
    return cast_blended(y.unflatten(2, grid.shape[1:-1]), x.dtype, truncate=True)


def aligned_affine_grid(theta: Tensor, size: Sequence[int]) -> Tensor:
    """An axis of one element has no two corners to align. ONNX Runtime puts it at 1, and PyTorch at 0."""
    grid = F.affine_grid(theta, [*size[:2], *(max(n, 2) for n in size[2:])], True)
    for axis, length in enumerate(size[2:], 1):
        grid = grid.narrow(axis, -length, length)
    return grid


def deform_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """`padding` is that at the start of each axis; the size of `offset` tells the rest."""
    kernel, out = weight.shape[2:], offset.shape[2:]
    rank, area = len(kernel), math.prod(kernel)
    batch, channels = x.shape[:2]
    offset = offset.to(torch.promote_types(offset.dtype, torch.float32))
    offset = offset.reshape(batch * offset_groups, area, rank, math.prod(out))
    ranges = [torch.arange(size, device=x.device) for size in (*kernel, *out)]
    index = torch.meshgrid(ranges, indexing="ij")
    positions = []
    for axis in range(rank):
        regular = index[axis] * dilations[axis] + index[rank + axis] * strides[axis]
        position = (regular - padding[axis]).reshape(area, -1) + offset[:, :, axis]
        positions.append(position.flatten(1))
    y = sample_at(x.unflatten(1, (offset_groups, -1)).flatten(0, 1), positions)
    if mask is not None:
        y = y * mask.reshape(y.shape[0], 1, y.shape[2])
    y = y.to(x.dtype).reshape(batch, groups, channels // groups * area, math.prod(out))
    y = (weight.flatten(1).unflatten(0, (groups, -1)) @ y).flatten(1, 2)
    return torch.unflatten(y if bias is None else y + bias[:, None], 2, out)

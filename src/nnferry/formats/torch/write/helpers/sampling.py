"""Reads a tensor between its elements: GridSample, AffineGrid and DeformConv."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .resizing import cast_blended, filter_taps, weighted_rows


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
    """`positions` holds a [batch, point] tensor for each spatial axis. The result is [batch, point, channel]."""
    places = torch.arange(x.shape[0], device=x.device)[:, None, None]
    weights, is_read = positions[0].new_ones(1), places >= 0
    for size, position in zip(x.shape[2:], positions, strict=True):
        if mode == "nearest":
            index = position.round().long()[..., None]
            weight = torch.ones_like(index)
        else:
            index, weight = filter_taps(position, -0.75 if mode == "cubic" else None)
        inner = fold_into_axis(index, size, padding, aligned)
        is_read = (is_read[..., None] & (inner == index)[..., None, :]).flatten(2)
        places = (places[..., None] * size + inner[..., None, :]).flatten(2)
        weights = (weights[..., None] * weight[..., None, :]).flatten(2)
    table = x.movedim(1, -1).flatten(0, -2)
    if padding == "zeros":
        places = torch.where(is_read, places, len(table))
        table = torch.cat([table, table.new_zeros(1, x.shape[1])])
    if mode == "nearest":
        return table[places[..., 0]]
    if x.is_complex():
        return (table[places] * weights[..., None]).sum(2)
    return weighted_rows(table, places, weights)


def grid_sample(
    x: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    """For any rank and type. Unlike PyTorch's, it rounds to the nearest element before it reflects."""
    points = grid.flatten(1, -2).to(torch.promote_types(grid.dtype, torch.float32))
    positions = [
        (point + 1) / 2 * (size - 1) if align_corners else ((point + 1) * size - 1) / 2
        for point, size in zip(points.flip(-1).unbind(-1), x.shape[2:], strict=True)
    ]
    y = sample_at(x, positions, mode, padding_mode, align_corners).mT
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
    points = math.prod(out)
    offset = offset.reshape(batch * offset_groups, area, rank, points)
    ranges = [torch.arange(size, device=x.device) for size in (*out, *kernel)]
    index = torch.meshgrid(ranges, indexing="ij")
    positions = []
    for axis in range(rank):
        regular = index[axis] * strides[axis] + index[rank + axis] * dilations[axis]
        position = (regular - padding[axis]).reshape(-1, area) + offset[:, :, axis].mT
        positions.append(position.flatten(1))
    y = sample_at(x.unflatten(1, (offset_groups, -1)).flatten(0, 1), positions)
    y = y.reshape(batch, offset_groups, points, area, channels // offset_groups)
    if mask is not None:
        y = y * mask.reshape(batch, offset_groups, area, points).mT[..., None]
    y = (
        y.to(x.dtype)
        .movedim(1, 3)
        .reshape(batch, points, area, groups, channels // groups)
    )
    filters = weight.flatten(2).mT.flatten(1).unflatten(0, (groups, -1))
    y = (filters @ y.movedim(3, 1).flatten(3).mT).flatten(1, 2)
    return torch.unflatten(y if bias is None else y + bias[:, None], 2, out)

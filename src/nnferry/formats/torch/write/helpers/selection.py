"""Reading and writing elements by index."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def wrap(indices: Tensor, size: int) -> Tensor:
    """In ONNX, a negative index counts from the back."""
    return torch.where(indices < 0, indices + size, indices)


def slice_axes(
    x: Tensor,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None,
    steps: Sequence[int] | None,
) -> Tensor:
    for i, (start, end) in enumerate(zip(starts, ends, strict=True)):
        axis, step = axes[i] % x.ndim if axes else i, steps[i] if steps else 1
        size = x.shape[axis]
        start, end = (
            start + size if start < 0 else start,
            end + size if end < 0 else end,
        )
        if step < 0:
            x, start, end = (
                x.flip(axis),
                min(size - 1 - start, size - 1),
                size - 1 - end,
            )
        part = slice(
            min(max(start, 0), size), min(max(end, 0), size), min(abs(step), size + 1)
        )
        x = x[(slice(None),) * axis + (part,)]
    return x


def gather_nd(x: Tensor, indices: Tensor, batch_axes: int) -> Tensor:
    shape = indices.shape[:-1]
    batch = [
        torch.arange(shape[axis], device=x.device).reshape(
            (-1,) + (1,) * (len(shape) - axis - 1)
        )
        for axis in range(batch_axes)
    ]
    # Exported to ONNX, several indices are added up into one, so none may be negative.
    columns = enumerate(indices.unbind(-1), batch_axes)
    return x[(*batch, *(wrap(column, x.shape[axis]) for axis, column in columns))]


def scatter(
    x: Tensor, axis: int, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    if reduction == "none":
        return x.scatter(axis, indices, updates.type_as(x))
    name = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}[
        reduction
    ]
    wide = x.dtype
    if reduction == "mean":  # Its sum must not overflow.
        wide = (
            torch.promote_types(x.dtype, torch.float32)
            if x.is_floating_point()
            else torch.int64
        )
    return x.to(wide).scatter_reduce(axis, indices, updates.to(wide), name).to(x.dtype)


def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    depth = indices.shape[-1]
    rows = indices.new_zeros(indices.shape[:-1], dtype=torch.int64)
    for axis in range(depth):
        rows = rows * x.shape[axis] + wrap(indices[..., axis], x.shape[axis])
    width = math.prod(x.shape[depth:])
    table = x.reshape(math.prod(x.shape[:depth]), width)
    if reduction == "none" and width > 1:
        given = updates.reshape(-1, width).type_as(x)
        return table.index_copy(0, rows.flatten(), given).reshape(x.shape)
    rows = rows.flatten()[:, None].expand(-1, width)
    return scatter(table, 0, rows, updates.reshape(rows.shape), reduction).reshape(
        x.shape
    )


def write_cache(
    cache: Tensor, update: Tensor, starts: Tensor | None, axis: int, circular: bool
) -> Tensor:
    """Writes `update` along `axis`, from each batch entry's own start."""
    cache, update = cache.movedim(axis, 1), update.movedim(axis, 1).type_as(cache)
    positions = torch.arange(update.shape[1], device=cache.device)[None]
    if starts is not None:
        positions = positions + starts[:, None]
    if circular:
        positions = positions % cache.shape[1]
    positions = positions.reshape(*positions.shape, *(1,) * (cache.ndim - 2))
    return cache.scatter(1, positions.expand_as(update), update).movedim(1, axis)


def compress(x: Tensor, condition: Tensor, axis: int | None) -> Tensor:
    indices = condition.nonzero()[:, 0]
    return x.flatten()[indices] if axis is None else x.index_select(axis, indices)


def one_hot(indices: Tensor, depth: float, values: Tensor, axis: int) -> Tensor:
    hot = wrap(indices.long(), int(depth))[..., None] == torch.arange(
        int(depth), device=indices.device
    )
    return torch.where(hot.movedim(-1, axis), values[1], values[0])


def reverse_sequence(
    x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int
) -> Tensor:
    x = x.movedim((time_axis, batch_axis), (0, 1))
    time = torch.arange(x.shape[0], device=x.device)[:, None]
    source = torch.where(time < lengths, lengths - 1 - time, time)
    return x[source, torch.arange(x.shape[1], device=x.device)].movedim(
        (0, 1), (time_axis, batch_axis)
    )


def unique(
    x: Tensor, axis: int | None, ascending: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct entries, where each first stands, which of them each entry is, and how often each occurs."""
    if axis is None:
        x, axis = x.flatten(), 0
    wide = x.dtype in (torch.uint16, torch.uint32, torch.uint64)
    keys = x.long() ^ torch.iinfo(torch.int64).min if wide else x.detach()
    if x.numel() == 0:  # Entries without elements are all equal.
        keys = torch.zeros(x.shape[axis], device=x.device)
    _, inverse, counts = keys.unique(
        return_inverse=True, return_counts=True, dim=axis if keys.ndim > 1 else None
    )
    positions = torch.arange(len(inverse), device=x.device)
    first = torch.zeros_like(counts).scatter_reduce(
        0, inverse, positions, "amin", include_self=False
    )
    if not ascending:
        first, order = first.sort()
        inverse, counts = order.argsort()[inverse], counts[order]
    return (
        (x.long() if wide else x).index_select(axis, first).to(x.dtype),
        first,
        inverse,
        counts,
    )

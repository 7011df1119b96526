"""Reductions over no axes, over empty axes, and over axes that are known only at run time."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def reduced_axes(x: Tensor, axes: Sequence[int], empty_means_none: bool) -> list[int]:
    if not axes and not empty_means_none:
        return list(range(x.ndim))
    return sorted({axis % x.ndim for axis in axes})


def reduce(
    function: Callable[..., Tensor], x: Tensor, axes: Sequence[int], keep: bool
) -> Tensor:
    return function(x, axes, keepdim=keep) if axes else x


def reduce_product(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x if keep else x.squeeze(list(axes))


def reduce_l2(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    # Unlike the root of a sum, the norm has a gradient at zero.
    norm: Tensor = torch.linalg.vector_norm(x, 2, axes, keep) if axes else x.abs()
    return norm


def value_range(dtype: torch.dtype) -> tuple[float, float]:
    if dtype.is_floating_point:
        return -torch.inf, torch.inf
    return (
        (False, True)
        if dtype == torch.bool
        else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    )


def reduce_max(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if x.numel() == 0:
        return x.new_full(
            reduce(torch.sum, x, axes, keep).shape, value_range(x.dtype)[0]
        )
    return reduce(torch.amax, x, axes, keep)


def reduce_min(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if x.numel() == 0:
        return x.new_full(
            reduce(torch.sum, x, axes, keep).shape, value_range(x.dtype)[1]
        )
    return reduce(torch.amin, x, axes, keep)


def accumulate(
    function: Callable[[Tensor, int], Tensor],
    x: Tensor,
    axis: int,
    identity: int,
    exclusive: bool,
    reverse: bool,
) -> Tensor:
    size = x.shape[axis]
    if reverse:
        x = x.flip(axis)
    if exclusive and size:
        x = torch.cat(
            [
                torch.full_like(x.narrow(axis, 0, 1), identity),
                x.narrow(axis, 0, size - 1),
            ],
            axis,
        )
    return function(x, axis).flip(axis) if reverse else function(x, axis)


def top_k(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    """Of equal values, the one with the lower index comes first. `torch.topk` does not promise that."""
    if torch.onnx.is_in_onnx_export():  # There it becomes TopK, which does.
        return x.topk(k, axis, largest)
    values, indices = x.sort(stable=True, dim=axis, descending=largest)
    return values.narrow(axis, 0, k), indices.narrow(axis, 0, k)

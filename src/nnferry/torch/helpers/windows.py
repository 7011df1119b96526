"""Convolution and pooling with any padding, over any number of axes.

`pads` holds the beginnings of all spatial axes, then their ends.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .reduction import value_range


def same_pads(
    x: Tensor, spans: Sequence[int], strides: Sequence[int], lower: bool = False
) -> list[int]:
    """Pads that leave one output for each stride. The odd one goes to the end, or with `lower` to the beginning."""
    totals = [
        max(span - 1 - (size - 1) % stride, 0)
        for size, span, stride in zip(x.shape[2:], spans, strides, strict=True)
    ]
    small, large = (
        [total // 2 for total in totals],
        [total - total // 2 for total in totals],
    )
    return large + small if lower else small + large


def pad_spatial(x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    rank = len(pads) // 2
    return F.pad(
        x,
        [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)],
        value=value,
    )


def windows(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """A view with the windows in place of the spatial axes, and the kernel's axes after them."""
    for axis, (size, stride, dilation) in enumerate(
        zip(kernel, strides, dilations, strict=True)
    ):
        span = (size - 1) * dilation + 1
        if torch.onnx.is_in_onnx_export():  # TorchScript cannot export `unfold`.
            starts = torch.arange(
                0, x.shape[2 + axis] - span + 1, stride, device=x.device
            )
            taps = [
                x.index_select(2 + axis, starts + at) for at in range(0, span, dilation)
            ]
            x = torch.stack(taps, -1)
        else:
            x = x.unfold(2 + axis, span, stride)[..., ::dilation]
    return x


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    """For more spatial axes than PyTorch's convolutions take."""
    rank = x.ndim - 2
    patches = (
        windows(x, weight.shape[2:], strides, dilations)
        .flatten(-rank)
        .unflatten(1, (groups, -1))
    )
    y = torch.einsum(
        "ngc...k,gmck->ngm...", patches, weight.flatten(2).unflatten(0, (groups, -1))
    ).flatten(1, 2)
    return y if bias is None else y + bias.reshape((-1,) + (1,) * rank)


def trim_to_shape(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    dilations: Sequence[int],
    extra: Sequence[int],
    shape: Sequence[int],
    upper: bool,
) -> list[int]:
    """What to take off each end of a transposed convolution's full result to leave `shape`."""
    starts, ends = [], []
    for axis, wanted in enumerate(shape):
        full = (
            (x.shape[2 + axis] - 1) * strides[axis]
            + (weight.shape[2 + axis] - 1) * dilations[axis]
            + 1
        )
        total = max(full + extra[axis] - wanted, 0)
        starts.append(total // 2 if upper else total - total // 2)
        ends.append(full - wanted - starts[-1])
    return starts + ends


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    trim: Sequence[int],
) -> Tensor:
    """Takes `trim` off the ends of the full result; a negative number adds."""
    rank = x.ndim - 2
    if rank <= 3:
        y = torch.convolution(
            x, weight, None, strides, [0] * rank, dilations, True, [0] * rank, groups
        )
    else:
        spread = x.new_zeros(
            *x.shape[:2],
            *(
                (size - 1) * stride + 1
                for size, stride in zip(x.shape[2:], strides, strict=True)
            ),
        )
        spread[tuple(slice(None, None, stride) for stride in (1, 1, *strides))] = x
        mirrored = (
            weight.flip(list(range(2, x.ndim)))
            .unflatten(0, (groups, -1))
            .transpose(1, 2)
            .flatten(0, 1)
        )
        margins = [
            (size - 1) * dilation
            for size, dilation in zip(weight.shape[2:], dilations, strict=True)
        ]
        y = conv(
            pad_spatial(spread, margins * 2),
            mirrored,
            None,
            [1] * rank,
            dilations,
            groups,
        )
    y = pad_spatial(
        pad_spatial(y, [max(-count, 0) for count in trim]),
        [min(-count, 0) for count in trim],
    )
    return y if bias is None else y + bias.reshape((-1,) + (1,) * rank)


def pool_pads(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    ceil: bool,
) -> list[int]:
    """With `ceil`, adds room for a last window that starts inside the input but reaches past the pads."""
    rank, result = len(kernel), list(pads)
    for axis in range(rank if ceil else 0):
        inner = x.shape[2 + axis] + pads[axis]
        room = inner + pads[axis + rank] - (kernel[axis] - 1) * dilations[axis] - 1
        last_start = (room + strides[axis] - 1) // strides[axis] * strides[axis]
        result[axis + rank] += (
            last_start - room - (strides[axis] if last_start >= inner else 0)
        )
    return result


def max_pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    ceil: bool,
) -> Tensor:
    x = pad_spatial(
        x, pool_pads(x, kernel, strides, dilations, pads, ceil), value_range(x.dtype)[0]
    )
    if len(kernel) > 3 or not x.is_floating_point():
        return windows(x, kernel, strides, dilations).amax(
            tuple(range(-len(kernel), 0))
        )
    pooled: Tensor = getattr(F, f"max_pool{len(kernel)}d")(
        x, kernel, strides, 0, dilations
    )
    return pooled


def max_pool_with_indices(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    ceil: bool,
    column_major: bool,
) -> tuple[Tensor, Tensor]:
    """The indices count through the whole input, not through one channel."""
    rank = len(kernel)
    pads = pool_pads(x, kernel, strides, dilations, pads, ceil)
    positions = torch.arange(x.numel(), device=x.device)
    if column_major:
        positions = positions.reshape(*x.shape[:2], *x.shape[:1:-1]).permute(
            0, 1, *range(rank + 1, 1, -1)
        )
    positions = windows(
        pad_spatial(positions.reshape(x.shape), pads, -1), kernel, strides, dilations
    ).flatten(-rank)
    values = windows(
        pad_spatial(x, pads, value_range(x.dtype)[0]), kernel, strides, dilations
    ).flatten(-rank)
    largest = values.amax(-1, keepdim=True)
    first = ((positions >= 0) & ~(values < largest)).byte().argmax(-1, keepdim=True)
    return largest[..., 0], positions.gather(-1, first)[..., 0]


def sum_pool(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    return windows(x, kernel, strides, dilations).sum(tuple(range(-len(kernel), 0)))


def average_pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    ceil: bool,
    count_pads: bool,
) -> Tensor:
    """With `ceil`, a last window may reach beyond the pads.

    PyTorch and ONNX Runtime never count that part. For dilated windows, which PyTorch
    lacks, ONNX's conformance cases count it as padding.
    """
    full = pool_pads(x, kernel, strides, dilations, pads, ceil)
    if max(dilations) > 1:
        pads = full
    counted = pad_spatial(x.new_ones(1, 1, *x.shape[2:]), pads, int(count_pads))
    counted = pad_spatial(
        counted, [more - less for more, less in zip(full, pads, strict=True)]
    )
    counts = sum_pool(counted, kernel, strides, dilations).clamp(min=1)
    return sum_pool(pad_spatial(x, full), kernel, strides, dilations) / counts


def lp_pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    ceil: bool,
    p: int,
) -> Tensor:
    patches = windows(
        pad_spatial(x, pool_pads(x, kernel, strides, dilations, pads, ceil)),
        kernel,
        strides,
        dilations,
    )
    norms: Tensor = torch.linalg.vector_norm(patches, p, tuple(range(-len(kernel), 0)))
    return norms


def max_unpool(
    x: Tensor,
    indices: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    shape: Sequence[int] | None,
) -> Tensor:
    rank = len(kernel)
    if shape is None:
        sizes = [
            (x.shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[i + rank]
            for i in range(rank)
        ]
        shape = [*x.shape[:2], *sizes]
    return (
        x.new_zeros(math.prod(shape))
        .scatter(0, indices.flatten(), x.flatten())
        .reshape(shape)
    )

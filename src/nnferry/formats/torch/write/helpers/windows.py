"""Convolution and pooling with any padding, over any number of axes.

`pads` holds the beginnings of all spatial axes, then their ends.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .precision import full_precision
from .reduction import value_range


def kernel_spans(weight: Tensor, dilations: Sequence[int]) -> list[int]:
    pairs = zip(weight.shape[2:], dilations, strict=True)
    return [(size - 1) * dilation + 1 for size, dilation in pairs]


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


def windows_along(
    x: Tensor, axis: int, size: int, stride: int, dilation: int
) -> Tensor:
    """A view with the windows in place of the axis, and each one's elements on a new last axis."""
    span = (size - 1) * dilation + 1
    # TorchScript cannot export `unfold`, and that cannot give no window.
    if not torch.onnx.is_in_onnx_export() and x.shape[axis] >= span:
        return x.unfold(axis, span, stride)[..., ::dilation]
    starts = torch.arange(x.shape[axis], device=x.device)[: 1 - span or None : stride]
    taps = [x.index_select(axis, starts + at) for at in range(0, span, dilation)]
    return torch.stack(taps, -1)


def windows(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """A view with the windows in place of the spatial axes, and the kernel's axes after them."""
    for axis, window in enumerate(zip(kernel, strides, dilations, strict=True), 2):
        x = windows_along(x, axis, *window)
    return x


def pool_by_axes(
    combine: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    for axis, window in enumerate(zip(kernel, strides, dilations, strict=True), 2):
        x = functools.reduce(combine, windows_along(x, axis, *window).unbind(-1))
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
    shape: Sequence[int] | None,
    upper: bool,
) -> list[int]:
    """What to take off each end of a transposed convolution's full result to leave `shape`.

    Without that, the result is at most the input's size times the stride.
    """
    starts, ends = [], []
    for axis, span in enumerate(kernel_spans(weight, dilations)):
        full = (x.shape[2 + axis] - 1) * strides[axis] + span
        usual = min(x.shape[2 + axis] * strides[axis], full + extra[axis])
        wanted = usual if shape is None else shape[axis]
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
        native = getattr(F, f"conv_transpose{rank}d")
        y: Tensor = native(x, weight, None, strides, groups=groups, dilation=dilations)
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
    """Adds room for a last window that starts inside the input but reaches past the pads.

    There is one with `ceil`. As in ONNX Runtime and Paddle, there also is one if the
    input falls short of a first window by less than a stride.
    """
    rank, result = len(kernel), list(pads)
    for axis in range(rank):
        inner = x.shape[2 + axis] + pads[axis]
        room = inner + pads[axis + rank] - (kernel[axis] - 1) * dilations[axis] - 1
        if room > -strides[axis] and (ceil or room < 0):
            last = (room + strides[axis] - 1) // strides[axis] * strides[axis]
            if ceil and last >= inner:
                last -= strides[axis]
            result[axis + rank] = max(pads[axis + rank] + last - room, -inner)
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
    has_window = all(
        size > (count - 1) * dilation
        for size, count, dilation in zip(x.shape[2:], kernel, dilations, strict=True)
    )
    # PyTorch's own always finds the indices too, which only a gradient needs.
    is_worth_it = x.requires_grad or max(kernel) > 16 or torch.onnx.is_in_onnx_export()
    if len(kernel) > 3 or not (x.is_floating_point() and has_window and is_worth_it):
        return pool_by_axes(torch.maximum, x, kernel, strides, dilations)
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
    sizes = x.shape[2:]
    positions = torch.arange(math.prod(sizes), device=x.device)
    if column_major:
        positions = positions.reshape(sizes[::-1]).permute(*range(rank)[::-1])
    positions = windows(
        pad_spatial(positions.reshape(1, 1, *sizes), pads, -1),
        kernel,
        strides,
        dilations,
    ).flatten(-rank)
    values = windows(
        pad_spatial(x, pads, value_range(x.dtype)[0]), kernel, strides, dilations
    ).flatten(-rank)
    largest = values.amax(-1, keepdim=True)
    first = ((positions >= 0) & ~(values < largest)).byte().argmax(-1, keepdim=True)
    starts = torch.arange(x.shape[0] * x.shape[1], device=x.device) * math.prod(sizes)
    within = positions.expand_as(values).gather(-1, first)[..., 0]
    return largest[..., 0], within + starts.reshape(*x.shape[:2], *[1] * rank)


def sum_pool(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    if max(kernel) > 16:
        return windows(x, kernel, strides, dilations).sum(tuple(range(-len(kernel), 0)))
    return pool_by_axes(torch.add, full_precision(x), kernel, strides, dilations).to(
        x.dtype
    )


def average_pool(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    ceil: bool,
    count_pads: bool,
    counts_beyond: bool = False,
) -> Tensor:
    """With `ceil`, a last window may reach beyond the pads.

    PyTorch and ONNX Runtime do not count that part. For dilated windows, which PyTorch
    lacks, ONNX's conformance cases count it as padding, and `counts_beyond` does so too.
    """
    full = pool_pads(x, kernel, strides, dilations, pads, ceil)
    if max(dilations) > 1 or counts_beyond:
        pads = full
    counted = pad_spatial(x.new_ones(1, 1, *x.shape[2:]), pads, int(count_pads))
    counted = pad_spatial(
        counted, [more - less for more, less in zip(full, pads, strict=True)]
    )
    counts = sum_pool(counted, kernel, strides, dilations).clamp(min=1)
    return sum_pool(pad_spatial(x, full), kernel, strides, dilations) / counts


def for_each_axis(x: Tensor, *settings: int | Sequence[int]) -> list[list[int]]:
    return [
        [each] * (x.ndim - 2) if isinstance(each, int) else list(each)
        for each in settings
    ]


def max_pool_nd(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    dilation: int | Sequence[int] = 1,
) -> Tensor:
    """`F.max_pool2d` and its kin, also for an input that is smaller than the window."""
    kernel, strides, pads, dilations = for_each_axis(
        x, kernel_size, stride or kernel_size, padding, dilation
    )
    sizes = zip(x.shape[2:], kernel, pads, dilations, strict=True)
    if any(not n or n + 2 * pad <= (k - 1) * step for n, k, pad, step in sizes):
        return max_pool(x, kernel, strides, dilations, pads * 2, ceil_mode)
    native = getattr(F, f"max_pool{len(kernel)}d")
    pooled: Tensor = native(x, kernel, strides, pads, dilations, ceil_mode)
    return pooled


def avg_pool_nd(
    x: Tensor,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    counts_beyond: bool = False,
) -> Tensor:
    """`F.avg_pool2d` and its kin, also for an input that is smaller than the window."""
    kernel, strides, pads, ones = for_each_axis(
        x, kernel_size, stride or kernel_size, padding, 1
    )
    sizes = zip(x.shape[2:], kernel, pads, strict=True)
    if any(not size or size + 2 * pad < count for size, count, pad in sizes):
        return average_pool(
            x,
            kernel,
            strides,
            ones,
            pads * 2,
            ceil_mode,
            count_include_pad,
            counts_beyond,
        )
    native = getattr(F, f"avg_pool{len(kernel)}d")
    pooled: Tensor = native(x, kernel, strides, pads, ceil_mode, count_include_pad)
    return pooled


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

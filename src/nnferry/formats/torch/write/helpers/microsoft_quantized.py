"""ONNX Runtime's own operators on quantized weights."""

import itertools
from typing import Any

import torch
from torch import Tensor

from .precision import cast_floats
from .quantization import dequantize, quantize_dynamic
from .recurrent import lstm


def unpack_fields(packed: Tensor, bits: int) -> Tensor:
    """Splits each byte of the last axis into numbers of that many bits, lowest first."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=packed.device)
    return ((packed[..., None] >> shifts) & ((1 << bits) - 1)).flatten(-2)


def unpack_block_weight(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    blocks: Tensor | None = None,
    *,
    columns: int,
    block_size: int,
    bits: int,
) -> Tensor:
    """A linear layer's weight, from rows that have a scale for each block. `blocks` may name each column's block."""
    count = -(-columns // block_size)
    scales = scales.reshape(-1, count)
    rows = scales.shape[0]
    if zero_points is None:
        zeros = torch.full_like(scales, 2 ** (bits - 1))
    elif zero_points.is_floating_point():
        zeros = zero_points.reshape(rows, count)
    else:
        zeros = unpack_fields(zero_points.reshape(rows, -1), bits)[:, :count]
    steps = unpack_fields(packed.reshape(rows, count, -1), bits).to(scales.dtype)
    if blocks is not None:
        blocks = blocks[:columns]
        return (steps.flatten(1)[:, :columns] - zeros[:, blocks]) * scales[:, blocks]
    return ((steps - zeros[..., None]) * scales[..., None]).flatten(1)[:, :columns]


def dequantize_gates(weights: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """An LSTM's weights in ONNX's layout, from transposed ones with a scale for each direction or each unit."""
    shape = (weights.shape[0], -1, 1)
    steps = weights.mT.to(scale.dtype) - zero_point.reshape(shape)
    return steps * scale.reshape(shape)


def dynamic_quantized_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    h: Tensor | None,
    c: Tensor | None,
    peepholes: Tensor | None,
    **options: Any,
) -> tuple[Tensor, ...]:
    """An LSTM that quantizes its whole input once, and its hidden state at each step, before it multiplies them."""
    times = itertools.cycle(range(x.shape[0]))

    def feedback(state: Tensor) -> Tensor:
        # The range is that of the last output, which is zero in a row that had ended.
        if lengths is not None:
            state = torch.where((next(times) <= lengths)[:, None], state, 0)
        return dequantize(*quantize_dynamic(state))

    if lengths is not None:
        is_read = torch.arange(x.shape[0], device=x.device) < lengths.max()
        x = torch.where(is_read[:, None, None], x, 0)
    x = dequantize(*quantize_dynamic(x))
    w, r, bias, h, c, peepholes = cast_floats((w, r, bias, h, c, peepholes), x.dtype)
    return lstm(x, w, r, bias, lengths, h, c, peepholes, feedback=feedback, **options)

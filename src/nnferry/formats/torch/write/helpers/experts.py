"""ONNX Runtime's mixture of experts."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .microsoft_quantized import unpack_block_weight, unpack_fields


def float_experts(
    weight: Tensor, bias: Tensor | None
) -> Callable[[Tensor, int], Tensor]:
    """A function that applies one expert's linear layer."""
    return lambda x, i: F.linear(x, weight[i], None if bias is None else bias[i])


def quantized_experts(
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    bias: Tensor | None,
    bits: int,
    block_size: int,
) -> Callable[[Tensor, int], Tensor]:
    """A function that applies one expert's linear layer. Only that one is unpacked."""

    def apply(x: Tensor, i: int) -> Tensor:
        columns, zeros = x.shape[1], None if zero_points is None else zero_points[i]
        if zeros is not None and scales.ndim == 2:
            # With one for each row, those of neighbouring rows share a byte.
            zeros = unpack_fields(zeros, bits)[: scales.shape[1]].to(scales.dtype)
        block = (
            columns if scales.ndim == 2 else block_size or columns // scales.shape[2]
        )
        weight = unpack_block_weight(
            packed[i], scales[i], zeros, columns=columns, block_size=block, bits=bits
        )
        return F.linear(x, weight.to(x.dtype), None if bias is None else bias[i])

    return apply


def mixture_of_experts(
    x: Tensor,
    scores: Tensor,
    layers: Sequence[Callable[[Tensor, int], Tensor]],
    count: int,
    activation: str,
    normalizes: bool = False,
    weights: Tensor | None = None,
    swiglu: tuple[float, float, float | None] = (1.0, 0.0, None),
    interleaved: bool = False,
) -> Tensor:
    """Gives each token to the `count` experts with the highest scores.

    Args:
        layers: The first, the last, and perhaps one that the first gates.
        weights: Of the experts' results. Without them, the softmax of the scores.
        swiglu: The gate's sharpness, what is added to the other half, and a limit for both.
    """
    chosen = scores.topk(count).indices
    shares = (scores.softmax(1) if weights is None else weights).gather(1, chosen)
    if normalizes:
        shares = shares / shares.sum(1, keepdim=True)
    tokens = x.flatten(0, -2)
    result = torch.zeros_like(tokens)
    for expert in chosen.unique().tolist():
        rows, ranks = torch.where(chosen == expert)
        own = tokens[rows]
        y = layers[0](own, expert)
        other = layers[2](own, expert) if len(layers) > 2 else None
        if activation == "swiglu":
            alpha, beta, limit = swiglu
            if other is None:
                y, other = (y[:, ::2], y[:, 1::2]) if interleaved else y.chunk(2, 1)
            if limit is not None:
                y, other = y.clamp(max=limit), other.clamp(-limit, limit)
            y, other = y * torch.sigmoid(alpha * y), other + beta
        elif activation == "gelu":
            y = F.gelu(y, approximate="tanh")
        elif activation != "identity":
            y = getattr(F, activation)(y)
        y = layers[1](y if other is None else y * other, expert)
        result = result.index_add(0, rows, (y * shares[rows, ranks, None]).to(x.dtype))
    return result.reshape(x.shape)

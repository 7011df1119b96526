"""Layers of recent language models."""

import torch
import torch.nn.functional as F
from torch import Tensor


def causal_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    dilation: int = 1,
) -> tuple[Tensor, Tensor]:
    """A depthwise convolution that looks back into `state`. Also gives the next state."""
    history = (weight.shape[2] - 1) * dilation
    samples = F.pad(x, (history, 0)) if state is None else torch.cat((state, x), 2)
    if x.shape[2] > 0:
        x = F.conv1d(samples, weight, bias, dilation=dilation, groups=x.shape[1])
    return x, samples[:, :, x.shape[2] :]


def expert_matmul(
    x: Tensor, weights: Tensor, choices: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Multiplies each row by the matrices that it chose, with one product for each matrix."""
    shape = (*choices.shape, weights.shape[2])
    if x.is_meta or choices.numel() == 0:
        return x.new_zeros(shape)
    order = choices.flatten().argsort()
    counts = choices.flatten().bincount(minlength=len(weights)).tolist()
    groups = torch.split(x[order // choices.shape[1]], counts)
    products = [rows @ matrix for rows, matrix in zip(groups, weights, strict=True)]
    y = torch.cat(products)[order.argsort()].reshape(shape)
    return y if bias is None else y + bias[choices]

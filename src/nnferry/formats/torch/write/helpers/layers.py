"""Layers and normalisations that PyTorch lacks in ONNX's form."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .precision import cast_floats, full_precision


def transposed_layer_type() -> Any:
    """Tools such as peft know a weight of this layout only by the class that transformers has for it."""
    try:
        from transformers.pytorch_utils import Conv1D
    except ImportError:
        return nn.Module
    return Conv1D


class TransposedLinear(transposed_layer_type()):  # type: ignore[misc]
    """A linear layer whose weight is laid out as [inputs, outputs], as GPT-2's are."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        bias: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        nn.Module.__init__(self)
        self.nx, self.nf = inputs, outputs
        self.weight = nn.Parameter(torch.zeros(inputs, outputs, dtype=dtype))
        self.bias = nn.Parameter(torch.zeros(outputs, dtype=dtype)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.T, self.bias)


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Also takes a tensor without positions, and weights that autocast has lowered."""
    if x.dtype == torch.float32:
        weight, bias = cast_floats((weight, bias), x.dtype)
    return torch.group_norm(x, groups, weight, bias, eps) if x.numel() else x.clone()


class GroupNorm(nn.GroupNorm):
    """Also takes a group of one value, which PyTorch's own rejects."""

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm1d(nn.InstanceNorm1d):
    """Also takes a single position and an empty batch, unlike PyTorch's own."""

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm2d(nn.InstanceNorm2d):
    """Also takes a single position and an empty batch, unlike PyTorch's own."""

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm3d(nn.InstanceNorm3d):
    """Also takes a single position and an empty batch, unlike PyTorch's own."""

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.num_features, self.weight, self.bias, self.eps)


def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    shape = (-1,) + (1,) * (x.ndim - 2)
    factor = scale * torch.rsqrt(variance + eps)
    return ((x - mean.reshape(shape)) * factor.reshape(shape) + bias.reshape(shape)).to(
        x.dtype
    )


def batch_norm_training(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    eps: float,
    momentum: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalises by the batch's own statistics, and returns the updated running ones too."""
    axes = (0, *range(2, x.ndim))
    new_variance, new_mean = torch.var_mean(x, axes, correction=0)
    return (
        batch_norm(x, scale, bias, new_mean, new_variance, eps),
        torch.lerp(new_mean.to(mean.dtype), mean, momentum),
        torch.lerp(new_variance.to(variance.dtype), variance, momentum),
    )


def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    axis: int,
    eps: float,
    stash: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mean and the inverse deviation too. The scale and the bias may be broadcast."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    variance, mean = torch.var_mean(wide, axes, correction=0, keepdim=True)
    inverse = torch.rsqrt(variance + eps)
    y = ((wide - mean) * inverse).to(x.dtype) * scale
    return y if bias is None else y + bias, mean.to(stash), inverse.to(stash)


def local_response_norm(
    x: Tensor, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    # PyTorch's own centres an even window on the other side.
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = F.pad(wide.square(), (0, 0) * (x.ndim - 2) + ((size - 1) // 2, size // 2))
    sums = squares[:, size - 1 :]
    for start in range(size - 1):  # The TorchScript exporter cannot follow `unfold`.
        sums = sums + squares[:, start : start + 1 - size]
    return (wide / (bias + alpha * (sums / size)) ** beta).to(x.dtype)


def lp_normalize(x: Tensor, p: int, axis: int) -> Tensor:
    norm = torch.linalg.vector_norm(x, p, axis, keepdim=True)
    normalized: Tensor = x / torch.where(norm == 0, 1, norm)
    return normalized


def determinant(x: Tensor) -> Tensor:
    """PyTorch has none for 16 bits."""
    return torch.det(full_precision(x)).to(x.dtype)

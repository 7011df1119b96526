"""Attention as ONNX defines it. Tensors are laid out as [batch, heads, sequence, size]."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def attention_bias(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None = None,
    lengths: Tensor | None = None,
    past: int = 0,
    left: int | None = None,
    right: int | None = None,
) -> Tensor:
    """What to add to the scores. A query sees keys up to `left` before and `right` after its own place.

    The queries' places follow `past` keys, or are the last of each batch entry's `lengths`.
    """
    queries, keys = query.shape[2], key.shape[2]
    bias = query.new_zeros(1, 1, 1, keys)
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = query.new_zeros(()).masked_fill(~mask, -math.inf)
        mask = mask.to(query.dtype)
        if mask.ndim > 0:
            mask = F.pad(mask, (0, keys - mask.shape[-1]), value=-math.inf)
        bias = bias + mask
    rows = torch.arange(queries, device=query.device)[:, None] + past
    columns = torch.arange(keys, device=query.device)
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        rows = rows + lengths - queries
        bias = torch.where(columns < lengths, bias, -math.inf)
    if left is not None:
        bias = torch.where(rows - columns <= left, bias, -math.inf)
    if right is not None:
        bias = torch.where(columns - rows <= right, bias, -math.inf)
    return bias


def biased_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float | None = None
) -> Tensor:
    """A query that sees no key gives zeros, which not all of PyTorch's kernels promise."""
    blind = (bias == -math.inf).all(-1, keepdim=True)
    y = F.scaled_dot_product_attention(
        query,
        key,
        value,
        bias.masked_fill(blind, 0),
        scale=scale,
        enable_gqa=query.shape[1] != key.shape[1],
    )
    return y.masked_fill(blind, 0)


def widen_query(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """PyTorch's attention does not always let its other operands broadcast the queries."""
    sizes = list(query.shape)
    others = [(key, -2), (value, -2)] + ([] if mask is None else [(mask, -1)])
    for other, end in others:
        for axis in range(-other.ndim, end):
            if sizes[axis] == 1:
                sizes[axis] = other.shape[axis]
    return query.expand(sizes)


def nan_for_hidden_rows(mask: Tensor) -> Tensor:
    """A softmax gives NaN for a query that sees no key, where PyTorch's attention would give zeros."""
    return mask.masked_fill((mask == -math.inf).all(-1, keepdim=True), math.nan)


def hide_nan_rows(mask: Tensor) -> Tensor:
    """The source gives zeros for a query whose softmax the mask turns into NaN."""
    return mask.masked_fill(~(mask < math.inf).all(-1, keepdim=True), -math.inf)


def grouped_product(x: Tensor, shared: Tensor) -> Tensor:
    """`x @ shared`, where each head of `shared` serves several neighbouring heads of `x`."""
    groups = torch.unflatten(x, 1, (shared.shape[1], -1))
    return (groups @ shared[:, :, None]).flatten(1, 2)


def attention_scores(query: Tensor, key: Tensor, scale: float | None = None) -> Tensor:
    """Each factor takes the root of the scale, so that the product does not overflow."""
    if scale is None:
        scale = 1 / math.sqrt(query.shape[-1])
    root = query.new_full((), math.sqrt(abs(scale)))
    return grouped_product(query * (-root if scale < 0 else root), (key * root).mT)


def attention_with_scores(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor,
    scale: float | None = None,
    softcap: float = 0,
    precision: torch.dtype | None = None,
    stage: int = 0,
) -> tuple[Tensor, Tensor]:
    """Also gives the scores at one stage: raw, capped, biased or after the softmax."""
    raw = attention_scores(query, key, scale)
    capped = torch.tanh(raw / softcap) * softcap if softcap else raw
    biased = capped + bias
    blind = (bias == -math.inf).all(-1, keepdim=True)
    logits = biased.masked_fill(blind, 0).to(precision or query.dtype)
    # From here on in at least 32 bits, so that the weights are not rounded.
    wide = (
        torch.float64 if torch.float64 in (logits.dtype, query.dtype) else torch.float32
    )
    weights = logits.softmax(-1, dtype=wide).masked_fill(blind, 0)
    y = grouped_product(weights, value.to(wide))
    return y.to(query.dtype), (raw, capped, biased, weights)[stage].to(query.dtype)


def rotate_pairs(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    width: int | None = None,
    interleaved: bool = False,
) -> Tensor:
    """Turns the first `width` features of each head, in pairs: neighbours, or one from each half."""
    width = width or x.shape[-1]
    cos, sin = cos.unsqueeze(-3).to(x.dtype), sin.unsqueeze(-3).to(x.dtype)
    axis = -1 if interleaved else -2
    pairs = x[..., :width].unflatten(-1, (-1, 2) if interleaved else (2, -1))
    a, b = pairs.unbind(axis)
    turned = torch.stack((cos * a - sin * b, sin * a + cos * b), axis).flatten(-2)
    return turned if width == x.shape[-1] else torch.cat((turned, x[..., width:]), -1)

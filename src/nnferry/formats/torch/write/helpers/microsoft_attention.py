"""ONNX Runtime's own attention operators. A cache has the axes batch, head, position and feature."""

import torch
import torch.nn.functional as F
from torch import Tensor


def heads_first(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, 2, (heads, -1)).transpose(1, 2)


def rotate_features(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Turns one pair of features for each angle, and leaves the rest."""
    half = cos.shape[-1]
    pairs, rest = x[..., : 2 * half], x[..., 2 * half :]
    a, b = (pairs[..., ::2], pairs[..., 1::2]) if interleaved else pairs.chunk(2, -1)
    turned = [a * cos - b * sin, b * cos + a * sin]
    if interleaved:
        turned = [torch.stack(turned, -1).flatten(-2)]
    return torch.cat([*turned, rest], -1)


def rotate_by_position(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    heads: int = 0,
    interleaved: bool = False,
    sections: tuple[int, int, int] | None = None,
    in_turn: bool = False,
) -> Tensor:
    """Rotary embedding. `positions` has one entry for each token, or is the first token's.

    With `sections`, it has a time, a row and a column for each. So many angles follow each, in a run or in turn.
    """
    if positions.dim() < 2:
        positions = positions + torch.arange(x.shape[-2], device=x.device)[None]
    if sections is None:
        cos, sin = (table[positions[:, None]].to(x.dtype) for table in (cos, sin))
    else:
        angles = range(sum(sections))
        if in_turn:
            kinds = [i % 3 if i < 3 * sections[i % 3] else 0 for i in angles]
        else:
            kinds = [kind for kind, size in enumerate(sections) for _ in range(size)]
        rows = positions[kinds].movedim(0, -1)[:, None]
        cos, sin = (table[rows, list(angles)].to(x.dtype) for table in (cos, sin))
    if x.dim() == 4:
        return rotate_features(x, cos, sin, interleaved)
    x = heads_first(x, heads or x.shape[2] // (2 * cos.shape[-1]))
    return rotate_features(x, cos, sin, interleaved).transpose(1, 2).flatten(2)


def kept_keys(mask: Tensor, batch: int, total: int) -> Tensor:
    """Takes a flag for each key, or for each query and key; or each row's end, perhaps followed by its start."""
    if mask.dim() > 1:
        return (mask[:, None, None] if mask.dim() == 2 else mask[:, None]) > 0
    keys = torch.arange(total, device=mask.device)
    kept = keys < mask[:batch, None]
    if mask.shape[0] == 2 * batch:
        kept = kept & (keys >= mask[batch:, None])
    return kept[:, None, None]


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past: tuple[Tensor, Tensor] | None = None,
    causal: bool = False,
    scale: float | None = None,
    mask_value: float = -10000.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result and both caches. Keys and values that come split into heads get no bias."""
    batch, length, width = query.shape
    if bias is not None:
        query = query + bias[:width]
    if key.dim() == 3:
        if bias is not None:
            key, value = key + bias[width : 2 * width], value + bias[2 * width :]
        key, value = heads_first(key, heads), heads_first(value, heads)
    start = 0
    if past is not None:
        start = past[0].shape[2]
        key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)

    total, lowest = key.shape[2], torch.finfo(query.dtype).min
    added = None
    if mask is not None:
        hidden = ~kept_keys(mask, batch, total)
        added = query.new_zeros(hidden.shape).masked_fill(
            hidden, max(mask_value, lowest)
        )
    if causal:
        # The last query sees every key, also where there are more keys than queries.
        rows = torch.arange(length, device=query.device)[:, None]
        future = torch.arange(total, device=query.device) > start + rows
        added = query.new_zeros(()) if added is None else added
        added = torch.where(future & (rows < length - 1), lowest, added)
    if score_bias is not None:
        added = score_bias if added is None else added + score_bias
    context = F.scaled_dot_product_attention(
        heads_first(query, heads), key, value, added, scale=scale
    )
    return context.transpose(1, 2).flatten(2), key, value


def extend_cache(past: Tensor | None, new: Tensor, slots: Tensor, total: int) -> Tensor:
    """Writes `new` at each row's `slots`. The cache keeps what is before them, and is zero after them."""
    past = new[:, :, :0] if past is None or not past.shape[2] else past.to(new.dtype)
    past = F.pad(past, (0, 0, 0, max(total - past.shape[2], 0)))
    is_old = torch.arange(past.shape[2], device=new.device) < slots[:, :1]
    past = torch.where(is_old[:, None, :, None], past, 0)
    return past.scatter(2, slots[:, None, :, None].expand_as(new), new)


def attend_in_groups(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    visible: Tensor,
    score_bias: Tensor | None,
    scale: float | None,
    softcap: float,
    sink: Tensor | float | None,
) -> Tensor:
    """`sink` is the score of one more key for each head, whose value is zero. A query that sees no key gives zero."""
    if softcap <= 0 and sink is None:
        if score_bias is not None:
            visible = torch.where(visible, score_bias, -torch.inf)
        return F.scaled_dot_product_attention(
            query, key, value, visible, scale=scale, enable_gqa=True
        )
    group = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    scores = (query * (scale or query.shape[3] ** -0.5)) @ key.mT
    if softcap > 0:
        scores = softcap * torch.tanh(scores / softcap)
    if score_bias is not None:
        scores = scores + score_bias
    scores = torch.where(visible, scores, torch.finfo(scores.dtype).min)
    if sink is not None:
        column = sink[:, None, None] if isinstance(sink, Tensor) else sink
        scores = torch.cat([scores, torch.zeros_like(scores[..., :1]) + column], -1)
    return torch.where(visible, scores.softmax(-1)[..., : key.shape[2]], 0) @ value


def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    last: Tensor,
    total: int,
    heads: int,
    kv_heads: int,
    past: tuple[Tensor, Tensor] | None = None,
    norms: tuple[Tensor, Tensor, float] | None = None,
    rotary: tuple[Tensor, Tensor] | None = None,
    positions: Tensor | None = None,
    interleaved: bool = False,
    score_bias: Tensor | None = None,
    causal: bool = True,
    window: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    sink: Tensor | float | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result and both caches.

    `last` is the place of each row's last token, and `total` the length of the longest row. A query of that length
    is a prompt: it starts the cache, and its shorter rows are padded at the end. Where `key` and `value` are `None`,
    the query holds them too. `norms` has the weights of an RMSNorm for each head's queries and keys, and its epsilon.
    """
    if key is None or value is None:
        packed = heads_first(query, heads + 2 * kv_heads)
        query, key, value = packed.tensor_split([heads, heads + kv_heads], 1)
    else:
        query = heads_first(query, heads)
        key, value = heads_first(key, kv_heads), heads_first(value, kv_heads)
    if norms is not None:
        query = F.rms_norm(query, query.shape[3:], norms[0].to(query.dtype), norms[2])
        key = F.rms_norm(key, key.shape[3:], norms[1].to(key.dtype), norms[2])
    length = query.shape[2]
    last = last.reshape(-1, 1).long()
    start = torch.zeros_like(last) if length == total else last + 1 - length
    slots = start + torch.arange(length, device=query.device)
    if rotary is not None:
        places = slots
        if positions is not None:
            # A prompt counts on from the first position, whatever the others are.
            places = positions.flatten()[0] if length == total else positions
        query = rotate_by_position(query, places, *rotary, interleaved=interleaved)
        key = rotate_by_position(key, places, *rotary, interleaved=interleaved)
    key = extend_cache(past[0] if past else None, key, slots, total)
    value = extend_cache(past[1] if past else None, value, slots, total)

    keys, queries = torch.arange(total, device=query.device), slots[:, None, :, None]
    visible = keys <= last[:, None, :, None]
    if causal:
        visible = visible & (keys <= queries)
    if window is not None:
        visible = visible & (keys > queries - window)
    if score_bias is not None:
        score_bias = score_bias[..., :total]
    context = attend_in_groups(
        query,
        key[:, :, :total],
        value[:, :, :total],
        visible,
        score_bias,
        scale,
        softcap,
        sink,
    )
    return context.transpose(1, 2).flatten(2), key, value

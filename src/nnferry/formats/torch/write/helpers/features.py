"""Tables, maps and the preparation of features for classical models."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .host import to_float32


def find_keys(x: Tensor, keys: Tensor) -> Tensor:
    """The position of each element among the sorted keys, or their number if it is not there."""
    count = keys.shape[0]
    nearest = torch.searchsorted(keys, x.contiguous()).clamp(max=count - 1)
    return torch.where(keys[nearest] == x, nearest, count)


def find_keys_or_nan(x: Tensor, keys: Tensor) -> Tensor:
    """For keys that end in a NaN, which matches every NaN."""
    last = keys.shape[0] - 1
    nearest = torch.searchsorted(keys[:last], x.contiguous())
    found = torch.where(keys[nearest] == x, nearest, last + 1)
    return found.masked_fill(x.isnan(), last)


class Vocabulary(nn.Module):
    """Gives the position of each string among the words, or their number if it is not there."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__()
        self.positions = {word: i for i, word in enumerate(words)}

    def forward(self, x: np.ndarray, device: torch.device) -> Tensor:
        found = [self.positions.get(text, len(self.positions)) for text in x.flat]
        return torch.tensor(found, dtype=torch.int64, device=device).reshape(x.shape)


def take_strings(table: np.ndarray, indices: Tensor) -> np.ndarray:
    strings: np.ndarray = table[indices.flatten().cpu().numpy()]
    return strings.reshape(indices.shape)


def encode_categories(
    columns: Tensor, count: int, dtype: torch.dtype, strict: bool = False
) -> Tensor:
    """An unknown category has the column `count`. It gets only zeros, unless that is an error."""
    if strict and not columns.is_meta and (columns == count).any():
        raise ValueError("a value is in none of the categories")
    return (columns[..., None] == torch.arange(count, device=columns.device)).to(dtype)


def spread_over_features(values: Tensor, x: Tensor) -> Tensor:
    """Cycles through the values along all of `x` if its feature axis is as long; otherwise takes the first."""
    count = values.shape[0]
    if x.shape[min(1, x.ndim - 1)] != count:
        return values[0]
    return values.repeat(x.numel() // count).reshape(x.shape)


def max_normalize(x: Tensor) -> Tensor:
    top = x.masked_fill(x.isnan(), -math.inf).amax(-1, keepdim=True)
    return x / torch.where(top == 0, 1, top)


def fit_columns(x: Tensor, count: int) -> Tensor:
    """A matrix of `count` columns, cut short or filled with zeros."""
    x = torch.atleast_2d(x).flatten(1)[:, :count]
    return F.pad(x, (0, count - x.shape[1]))


def values_at(mapping: dict[Any, Any], keys: Sequence[Any], default: Any) -> list[Any]:
    return [mapping.get(key, default) for key in keys]


def cast_map(
    mapping: dict[int, Any], kind: type, length: int | None = None
) -> list[Any]:
    """The values in the order of their keys; with a `length`, at the positions that their keys name."""

    def converted(value: Any) -> Any:
        if not isinstance(value, str):
            return format(to_float32(float(value)), "f") if kind is str else kind(value)
        whole = re.match(r"\s*[-+]?\d+", value) if kind is int else None
        return kind(whole[0] if whole else value)

    if length is None:
        return [converted(mapping[key]) for key in sorted(mapping)]
    padding = "0.f" if kind is str else 0
    return [
        converted(mapping[key]) if key in mapping else padding for key in range(length)
    ]


def zip_map(labels: Sequence[Any], scores: Tensor) -> list[dict[Any, float]]:
    """A dict for each row, with its keys sorted."""
    rows = torch.atleast_2d(scores)
    if rows.shape[1] != len(labels):
        raise ValueError(f"{rows.shape[1]} scores for {len(labels)} labels")
    columns = sorted({label: i for i, label in enumerate(labels)}.items())
    return [{label: row[i] for label, i in columns} for row in rows.tolist()]

"""Lets the operators that move elements work on arrays of strings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .selection import unique


class StringTable:
    """Numbers the strings that it sees, so that PyTorch can move and compare them. The empty string is 0."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.codes = {"": 0}

    def encode(self, strings: np.ndarray) -> Tensor:
        codes = [self.codes.setdefault(text, len(self.codes)) for text in strings.flat]
        return torch.tensor(codes, dtype=torch.int64, device=self.device).reshape(
            strings.shape
        )

    def decode(self, codes: Tensor) -> np.ndarray:
        strings: np.ndarray = np.array(list(self.codes), dtype=object)[
            codes.flatten().tolist()
        ]
        return strings.reshape(codes.shape)


def unique_strings(
    x: np.ndarray, axis: int | None, ascending: bool, device: torch.device
) -> tuple[Any, ...]:
    table = StringTable(device)
    table.encode(np.sort(x, axis=None))
    values, *rest = unique(table.encode(x), axis, ascending)
    return table.decode(values), *rest


def select_strings(x: np.ndarray, axis: int, index: int) -> np.ndarray:
    return np.moveaxis(x, axis, 0)[index, ...]


def stack_strings(
    items: list[np.ndarray], axis: int, shape: Sequence[int]
) -> np.ndarray:
    return (
        np.stack(items, axis)
        if items
        else np.moveaxis(np.empty((0, *shape), dtype=object), 0, axis)
    )

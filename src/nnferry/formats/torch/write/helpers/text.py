"""Operators on the text of strings."""

import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .precision import FixedBuffers


def join_strings(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(a + b, dtype=object)


def pad_string_rows(
    rows: Sequence[list[str]], shape: Sequence[int], pad: str
) -> np.ndarray:
    width = max(map(len, rows), default=0)
    padded = [row + [pad] * (width - len(row)) for row in rows]
    return np.array(padded, dtype=object).reshape(*shape, width)


def split_strings(
    x: np.ndarray, device: torch.device, delimiter: str | None = None, limit: int = -1
) -> tuple[np.ndarray, Tensor]:
    """The parts of each string, and how many they are. An empty string has none."""
    texts: list[str] = [text if delimiter else text.strip() for text in x.flat]
    rows = [text.split(delimiter, limit) if text else [] for text in texts]
    counts = torch.tensor(list(map(len, rows)), dtype=torch.int64, device=device)
    return pad_string_rows(rows, x.shape, ""), counts.reshape(x.shape)


def match_fully(x: np.ndarray, pattern: str, device: torch.device) -> Tensor:
    matches = [re.fullmatch(pattern, text) is not None for text in x.flat]
    return torch.tensor(matches, dtype=torch.bool, device=device).reshape(x.shape)


def change_case(text: str, case: str, only_ascii: bool) -> str:
    """Maps each character to one character, whatever stands beside it, as the C library does."""
    if text.isascii():
        return text.lower() if case == "lower" else text.upper()

    def changed(letter: str) -> str:
        if only_ascii and not letter.isascii():
            return letter
        if case == "lower":
            return letter.lower()[0]
        return next(
            form for form in (letter.upper(), letter.title(), letter) if len(form) == 1
        )

    return "".join(map(changed, text))


class StringNormalizer(nn.Module):
    """Drops the stop words and changes the case of the rest. If nothing is left, gives one empty string."""

    def __init__(
        self,
        case: str | None = None,
        stopwords: Sequence[str] = (),
        ignore_case: bool = False,
        only_ascii: bool = False,
    ) -> None:
        super().__init__()
        self.case = case
        self.ignore_case = ignore_case
        self.only_ascii = only_ascii
        self.stopwords = set(map(self.key, stopwords))

    def key(self, text: str) -> str:
        return change_case(text, "lower", self.only_ascii) if self.ignore_case else text

    def forward(self, x: np.ndarray) -> np.ndarray:
        if x.shape[:-1] not in ((), (1,)):
            raise ValueError(f"expected one row of strings, not the shape {x.shape}")
        kept = [text for text in x.flat if self.key(text) not in self.stopwords]
        if self.case:
            kept = [change_case(text, self.case, self.only_ascii) for text in kept]
        return np.array(kept or [""], dtype=object).reshape(*x.shape[:-1], -1)


class Tokenizer(nn.Module):
    """Takes the longest matches of a pattern as tokens, or separates the text at those of each pattern in turn."""

    def __init__(
        self,
        patterns: Sequence[str],
        pad: str,
        separate: bool = False,
        shortest: int = 1,
        mark: bool = False,
        try_longer: bool = False,
    ) -> None:
        super().__init__()
        self.patterns = [re.compile(pattern) for pattern in patterns]
        self.pad = pad
        self.separate = separate
        self.shortest = shortest
        self.mark = mark
        self.try_longer = try_longer

    def search(
        self, pattern: re.Pattern[str], text: str, at: int
    ) -> tuple[int, int] | None:
        match = pattern.search(text, at) if at <= len(text) else None
        if match is None:
            return None
        start, end = match.span()
        ends = range(len(text), end, -1) if self.try_longer else ()
        return start, next((i for i in ends if pattern.fullmatch(text, start, i)), end)

    def matches(self, text: str) -> list[str]:
        if not self.try_longer:
            tokens = [match[0] for match in self.patterns[0].finditer(text)]
            # After one that is too short, it looks again from that one's second character.
            if min(map(len, tokens), default=self.shortest) >= max(self.shortest, 1):
                return tokens
        tokens, at = [], 0
        while span := self.search(self.patterns[0], text, at):
            start, end = span
            if end - start >= self.shortest:
                tokens.append(text[start:end])
                at = end
            else:
                at = start + 1
        return tokens

    def between(self, pattern: re.Pattern[str], text: str) -> list[str]:
        tokens, at = [], 0
        while span := self.search(pattern, text, at):
            tokens.append(text[at : span[0]])
            at = max(span[1], span[0] + 1)
        return [token for token in (*tokens, text[at:]) if len(token) >= self.shortest]

    def separated(self, text: str) -> list[str]:
        tokens = [text]
        for pattern in self.patterns:
            tokens = [part for token in tokens for part in self.between(pattern, token)]
        return tokens

    def forward(self, x: np.ndarray) -> np.ndarray:
        if x.size == 0:
            raise ValueError("there are no strings to tokenize")
        rows = list(map(self.separated if self.separate else self.matches, x.flat))
        if self.mark and any(rows):
            rows = [["\x02", *row, "\x03"] for row in rows]
        return pad_string_rows(rows, x.shape, self.pad)


class NgramCounter(FixedBuffers):
    """Adds up the weights of the known n-grams in each row of token numbers, or takes each `once`.

    The n-grams form a tree. An edge's key is its state plus its token, and the last edge stands for all that the
    tree lacks. An edge at which no n-gram ends has the column `width`.
    """

    edge_keys: Tensor
    states: Tensor
    columns: Tensor
    weights: Tensor

    def __init__(
        self, edges: int, width: int, longest: int, skips: int = 0, once: bool = False
    ) -> None:
        super().__init__()
        self.width = width
        self.longest = longest
        self.skips = skips
        self.once = once
        for name in ("edge_keys", "states", "columns"):
            self.register_buffer(name, torch.zeros(edges, dtype=torch.int64))
        self.register_buffer("weights", torch.zeros(edges))

    def follow(self, keys: Tensor) -> Tensor:
        nearest = torch.searchsorted(self.edge_keys, keys.contiguous())
        return torch.where(
            self.edge_keys[nearest] == keys, nearest, self.edge_keys.shape[0] - 1
        )

    def forward(self, tokens: Tensor) -> Tensor:
        found = [self.follow(tokens)]
        for stride in range(1, min(self.skips + 2, tokens.shape[-1])):
            edges = found[0]
            for length in range(1, self.longest):
                states = self.states[edges[..., :-stride]]
                edges = self.follow(states + tokens[..., length * stride :])
                found.append(edges)
        edges = torch.cat(found, -1)
        totals = self.weights.new_zeros(*tokens.shape[:-1], self.width + 1)
        collect = totals.scatter if self.once else totals.scatter_add
        return collect(-1, self.columns[edges], self.weights[edges])[..., :-1]

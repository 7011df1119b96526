"""What a conversion raises."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One reason why nodes of one operator cannot be converted."""

    operator: str
    version: int
    reason: str
    advice: str
    count: int
    nodes: tuple[str, ...]
    """The names of the first few."""


class Error(Exception):
    """Bad input, or output that cannot be written. The message names the cause."""


class Refusal(Error, NotImplementedError):
    """The model has no exact form in the target. `problems` lists every reason."""

    def __init__(self, message: str, problems: Iterable[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)

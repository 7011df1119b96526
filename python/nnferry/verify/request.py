"""What the user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any


@dataclass
class Request:
    """The arguments of `verify`."""

    source: Path
    out: Path
    values: Mapping[str, Any] | Path | None
    inputs: list[str]
    outputs: list[str]
    weights: Path | None
    dynamic_batch: bool
    constants: list[str]
    dequantize: bool
    seed: int
    pythons: Mapping[str, str | PathLike[str] | None]
    flat: bool = False

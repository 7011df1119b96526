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
    lengths: bool = False
    signature: str | None = None
    channels_first: bool = False
    flat: bool = False

    def reading(self, **changes: Any) -> dict[str, Any]:
        """The arguments of `source_options`."""
        names = "weights", "inputs", "outputs", "constants", "lengths", "signature", "channels_first"
        return {name: getattr(self, name) for name in names} | changes

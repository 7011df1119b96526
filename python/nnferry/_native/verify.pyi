from os import PathLike
from typing import Any

def outline(
    source: str | PathLike[str], weights: str | PathLike[str] | None, inputs: list[str], outputs: list[str], /
) -> dict[str, Any]: ...

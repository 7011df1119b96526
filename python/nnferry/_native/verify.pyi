from os import PathLike
from typing import Any

def outline(
    source: str | PathLike[str],
    weights: str | PathLike[str] | None,
    inputs: list[str],
    outputs: list[str],
    constants: list[str],
    /,
) -> dict[str, Any]: ...
def find_result(path: str | PathLike[str], /) -> tuple[str, list[str]] | None: ...
def recorded_options(package: str | PathLike[str], /) -> dict[str, Any] | None: ...
def input_name(spec: str, /) -> str: ...

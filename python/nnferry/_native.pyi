from os import PathLike
from typing import Any, TypedDict, type_check_only

class StoredTensor:
    @property
    def key(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> list[int]: ...
    def read_into(self, out: Any, /) -> None: ...

@type_check_only
class Translation(TypedDict):
    model: str
    ops: str
    inputs: tuple[str, ...]
    aliases: list[str]
    tensors: list[StoredTensor]
    ties: dict[str, str]
    layers: dict[str, tuple[tuple[str, ...], tuple[str, ...]]]
    statements: list[tuple[tuple[str, ...], tuple[str, ...]]]

class OnnxOptions:
    def __init__(
        self, opset: int | None, inline: bool, simplify: bool, fp16: bool, allow_lossy_casts: bool, external_data: bool
    ) -> None: ...

def version() -> str: ...
def export(
    source: str | PathLike[str],
    out: str | PathLike[str],
    to: str | None,
    inputs: list[str],
    outputs: list[str],
    custom_ops: list[str],
    onnx: OnnxOptions,
    force: bool,
    /,
) -> None: ...
def inspect(
    source: str | PathLike[str],
    to: str | None,
    inputs: list[str],
    outputs: list[str],
    custom_ops: list[str],
    onnx: OnnxOptions,
    /,
) -> str: ...
def translate(source: str | bytes, custom_ops: list[str], /) -> Translation: ...
def operators() -> list[tuple[str, str, list[int], str, list[int]]]: ...

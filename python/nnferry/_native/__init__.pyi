from os import PathLike
from typing import Any, TypedDict, type_check_only

from nnferry._native import cases as cases
from nnferry._native import mxnet as mxnet
from nnferry._native import paddle as paddle
from nnferry._native import sweep as sweep
from nnferry._native import tflite as tflite
from nnferry._native import to_mxnet as to_mxnet
from nnferry._native import verify as verify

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
    paths: dict[str, str]
    layers: dict[str, tuple[tuple[str, ...], tuple[str, ...]]]
    statements: list[tuple[tuple[str, ...], tuple[str, ...]]]

class OnnxOptions:
    float32_nodes: list[str]
    raise_opset: bool
    def __init__(
        self, opset: int | None, inline: bool, simplify: bool, fp16: bool, allow_lossy_casts: bool, external_data: bool
    ) -> None: ...

class Options:
    weights: str | PathLike[str] | None
    inputs: list[str]
    outputs: list[str]
    custom_ops: list[str]
    renamed_ops: dict[str, str]
    dynamic_batch: bool
    flat: bool
    dequantize: bool
    constants: list[str]
    lengths: bool
    signature: str
    channels_first: bool
    output_names: list[tuple[str, str]]
    lists_nodes: bool
    lists_modules: bool
    onnx: OnnxOptions
    force: bool
    def set_target(self, name: str, /) -> None: ...

def version() -> str: ...
def export(source: str | PathLike[str], out: str | PathLike[str], options: Options, /) -> None: ...
def inspect(source: str | PathLike[str], options: Options, /) -> str: ...
def translate(source: str | bytes, custom_ops: list[str], /) -> Translation: ...
def operators() -> list[tuple[str, str, list[int], str, list[int]]]: ...

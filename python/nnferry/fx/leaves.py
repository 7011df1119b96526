"""Submodules for what a `torch.fx` graph cannot hold."""

from typing import Any, NamedTuple

from torch import nn

from nnferry.custom import Function
from nnferry.fx.sources import Source
from nnferry.fx.tracing import as_one_node


class OnnxMapping(NamedTuple):
    """The names in the ONNX model of what a submodule takes and gives."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Leaf(nn.Module):
    """Stays one node when the module that holds it is traced, as quantization and other tools do."""

    @as_one_node
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.compute(*args, **kwargs)

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class Code(Leaf):
    """Calls the function `name` of `source`: a helper, control flow, or arithmetic on sizes."""

    def __init__(self, source: Source, name: str) -> None:
        super().__init__()
        self.source, self.name = source, name
        self._function = getattr(source.module(), name)

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def extra_repr(self) -> str:
        return self.name

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_function"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._function = getattr(self.source.module(), self.name)


class Custom(Leaf):
    """Calls a user's function. Attributes come in a dict, since `torch.fx` prints keywords as they are."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs["attributes"])

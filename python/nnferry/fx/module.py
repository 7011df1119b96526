"""The class of converted modules."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx, nn

from nnferry.fx.pickling import state_of


@dataclass(frozen=True)
class NodeName:
    name: str


@dataclass(frozen=True)
class FunctionName:
    """Some of PyTorch's functions, like `max_pool2d`, are made inside others, where pickle does not find them."""

    module: str
    name: str


def _store_target(target: Any) -> Any:
    module, name = getattr(target, "__module__", None) or "", getattr(target, "__name__", "")
    return FunctionName(module, name) if getattr(sys.modules.get(module), name, None) is target else target


def _load_target(target: Any) -> Any:
    if not isinstance(target, FunctionName):
        return target
    __import__(target.module)
    return getattr(sys.modules[target.module], target.name)


class ConvertedModule(fx.GraphModule):
    """Pickles its graph node by node.

    Its base class pickles the code and traces that when it is loaded. Tracing fails on sizes that are Python numbers,
    and freezes whatever depends on no input: a buffer's dtype and device, and random numbers.
    """

    @property
    def input_names(self) -> list[str]:
        """As the model has them, whatever the placeholders are called."""
        return list(self.meta["input_names"])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """An input may also be given under its name in the model, as in `module(**{"input.1": x})`."""
        names = self.meta.get("input_names", ())
        if kwargs and kwargs.keys() <= set(names):
            placeholders = [node.target for node in self.graph.find_nodes(op="placeholder")]
            kwargs = {str(placeholders[names.index(name)]): value for name, value in kwargs.items()}
        return super().__call__(*args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Tables and scales keep their types, as in a package. They are the buffers that belong to no layer."""
        holders = [each for each in self.modules() if each is self or type(each) is nn.Module]
        before = [(each, name, buffer) for each in holders for name, buffer in each.named_buffers(recurse=False)]
        super()._apply(fn, recurse)
        for holder, name, old in before:
            new = holder.get_buffer(name)
            if new.dtype != old.dtype and old.numel():
                setattr(holder, name, old.to(new.device))
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        attributes = {key: value for key, value in state_of(self).items() if key != "_graph"}
        nodes = []
        for node in self.graph.nodes:
            arguments = fx.node.map_arg((node.args, node.kwargs), lambda each: NodeName(each.name))  # type: ignore[arg-type, return-value]
            nodes.append((node.op, _store_target(node.target), node.name, arguments))
        return blank_module, (), {"attributes": attributes, "nodes": nodes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state["attributes"])
        graph = fx.Graph()
        made: dict[str, fx.Node] = {}

        def load(value: Any) -> Any:
            return made[value.name] if isinstance(value, NodeName) else value

        for op, target, name, arguments in state["nodes"]:
            args, kwargs = fx.node.map_aggregate(arguments, load)
            made[name] = graph.create_node(op, _load_target(target), args, kwargs, name)
        self.graph = graph


def blank_module() -> ConvertedModule:
    module = ConvertedModule.__new__(ConvertedModule)
    type(module).__name__ = "GraphModule"
    return module

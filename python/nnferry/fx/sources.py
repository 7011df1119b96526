"""Generated Python that lives in no file, and so is pickled as text."""

import hashlib
import linecache
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from torch import nn

from nnferry.fx.pickling import state_of
from nnferry.fx.tracing import as_one_node


@dataclass(frozen=True)
class Source:
    """The text of a module, which may use the helpers of another as `ops`."""

    text: str
    ops: "Source | None" = None

    def module(self) -> ModuleType:
        """Runs the text, once in a process."""
        ops = self.ops.module() if self.ops else None
        name = "nnferry_source_" + hashlib.sha256(f"{ops and ops.__name__}\n{self.text}".encode()).hexdigest()[:32]
        if name not in sys.modules:
            module, file = ModuleType(name), f"<{name}>"
            vars(module)["ops"] = ops
            # For tracebacks.
            linecache.cache[file] = (len(self.text), None, self.text.splitlines(keepends=True), file)
            exec(compile(self.text, file, "exec", dont_inherit=True), vars(module))  # noqa: S102
            for value in vars(module).values():
                if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__ == name:
                    self._make_picklable(value)
                    # They loop over the steps, or ask whether their input needs a gradient.
                    if "forward" in vars(value) and value.__name__.endswith(("RNN", "GRU", "LSTM")) | (
                        "Quantize" in value.__name__
                    ):
                        value.forward = as_one_node(value.forward)
            sys.modules[name] = module
        return sys.modules[name]

    def _make_picklable(self, layer_type: type[nn.Module]) -> None:
        def reduce(layer: nn.Module) -> tuple[Any, ...]:
            return blank_layer, (self, type(layer).__name__), state_of(layer)

        layer_type.__reduce__ = reduce  # type: ignore[method-assign, assignment]


def blank_layer(source: Source, name: str) -> Any:
    return object.__new__(getattr(source.module(), name))

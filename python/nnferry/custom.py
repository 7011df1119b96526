"""Users' own functions for operators."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnferry.errors import Error

Function = Callable[..., Any]


@dataclass(frozen=True)
class CustomOp:
    """A function for an operator, with the types of its outputs, like `["input0[...]", "int64"]`."""

    function: Function | str
    """Or where it is: `module:function` or `file.py:function`."""
    types: Sequence[str] | str = ()

    def spec(self, operator: str, function: str) -> str:
        types = self.types if isinstance(self.types, str) else ",".join(self.types)
        return f"{operator}={function}:{types}" if types else f"{operator}={function}"

    def reference(self) -> str:
        """Where generated code can import the function from."""
        if isinstance(self.function, str):
            return self.function
        module, name = getattr(self.function, "__module__", ""), getattr(self.function, "__name__", "")
        if module == "__main__" or getattr(sys.modules.get(module), name, None) is not self.function:
            raise Error(f"a package cannot import {self.function!r}: give it as module:function or file.py:function")
        return f"{module}:{name}"

    def load(self) -> Function:
        if not isinstance(self.function, str):
            return self.function
        place, _, name = self.function.rpartition(":")
        if not place or not name.isidentifier():
            raise Error(f"{self.function!r} is not of the form module:function or file.py:function")
        return FileFunction(Path(place), name) if place.endswith(".py") else _attribute(place, name)


CustomOps = Mapping[str, CustomOp | Function | str]
"""By `domain::Name`, or by the name alone in the default domain."""


def _attribute(module: str, name: str) -> Function:
    function: Function | None = getattr(importlib.import_module(module), name, None)
    if function is None:
        raise Error(f"{module} does not define {name}")
    return function


class FileFunction:
    """A function from a file that is on no import path. It pickles with the file's text."""

    def __init__(self, path: Path, name: str, text: str | None = None) -> None:
        self._path, self._name = path, name
        self._text = importlib.util.decode_source(path.read_bytes()) if text is None else text
        module_name = f"nnferry_custom_{zlib.crc32(self._text.encode()):08x}"
        module = sys.modules[module_name] = type(sys)(module_name)
        module.__file__ = str(path)
        exec(compile(self._text, path, "exec"), vars(module))  # noqa: S102
        if not hasattr(module, name):
            raise Error(f"{path} does not define {name}")
        self._function = getattr(module, name)

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        return self._function(*inputs, **attributes)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileFunction, (self._path, self._name, self._text)


def _described(value: CustomOp | Function | str) -> CustomOp:
    if isinstance(value, CustomOp):
        return value
    if not isinstance(value, str):
        return CustomOp(value)
    # As on the command line, types may follow the function.
    place, mark, rest = value.rpartition(".py:") if ".py:" in value else value.partition(":")
    name, _, types = rest.partition(":")
    return CustomOp(place + mark + name, types)


def describe(custom_ops: CustomOps | None) -> dict[str, CustomOp]:
    return {operator: _described(value) for operator, value in (custom_ops or {}).items()}

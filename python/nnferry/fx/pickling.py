"""The state of a module in a form that `pickle` can load."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class _Bits:
    """Loads as the tensor. Outside `torch.load`, PyTorch cannot load float8 or wide unsigned ones itself."""

    tensor: Tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return view_as_dtype, (self.tensor.view(getattr(torch, f"int{8 * self.tensor.itemsize}")), self.tensor.dtype)


def view_as_dtype(bits: Tensor, dtype: torch.dtype) -> Tensor:
    return bits.view(dtype)


def _storable(tensor: Tensor | None) -> Tensor | _Bits | None:
    if tensor is None or tensor.dtype == torch.uint8:
        return tensor
    return _Bits(tensor) if str(tensor.dtype).startswith(("torch.float8", "torch.uint")) else tensor


@dataclass(frozen=True)
class _Holder:
    """Loads as the module, which only holds others' layers and tensors."""

    module: nn.Module

    def __reduce__(self) -> tuple[Any, ...]:
        return nn.Module, (), state_of(self.module)


def state_of(module: nn.Module) -> dict[str, Any]:
    state: dict[str, Any] = module.__getstate__()
    buffers = {name: _storable(tensor) for name, tensor in state["_buffers"].items()}
    modules = {name: _Holder(each) if type(each) is nn.Module else each for name, each in state["_modules"].items()}
    return {**state, "_buffers": buffers, "_modules": modules}

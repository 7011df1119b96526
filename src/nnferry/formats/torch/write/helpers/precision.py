"""Keeps in float32 what `half()`, `bfloat16()` and autocast would ruin."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class FixedBuffers(nn.Module):
    """A module whose own buffers follow it to a device, but keep their types."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before = dict(self._buffers)
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self._buffers[name]
            # An empty one is there to tell the module's type.
            if old is not None and new is not None and old.numel():
                is_cast = new.dtype != old.dtype
                self._buffers[name] = old.to(new.device) if is_cast else new
        return self


def full_precision(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def saturate(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts it, and keeps finite numbers finite."""
    limit = torch.finfo(dtype).max
    if limit >= torch.finfo(x.dtype).max:
        return x.to(dtype)
    return torch.where(x.isinf(), x, x.clamp(-limit, limit)).to(dtype)


def without_autocast(
    function: Callable[..., Tensor], *arguments: Any, **options: Any
) -> Tensor:
    """Calls it in the widest type among its operands."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    dtype = max((each.dtype for each in tensors), key=lambda each: each.itemsize)
    arguments, device = cast_floats(arguments, dtype), tensors[0].device.type
    options = {name: cast_floats(each, dtype) for name, each in options.items()}
    if device == "meta" or not torch.is_autocast_enabled(device):
        return function(*arguments, **options)
    with torch.autocast(device, enabled=False):
        return function(*arguments, **options)


def cast_floats(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple):
        return tuple(cast_floats(item, dtype) for item in value)
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    return value.to(dtype) if is_float else value


def typed(layer: nn.Module, dtype: torch.dtype) -> Callable[..., Any]:
    """For a layer of another type than the rest. It takes and gives that type, whatever its weights have become."""
    own = next(layer.parameters()).dtype
    return lambda *inputs: cast_floats(layer(*cast_floats(inputs, own)), dtype)


def to_float64(x: Tensor) -> Tensor:
    """For fractions of integers, which float32 cannot hold. Apple's GPUs have no float64, so there it is on the CPU."""
    return (x.cpu() if x.is_mps else x).double()


def from_float64(x: Tensor, like: Tensor) -> Tensor:
    return x.to(like.dtype).to(like.device)

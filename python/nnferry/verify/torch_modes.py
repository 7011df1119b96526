"""Ways to step into torch's calls, whatever code makes them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from nnferry.judge import draws
from nnferry.judge.noise import NEAR_ZERO
from nnferry.text import words

Listener = Callable[[str, list[torch.Tensor], torch.Tensor], None]

_SUMS = words(
    "__matmul__ addmm avg_pool1d avg_pool2d avg_pool3d batch_norm bmm conv1d conv2d conv3d conv_transpose1d "
    "conv_transpose2d conv_transpose3d convolution cumsum einsum grid_sample group_norm gru instance_norm interpolate "
    "layer_norm linear log_softmax lstm matmul mean rms_norm scaled_dot_product_attention softmax sum"
)
_LIKE_SIGMOID = words("elu gelu gru hardsigmoid hardswish log_softmax lstm mish selu sigmoid silu softplus")
_FUNCTIONS = words("__pow__ atan cos erf exp log pow sin tan tanh")


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Watcher(TorchFunctionMode):
    """Tells its listener of each tensor that a call of torch makes or changes."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "call")
        for tensor in tensors_in(args[0] if name == "__setitem__" else result):
            self._listener(name, list(tensors_in([*args, *(kwargs or {}).values()])), tensor)
        return result


class Disturber(TorchFunctionMode):
    """Does to a module what `nnferry.judge.disturbing` does to a graph."""

    def __init__(self, step: float, generator: torch.Generator) -> None:
        super().__init__()
        self._step, self._generator = step, generator

    def _disturbed(self, value: Any, near_zero: bool = False) -> Any:
        if isinstance(value, tuple):
            return tuple(self._disturbed(item, near_zero) for item in value)
        if not isinstance(value, torch.Tensor) or not value.is_floating_point():
            return value
        first, second = torch.rand(2, *value.shape, generator=self._generator)
        other = value * (1 + self._step * (2 * first - 1)) + second * (NEAR_ZERO * near_zero)
        # A whole number may be a size or a count.
        is_whole = (value == value.round()) & (not near_zero)
        return torch.where(is_whole, value, other.to(value.dtype))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _SUMS and args:
            args = (self._disturbed(args[0]), *args[1:])
        result = func(*args, **(kwargs or {}))
        is_rounded = name in _SUMS or name in _LIKE_SIGMOID or name in _FUNCTIONS
        return self._disturbed(result, name in _LIKE_SIGMOID) if is_rounded else result


class Dealer(TorchFunctionMode):
    """Does to a module what `nnferry.judge.dealing` does to a graph."""

    def __init__(self, counts_turns: bool) -> None:
        super().__init__()
        self._turns = itertools.count(0, int(counts_turns))

    def _numbers(self, kind: draws.Kind, shape: tuple[int, ...], turn: int | None = None) -> torch.Tensor:
        numbers = draws.numbers(kind, next(self._turns) if turn is None else turn)
        return torch.from_numpy(np.resize(numbers, shape))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        if name in ("randn", "randn_like", "rand", "rand_like"):
            turn = 0 if name == "rand_like" else None  # As a dropout draws.
            return self._numbers("normal" if "randn" in name else "uniform", result.shape, turn).to(result.dtype)
        if name == "bernoulli":
            return (self._numbers("uniform", result.shape) < args[0].float()).to(result.dtype)
        if name == "multinomial":
            noise = self._numbers("gumbel", (*result.shape, args[0].shape[-1]))
            return (args[0].log().unsqueeze(-2) + noise).argmax(-1)
        return result

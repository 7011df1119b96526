"""Keeps `torch.fx` from tracing into a module."""

import functools
from collections.abc import Callable
from typing import Any

from torch import fx, nn


def _first_proxy(values: Any) -> fx.Proxy | None:
    for value in values:
        found = _first_proxy(value) if isinstance(value, list | tuple) else value
        if isinstance(found, fx.Proxy):
            return found
    return None


def as_one_node(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def call(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        proxy = _first_proxy((*args, *kwargs.values()))
        if proxy is not None and isinstance(proxy.tracer, fx.Tracer):
            return proxy.tracer.create_proxy("call_module", proxy.tracer.path_of_module(module), args, kwargs)
        return forward(module, *args, **kwargs)

    return call

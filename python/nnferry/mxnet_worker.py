"""Runs checkpoints for `nnferry.mxnet_backend`, in an interpreter that needs only MXNet.

Requests come pickled on standard input, and each gets one pickled answer. Arrays travel as their type, shape and
bytes, since the two sides may have different versions of numpy.
"""

import functools
import importlib
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

Packed = tuple[str, tuple[int, ...], bytes]
Shapes = tuple[tuple[str, tuple[int, ...]], ...]
Runner = Callable[[dict[str, Any]], Any]


def pack(array: Any) -> Packed:
    return array.dtype.name, array.shape, array.tobytes()


def unpack(packed: Packed) -> Any:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()


def bind_checkpoint(mx: Any, prefix: str, shapes: Shapes) -> Runner:
    symbol, weights, statistics = mx.model.load_checkpoint(prefix, 0)
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **dict(shapes))
    executor.copy_params_from(weights, statistics)

    def run(inputs: dict[str, Any]) -> Any:
        executor.copy_params_from(inputs)
        return executor.forward(is_train=False)

    return run


def import_block(mx: Any, prefix: str, shapes: Shapes) -> Runner:
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", list(dict(shapes)), f"{prefix}-0000.params")

    def run(inputs: dict[str, Any]) -> Any:
        results = block(*inputs.values())
        return results if isinstance(results, list | tuple) else [results]

    return run


@functools.lru_cache(maxsize=1)
def load(mx: Any, prefix: str, stamp: int, shapes: Shapes, loader: str, fusion: bool) -> Runner:
    """`stamp` tells a checkpoint from an earlier one at the same place."""
    os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
    if not fusion:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    # Gluon cannot call a block that has no inputs.
    return (import_block if loader == "gluon" and shapes else bind_checkpoint)(mx, prefix, shapes)


def answer(mx: Any, prefix: str, inputs: dict[str, Packed], loader: str, fusion: bool) -> list[Packed]:
    shapes = tuple((name, packed[1]) for name, packed in inputs.items())
    run = load(mx, prefix, os.stat(f"{prefix}-symbol.json").st_ctime_ns, shapes, loader, fusion)
    arrays = {name: mx.nd.array(unpack(packed), dtype=packed[0]) for name, packed in inputs.items()}
    return [pack(result.asnumpy()) for result in run(arrays)]


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever MXNet prints must stay out of the answers.
    warnings.simplefilter("ignore")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        request = pickle.load(sys.stdin.buffer)
        result: list[Packed] | str
        try:
            result = answer(importlib.import_module("mxnet"), *request)
        except Exception as error:  # noqa: BLE001
            result = f"{type(error).__name__}: {error}"
        pickle.dump(result, answers)
        answers.flush()


if __name__ == "__main__":
    serve()

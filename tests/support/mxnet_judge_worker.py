"""Runs in MXNet's environment: builds each row's checkpoint, and records what MXNet makes of it. See mxnet_judge.py."""

import json
import sys
import traceback
import warnings
from pathlib import Path

import mxnet as mx
import numpy as np


def array(value):
    return mx.nd.array(value, dtype=value.dtype)


def seeded(name, shape, dtype, rng):
    """Weights that keep a deep network's signal alive. No gamma is 1, and no mean 0."""
    if name.endswith(("gamma", "_var")):
        return rng.uniform(0.6, 1.4, shape).astype(dtype)
    fan_in = np.prod(shape[1:]) if len(shape) > 1 else 30
    return (rng.standard_normal(shape, np.float32) * np.float32(np.sqrt(1.6 / fan_in))).astype(dtype, copy=False)


def build(code, feed):
    """Evaluates a row's code. Returns the symbol, and the weights that the code gave with `w`."""
    given = {}

    def weight(value, name=None):
        name = name or f"w{len(given)}"
        given[name] = np.asarray(value, getattr(value, "dtype", np.float32))
        return mx.sym.var(name, shape=given[name].shape, dtype=given[name].dtype)

    scope = {"mx": mx, "S": mx.sym, "C": mx.sym.contrib, "I": mx.sym._internal, "G": mx.gluon, "np": np, "w": weight}
    scope |= {name: mx.sym.var(name) for name in feed}
    *statements, last = code.split("; ")
    with mx.name.NameManager():
        exec("\n".join(statements), scope)  # noqa: S102
        result = eval(last, scope)
    return mx.sym.Group(list(result)) if isinstance(result, list | tuple) else result, given


def make_checkpoint(code, feed, folder):
    symbol, weights = build(code, feed)
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    known = {name: value for name, value in (feed | weights).items() if name in names}
    if set(names) - set(known):
        arg_shapes, _, aux_shapes = symbol.infer_shape(**{name: value.shape for name, value in known.items()})
        arg_types, _, aux_types = symbol.infer_type(**{name: value.dtype.type for name, value in known.items()})
        rng = np.random.default_rng(0)
        for name, shape, dtype in zip(names, arg_shapes + aux_shapes, arg_types + aux_types, strict=True):
            if name not in known and not name.endswith("label"):
                weights[name] = seeded(name, shape, dtype, rng)
    symbol.save(str(folder / "model-symbol.json"), remove_amp_cast=False)
    states = symbol.list_auxiliary_states()
    stored = {("aux:" if name in states else "arg:") + name: array(value) for name, value in weights.items()}
    if stored:
        mx.nd.save(str(folder / "model-0000.params"), stored)
    return symbol, {name.split(":", 1)[1]: value for name, value in stored.items()}


def run(symbol, weights, feed):
    values = weights | {name: array(value) for name, value in feed.items()}
    arguments = symbol.list_arguments()
    if labels := [name for name in arguments if name not in values]:
        shapes = symbol.infer_shape(**{name: values[name].shape for name in arguments if name in values})[0]
        values |= {name: mx.nd.zeros(shapes[arguments.index(name)]) for name in labels}
    states = {name: values[name] for name in symbol.list_auxiliary_states()}
    executor = symbol.bind(mx.cpu(), {name: values[name] for name in arguments}, grad_req="null", aux_states=states)
    return [output.asnumpy() for output in executor.forward(is_train=False)]


def answer(folder):
    job = json.loads((folder / "job.json").read_text())
    feeds = [dict(np.load(folder / f"feed{i}.npz")) for i in range(job["feeds"])]
    if job["files"]:
        symbol = mx.sym.load(job["files"][0])
        weights = {name.split(":")[-1]: value for name, value in mx.nd.load(job["files"][1]).items()}
    else:
        symbol, weights = make_checkpoint(job["code"], feeds[0], folder)
    if job["twin"]:
        twin, given = build(job["twin"], feeds[0])
        weights |= {name: array(value) for name, value in given.items()}
    for i, feed in enumerate(feeds):
        np.savez(folder / f"answer{i}.npz", *run(twin if job["twin"] else symbol, weights, feed))
    inputs = [name for name in symbol.list_arguments() if name in feeds[0]]
    (folder / "done.json").write_text(json.dumps({"inputs": inputs, "outputs": symbol.list_outputs()}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        try:
            answer(Path(line.strip()))
        except Exception:  # noqa: BLE001
            Path(line.strip(), "error.txt").write_text(traceback.format_exc()[-1500:])

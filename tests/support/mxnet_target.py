"""Converts models to MXNet, and holds the results against ONNX Runtime's in every way that MXNet can run them.

As a script, it does that for ONNX's node cases: mxnet_target.py [REGEX on their names].
"""

import collections
import json
import os
import re
import sys
from pathlib import Path

import frameworks
import node_cases
import numpy as np
from support import assert_same, run_onnxruntime

import nnferry
from nnferry import mxnet_backend

os.environ.setdefault("NNFERRY_MXNET_PYTHON", str(frameworks.python_of("mxnet")))

WAYS = ({"loader": "checkpoint"}, {"loader": "checkpoint", "fusion": False}, {"loader": "gluon"})


def input_names(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [each.name for each in model.graph.input if each.name not in constants]


def assert_runs(prefix, inputs, expected, tolerance=None):
    """Each way runs on other numbers first, since some of MXNet's kernels keep what they saw in the first run."""
    others = {name: x * x.dtype.type(0.5) if x.dtype.kind == "f" else x for name, x in inputs.items()}
    for way in WAYS:
        mxnet_backend.run_checkpoint(prefix, others, **way)
        assert_same(mxnet_backend.run_checkpoint(prefix, inputs, **way), expected, tolerance)


def check(model, *input_lists, tolerance=None, expected=None):
    """Converts the model, and compares it with ONNX Runtime on each list of inputs. Returns the prepared model."""
    prepared = mxnet_backend.prepare(model)
    for inputs in input_lists:
        wanted = run_onnxruntime(model, inputs) if expected is None else expected
        assert_runs(prepared.prefix, dict(zip(input_names(model), inputs, strict=True)), wanted, tolerance)
    return prepared


def check_case(case, may_need_sizes=False, tolerance=None, expected=None):
    """Checks a row of an operator table in each form. Only a shape, or a size if that is allowed, may be missing."""
    for form in ("constants", "inputs", "free"):
        model, inputs = case.model(form)
        try:
            check(model, inputs, tolerance=tolerance, expected=expected)
        except nnferry.Refusal as refusal:
            lacks_operand = form == "inputs" and re.search("before the model runs|only at run time", str(refusal))
            if not (lacks_operand or (form == "free" and may_need_sizes and "--input in0:" in str(refusal))):
                raise


def nodes_of(prepared):
    return json.loads(Path(f"{prepared.prefix}-symbol.json").read_bytes())["nodes"]


def operators_of(prepared):
    return [node["op"] for node in nodes_of(prepared) if node["op"] != "null"]


def run_node_case(case, form, ways=WAYS):
    """`passed`, `refused`, `crashed` or `wrong`, and the message."""
    try:
        for inputs, outputs in case.data_sets:
            model, inputs = case.model, [node_cases.as_array(value) for value in inputs]
            if form == "constants":
                model, inputs = node_cases.with_constants(model, inputs)
            prepared = mxnet_backend.prepare(model)
            for way in ways:
                node_cases.assert_matches(list(prepared.run(inputs, **way)), list(outputs), case.rtol, case.atol)
    except nnferry.Refusal as error:
        return "refused", str(error).partition("\n")[2]
    except AssertionError as error:
        return "wrong", f"{way} {error}"
    except (nnferry.Error, mxnet_backend.MxnetError) as error:
        return "crashed", re.sub(r"Traceback.*?\n(?=\w*Error)", "", str(error), flags=re.DOTALL)
    return "passed", ""


def is_random(name):
    return bool(re.search("bernoulli|training_dropout(?!_zero)", name))


def main(pattern=""):
    counts = collections.Counter()
    for name, case in node_cases.load_cases().items():
        for form in node_cases.FORMS if re.search(pattern, name) and not is_random(name) else ():
            status, message = run_node_case(case, form)
            counts[form, status] += 1
            if status != "passed":
                print(name, form, status, " ".join(message.split())[:500], flush=True)
    print(*(f"{form}: {count} {status}" for (form, status), count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    np.seterr(all="ignore")
    main(*sys.argv[1:])

"""ONNX's own node cases, run through `nnferry.backend`. As a script: node_cases.py [REGEX on their names]."""

import collections
import os
import pickle
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import nnferry

FORMS = ("inputs", "constants")


def load_cases():
    """The cases by name. Making them takes a while, so they are cached."""
    cache = Path(
        os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "nnferry", f"cases-{onnx.__version__}.pickle"
    )
    if not cache.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = {case.name: case for case in collect_testcases(None)}
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cache.parent, delete=False) as file:
            pickle.dump(cases, file)
        os.replace(file.name, cache)
    return pickle.loads(cache.read_bytes())


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value if value is None or isinstance(value, list | dict) else np.asarray(value)


def with_constants(model, inputs):
    """The model with every tensor input but the first made an initializer, and the inputs that are left."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    del changed.graph.input[1:]
    left = list(inputs[:1])
    for declared, value in zip(model.graph.input[1:], inputs[1:], strict=True):
        if declared.type.HasField("tensor_type"):
            changed.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        else:
            changed.graph.input.append(declared)
            left.append(value)
    return changed, left


def float32_samples():
    """Of the cases whose only floats are float32, one for each operator, set of attributes and set of input types.

    Each comes with its name and its inputs, once as it is and once with constants.
    """
    seen = set()
    for name, case in load_cases().items():
        inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
        types = tuple(str(getattr(value, "dtype", "")) for value in (*inputs, *outputs))
        node = case.model.graph.node[0]
        words = tuple((each.name, each.s) for each in node.attribute)
        kind = node.op_type, words, types, np.ndim(inputs[0]) if types[0] and inputs else 0
        is_other = any(re.search("float(?!32)|complex", each) for each in types)
        if is_other or "_expanded" in name or node.op_type in ("Gradient", "ImageDecoder") or kind in seen:
            continue
        seen.add(kind)
        yield name, case.model, inputs
        if len(inputs) > 1:
            yield f"{name} with constants", *with_constants(case.model, inputs)


def assert_matches(actual, expected, rtol, atol):
    expected = as_array(expected)
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, rtol, atol)
    elif expected is None or isinstance(expected, dict):
        assert actual == expected
    elif expected.dtype.kind in "OSU":
        np.testing.assert_array_equal(actual, expected.astype(str).astype(object), strict=True)
    else:
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if "float" not in expected.dtype.name and expected.dtype.kind != "c":
            np.testing.assert_array_equal(actual, expected)
            return
        # As ONNX's own runner does, allow bfloat16 two steps.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol=rtol, atol=atol)


def run_case(case, form):
    """`passed`, `refused`, `crashed` or `wrong`, and the message."""
    from nnferry import backend  # It imports torch, which those who only want the cases can do without.

    try:
        for inputs, outputs in case.data_sets:
            model, inputs = case.model, [as_array(value) for value in inputs]
            if form == "constants":
                model, inputs = with_constants(model, inputs)
            assert_matches(list(backend.run_model(model, inputs)), list(outputs), case.rtol, case.atol)
    except nnferry.Error as error:
        return "refused", str(error).partition("\n")[2] or str(error)
    except AssertionError as error:
        return "wrong", str(error)
    except Exception as error:  # noqa: BLE001
        return "crashed", repr(error)
    return "passed", ""


def main(pattern=""):
    counts = collections.Counter()
    for name, case in load_cases().items():
        for form in FORMS if re.search(pattern, name) else ():
            status, message = run_case(case, form)
            counts[form, status] += 1
            if status != "passed":
                print(name, form, status, " ".join(message.split())[:300])
    print(*(f"{form}: {count} {status}" for (form, status), count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

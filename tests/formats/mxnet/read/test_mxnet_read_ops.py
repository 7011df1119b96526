"""Each MXNet operator, as ONNX and as PyTorch, against MXNet."""

import json
import os
import random

import numpy as np
from mxnet_judge import Row, judge, table_test
from mxnet_read_rows import ROWS
from support import convert, run_module, run_onnxruntime

import nnferry
from nnferry import _native

test_operator = table_test(ROWS)

# Only their distribution can be MXNet's.
RANDOM = Row(
    "[S.random.uniform(2, 5, (90, 90)), S.random.normal(1, 3, (90, 90)), S.random.uniform_like(x, -1, 1),"
    " S.random.normal_like(x, 4, 0.5), S.sample_multinomial(y, shape=4000)]",
    [(90, 90), np.float32([[0.1, 0, 0.9], [0.3, 0.3, 0.4]])],
)


def test_random_operators(tmp_path):
    judge([RANDOM])
    ((inputs, expected),) = RANDOM.answers()[2]
    specs = ["x:90,90", "y:2,3"]
    nnferry.export(RANDOM.symbol_file, tmp_path / "random.onnx", inputs=specs)
    module = convert(RANDOM.symbol_file, tmp_path, inputs=specs).load()
    for results in (run_onnxruntime(tmp_path / "random.onnx", inputs), run_module(module, inputs)):
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(
                [ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.15 * theirs.std()
            )


def test_every_operator_has_a_row():
    rows = [*ROWS, RANDOM]
    judge(rows)
    tested = {node["op"] for row in rows for node in json.loads(row.symbol_file.read_text())["nodes"]}
    assert [names[0] for names in _native.mxnet.readable_operators() if tested.isdisjoint(names)] == []


ODD_SETTINGS = ["0", "1", "-1", "-7", "2147483647", "None", "()", "(0, 0)", "(3, -1)", "(-4, 1)", "(9, 9, 9)", "nan"]


def damage(graph, rng):
    """Changes one setting or one input of one operator."""
    place, node = rng.choice([(i, node) for i, node in enumerate(graph["nodes"]) if node["op"] != "null"])
    if node.get("attrs") and rng.random() < 0.7:
        node["attrs"][rng.choice(list(node["attrs"]))] = rng.choice(ODD_SETTINGS)
    elif node["inputs"]:
        rng.choice(node["inputs"])[0] = rng.randrange(place)


def test_damaged_symbols_convert_or_get_an_error(tmp_path):
    judge(ROWS)
    rng, refused = random.Random(0), []
    for row in ROWS * (20 if os.environ.get("NNFERRY_FULL_SIZE") == "1" else 2):
        graph = json.loads(row.symbol_file.read_text())
        damage(graph, rng)
        (tmp_path / "damaged.json").write_text(json.dumps(graph))
        specs = []
        for name in row.answers()[0]:
            sizes = row.feeds[0][name].shape if rng.random() < 0.7 else rng.choices("0123n", k=rng.randrange(6))
            specs.append(f"{name}:{','.join(map(str, sizes))}")
        weights = next(row.folder.glob("*.params"), None)
        try:
            refused.append(bool(nnferry.inspect(tmp_path / "damaged.json", weights=weights, inputs=specs)["problems"]))
        except nnferry.Error:
            refused.append(True)
    assert 0.2 < np.mean(refused) < 0.8

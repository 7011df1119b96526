"""`nnferry cases sweep --graphs`, and every writer on a few hundred of its graphs."""

import collections
import hashlib

import numpy as np
import onnx
import pytest
from frameworks import python_of
from support import run_command, snapshot

from nnferry import _native
from nnferry.cases import layout, running, sweeping
from nnferry.judge.editing import all_nodes

COUNT = 300


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    sweeping.sweep(folder, count=COUNT, seed=1, graphs=True)
    return folder


def test_what_is_drawn(swept):
    cases = [layout.read_case(each) for each in layout.find_cases(swept)]
    assert len(cases) == COUNT
    sizes, operators = set(), collections.Counter()
    for case in cases:
        onnx.checker.check_model(case.model)
        nodes = list(all_nodes(case.model))
        assert 5 <= len(case.model.graph.node) <= len(nodes) <= 60
        operators.update({node.op_type for node in nodes})
        sizes.update(size for inputs, _ in case.data_sets for each in inputs for size in each.shape)
    assert {0, 1, 2, 7} <= sizes
    assert all(operators[name] >= 5 for name in ("If", "Loop", "Softmax", "Conv", "BatchNormalization", "Shape", "Mod"))


@pytest.mark.parametrize(
    ("backend", "share"), [("torch", 0.97), ("flat", 1), ("opset", 0.9), ("simplify", 1), ("mxnet", 0.6)]
)
def test_no_writer_gets_a_graph_wrong(swept, backend, share, monkeypatch):
    monkeypatch.setenv("NNFERRY_MXNET_PYTHON", str(python_of("mxnet")))
    outcomes = running.run(swept, backend)
    assert [each for each in outcomes if each.status not in ("pass", "refused")] == []
    assert sum(each.status == "pass" for each in outcomes) >= share * COUNT


def test_a_seed_gives_the_same_graphs(tmp_path):
    for name in ("first", "second"):
        assert run_command("cases", "sweep", "-o", tmp_path / name, "--graphs", "--count", 3).returncode == 0
    assert snapshot(tmp_path / "first") == snapshot(tmp_path / "second") != {}
    models = {hashlib.sha256(_native.sweep.draw_graph(seed, index)[0]).digest() for seed in (0, 1) for index in (0, 1)}
    assert len(models) == 4
    assert run_command("cases", "sweep", "-o", tmp_path, "--graphs", "--op", "Add").returncode == 2


FAULTY = """
from nnferry.cases import runtime_backend

def prepare(model, device="CPU"):
    model = type(model).FromString(model.SerializeToString())
    for node in model.graph.node:
        node.op_type = {"Sigmoid": "Tanh"}.get(node.op_type, node.op_type)
    return runtime_backend.prepare(model)
"""


def test_a_failure_is_shrunk_to_its_cause(swept, tmp_path):
    (backend := tmp_path / "faulty.py").write_text(FAULTY)
    models = {each: onnx.load(each / "model.onnx").graph.node for each in layout.find_cases(swept)}
    chosen = [each for each, nodes in models.items() if len(nodes) > 20 and "Sigmoid" in [n.op_type for n in nodes[5:]]]
    for case in chosen[:3]:
        assert run_command("cases", "run", case, "--backend", backend, "--shrink", tmp_path / "small").returncode == 1
        small = layout.read_case(tmp_path / "small" / case.name)
        assert [node.op_type for node in small.model.graph.node] == ["Sigmoid"]
        ((inputs, outputs),) = small.data_sets
        np.testing.assert_allclose(outputs[0], 1 / (1 + np.exp(-inputs[0])), atol=1e-6)
    assert [each.status for each in running.run(tmp_path / "small", str(backend))] == ["wrong"] * 3

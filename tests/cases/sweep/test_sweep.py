"""`nnferry cases sweep`: what it draws, what it writes, and a seeded sample through each writer."""

import collections
import hashlib
import json

import numpy as np
import onnx
import pytest
from frameworks import python_of
from onnx.backend.test.loader import load_model_tests
from support import run_command, run_onnxruntime

import nnferry
from nnferry import _native
from nnferry.cases import layout, running, sweeping
from nnferry.cases.comparing import difference

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# A hint of opset 1 without a meaning, a sparse form, and the statistics that old training forms leave undefined.
NEVER_DRAWN = {"consumed_inputs", "sparse_value"}
OLD_TRAINING_OUTPUTS = {"output 1", "output 2", "output 3", "output 4"}


def schemas():
    by_name = collections.defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "" and not schema.deprecated and schema.name not in RANDOM:
            by_name[schema.name].append(schema)
    return by_name


def model_of(op, index, seed=0):
    return onnx.ModelProto.FromString(_native.sweep.draw_case(op, seed, index)[0])


def parts_of(schema):
    parts = {"version", *schema.attributes} - NEVER_DRAWN
    parts |= {f"input {i}" for i in range(len(schema.inputs))} | {f"output {i}" for i in range(len(schema.outputs))}
    return parts - OLD_TRAINING_OUTPUTS if schema.name == "BatchNormalization" and schema.since_version < 14 else parts


def test_every_deterministic_operator_is_covered():
    assert sweeping.operators() == sorted(schemas())


def test_every_version_attribute_input_and_output_is_drawn():
    missing = {}
    for op, versions in schemas().items():
        left = {(schema.since_version, part) for schema in versions for part in parts_of(schema)}
        for index in range(3000):
            model = model_of(op, index)
            (node,) = model.graph.node
            version = max(
                each.since_version for each in versions if each.since_version <= model.opset_import[0].version
            )
            parts = ["version", *(each.name for each in node.attribute)]
            parts += [f"input {i}" for i, name in enumerate(node.input) if name]
            parts += [f"output {i}" for i, name in enumerate(node.output) if name]
            if not (left := left - {(version, part) for part in parts}):
                break
        else:
            missing[op] = sorted(left)
    assert missing == {}


def test_types_ranks_sizes_and_forms_vary():
    seen = collections.defaultdict(set)
    for index in range(600):
        model, data_sets = sweeping.draw("Add", 0, index)
        seen["constants"].add(len(model.graph.initializer))
        for value in data_sets[0]:
            seen["types"].add(value.dtype.name)
            seen["ranks"].add(value.ndim)
            seen["empty"].add(value.size == 0)
        shapes = [[value.shape for value in inputs] for inputs in data_sets]
        seen["resized"].add(shapes[0] != shapes[-1])
        for inputs in data_sets:
            for declared, value in zip(model.graph.input, inputs, strict=True):
                for dim, size in zip(declared.type.tensor_type.shape.dim, value.shape, strict=True):
                    assert not dim.HasField("dim_value") or dim.dim_value == size
    assert len(seen.pop("types")) == len(onnx.defs.get_schema("Add").type_constraints[0].allowed_type_strs)
    assert seen == {"constants": {0, 1, 2}, "ranks": set(range(6)), "empty": {False, True}, "resized": {False, True}}


def test_a_seed_gives_the_same_bytes_everywhere():
    """The digest changes only with the recipes of these operators."""
    digest = hashlib.sha256()
    for op in ("Add", "Cast", "Conv", "Loop", "Resize", "Slice"):
        for index in range(50):
            model, data_sets = _native.sweep.draw_case(op, 7, index)
            digest.update(b"".join([model, *map(b"".join, data_sets)]))
    assert digest.hexdigest()[:16] == "308902dd13048055"
    assert model_of("Conv", 0, seed=1) != model_of("Conv", 0, seed=2)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    outcomes = sweeping.sweep(folder, count=3, seed=1, apart=folder / "apart")
    assert sum(each.status == "agreed" for each in outcomes) == len(layout.find_cases(folder)) > 500
    assert sorted({each.operator for each in outcomes if each.status != "unjudged"}) == sweeping.operators()
    return folder


def test_the_cases_are_valid(sample):
    for path in sample.rglob("model.onnx"):
        onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize(("backend", "share"), [("torch", 0.99), ("opset", 0.8), ("mxnet", 0.6)])
def test_no_writer_gets_the_sample_wrong(sample, backend, share, monkeypatch):
    monkeypatch.setenv("NNFERRY_MXNET_PYTHON", str(python_of("mxnet")))
    outcomes = running.run(sample, backend)
    assert [each for each in outcomes if each.status not in ("pass", "refused")] == []
    assert sum(each.status == "pass" for each in outcomes) >= share * len(outcomes)


def test_operators_that_only_one_judge_has(sample):
    judged_by_both = set(map(running.operator_of, layout.find_cases(sample)))
    backend = running.load_backend("torch")
    results = {
        folder.name: running.try_case(backend, layout.read_case(folder))
        for kind in ("onnxruntime", "reference")
        for folder in layout.find_cases(sample / "apart" / kind)
        if running.operator_of(folder) not in judged_by_both
    }
    assert len(results) > 30
    assert {name: result for name, result in results.items() if result[0] != "pass"} == {}


def test_resize_in_depth(tmp_path):
    sweeping.sweep(tmp_path, ["Resize"], count=100)
    assert [each.status for each in running.run(tmp_path, "torch")] == ["pass"] * 100


def test_the_command_writes_onnx_layout(tmp_path):
    out, apart = tmp_path / "swept", tmp_path / "kept apart"
    ops = ["--op", "Softmax", "--op", "Pack"]
    result = run_command("cases", "sweep", "-o", out, *ops, "--count", 12, "--apart", apart, "--json")
    assert result.returncode == 0, result.stderr
    pack, softmax = json.loads(result.stdout)["operators"].values()
    assert softmax["agreed"] == len(layout.find_cases(out)) == 12
    # The reference evaluator does not flatten the input of an old Softmax, and ONNX Runtime lacks Pack.
    assert softmax["differ"] > 0 == pack["agreed"]
    for kind, op in ("differ", "Softmax"), ("reference", "Pack"):
        notes = [layout.read_notes(each) for each in layout.find_cases(apart / kind)]
        assert any(each["operator"] == op and each["sweep"]["reason"] for each in notes)

    for test in load_model_tests(str(tmp_path), "swept"):
        case = layout.read_case(out / test.name)
        for inputs, expected in case.data_sets:
            assert difference(run_onnxruntime(case.model, inputs), expected, 0, 0) == ""


def test_a_sweep_replaces_only_its_own_cases(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    (tmp_path / "notes.txt").write_text("mine")
    sweeping.sweep(tmp_path, ["Optional", "SequenceInsert"], count=5)
    before = contents()
    result = run_command("cases", "sweep", "-o", tmp_path, "--op", "Optional", "--count", 5)
    assert result.stdout.split()[:8] == ["operator", *sweeping.KINDS, "Optional", "5"]
    assert contents() == before

    (layout.find_cases(tmp_path)[0] / "data.json").unlink()
    with pytest.raises(nnferry.Error, match="is not a case that a sweep wrote"):
        sweeping.sweep(tmp_path, ["Optional"], count=5)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--op", "RandomNormal"], 1, "RandomNormal is not an operator"),
        (["--op", "resize"], 1, "resize is not an operator"),
        (["--count", "0"], 2, "--count"),
        (["--seed", "-1"], 2, "--seed"),
    ],
)
def test_bad_arguments(arguments, status, message, tmp_path):
    result = run_command("cases", "sweep", "-o", tmp_path / "out", *arguments)
    assert (result.returncode, message in result.stderr) == (status, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (np.int64([100001]), np.int64([100000]), "[0] is 100001, not 100000"),
        (np.float32([1, np.nan]), np.float32([1, 2]), "1 of 2 elements"),
        (np.float64([1]), np.float32([1]), "is float64[1], not float32[1]"),
        (np.float32([1]), np.float32(1), "is float32[1], not float32[]"),
        ([np.float32(1)], [], "has 1 items, not 0"),
        (None, np.float32(1), "is a NoneType"),
    ],
)
def test_differences(actual, expected, message):
    assert message in difference([actual], [expected], 1e-3, 1e-7)
    assert difference([expected], [expected], 0, 0) == ""

"""`expect`, the case files, and `nnferry cases generate`."""

import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from node_cases import as_array, assert_matches, load_cases
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import ROOT, floats, run_command, run_onnxruntime

import nnferry
from nnferry.cases import collect_testcases, expect, forget_testcases

RELU = "test_{name} (float[2] x) => (float[2] y) <float[2] x = {{-1, 2}}, float[2] y = {{0, 2}}> {{ y = Relu(x) }}"
NEG = "test_neg (float[1] x = {3}) => (float[1] y) <float[1] y = {-3}> { y = Neg(x) }"


@pytest.fixture(autouse=True)
def no_cases_left():
    yield
    forget_testcases()


def opsets_of(model):
    return [(each.domain, each.version) for each in model.opset_import]


def has_fixed_shape(info):
    dims = info.type.tensor_type.shape.dim
    return info.type.HasField("tensor_type") and all(dim.HasField("dim_value") for dim in dims)


def by_reference(model, inputs):
    feeds = {info.name: as_array(value) for info, value in zip(model.graph.input, inputs, strict=True)}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def computation(model):
    """For each output, a number that stands for the whole tree of nodes behind it, whatever the names."""

    def outputs_of(graph, outer, depth):
        known = {**outer, **{info.name: hash((depth, slot)) for slot, info in enumerate(graph.input)}}
        known |= {each.name: hash(numpy_helper.to_array(each).tobytes()) for each in graph.initializer}
        for node in graph.node:
            given = [as_tensor(each) if each.name == "value_int" else each for each in node.attribute if each.name]
            attributes = sorted((each.name, digest(each, known, depth)) for each in given)
            inputs = [known[name] if name else 0 for name in node.input]
            whole = hash((node.domain, node.op_type, *inputs, *attributes))
            known |= {name: hash((whole, slot)) for slot, name in enumerate(node.output)}
        return tuple(known[info.name] for info in graph.output)

    def as_tensor(attribute):
        return helper.make_attribute("value", numpy_helper.from_array(np.int64(attribute.i)))

    def digest(attribute, known, depth):
        if attribute.HasField("g"):
            return outputs_of(attribute.g, known, depth + 1)
        if attribute.HasField("t"):
            array = numpy_helper.to_array(attribute.t)
            return array.dtype.name, array.shape, array.tobytes()
        return repr(helper.get_attribute_value(attribute))

    return outputs_of(model.graph, {}, 0)


def test_expect_makes_onnxs_own_cases_from_their_nodes_and_data():
    theirs = load_cases()
    ours = {}
    for name, case in theirs.items():
        if re.search(r"_expanded(_ver\d+)?$", name):
            continue
        graph, node = case.model.graph, case.model.graph.node[0]
        options = {"rtol": case.rtol, "atol": case.atol}
        # Give only what ONNX's generator must have been given.
        if opsets_of(case.model) != [(node.domain, onnx.defs.get_schema(node.op_type, node.domain).since_version)]:
            options["opset_imports"] = case.model.opset_import
        inputs, outputs = case.data_sets[0]
        for key, infos in ("input", graph.input), ("output", graph.output):
            if not all(has_fixed_shape(info) for info in infos):
                options[f"{key}_type_protos"] = [info.type for info in infos]
        ours |= {made.name: made for made in expect(node, inputs, outputs, name, **options)}

    assert list(ours) == list(theirs)
    for name, case in theirs.items():
        made = ours[name]
        assert (opsets_of(made.model), made.model.ir_version) == (opsets_of(case.model), case.model.ir_version), name
        assert (made.rtol, made.atol, made.model.graph.name) == (case.rtol, case.atol, name)
        assert list(made.model.graph.input) == list(case.model.graph.input), name
        assert list(made.model.graph.output) == list(case.model.graph.output), name
        assert computation(made.model) == computation(case.model), name
        if "_expanded" in name:
            onnx.checker.check_model(made.model)


def test_names_inside_a_subgraph_are_kept_apart():
    """The body uses an outer value, and names that ONNX's definition of SequenceMap has too."""
    node = onnx.parser.parse_node("""ys = SequenceMap<body = g (float[N] input_sequence, float by) => (float[N] x) {
        SequenceMap_loop_body_itercount = Mul(input_sequence, by)
        x = Add(SequenceMap_loop_body_itercount, out_sequence)
    }>(xs, out_sequence)""")
    inputs = [[floats(2), floats(3)], np.array(3, np.float32)]
    outputs = [[each * 3 + 3 for each in inputs[0]]]
    _, expanded = expect(node, inputs, outputs, "test_map")
    onnx.checker.check_model(expanded.model, full_check=True)
    assert_matches(run_onnxruntime(expanded.model, inputs), outputs, 1e-6, 0)


def test_expect_adds_to_what_is_collected():
    shipped = [case.name for case in collect_testcases("Relu")]
    x = floats(3)
    expect(helper.make_node("Relu", ["x"], ["y"]), [x], [np.maximum(x, 0)], "test_mine", doc_string="Mine.")
    collected = collect_testcases("Relu")
    assert [case.name for case in collected] == [*shipped, "test_mine", "test_mine_expanded_ver18"]
    assert collected[-1].model.doc_string == "Mine."
    assert collected[-1].data_sets[0][0][0] is x
    assert "test_mine" not in [case.name for case in collect_testcases("Elu")]


@pytest.mark.parametrize(
    ("node", "inputs", "name", "message"),
    [
        ("y = Abs(x)", [floats(1)], "test_taken", "already is a case named test_taken"),
        ("y = Abs(x)", [floats(1)], "a/b", "cannot be the name of a case"),
        ("y = Abs(x)", [], "test_new", "has 1 inputs, but 0 are given"),
        ("y = Abs(x)", [None], "test_new", "its type has to be given"),
        ("y = Absolute(x)", [floats(1)], "test_new", "ONNX has no operator Absolute"),
        ("y = Abs<axis = 1>(x)", [floats(1)], "test_new", "no attribute axis"),
        ("y = LayerNormalization(x)", [floats(1)], "test_new", "needs at least 2"),
    ],
)
def test_expect_refuses(node, inputs, name, message):
    expect(helper.make_node("Neg", ["x"], ["y"]), [floats(1)], [-floats(1)], "test_taken")
    with pytest.raises(ValueError, match=message):
        expect(onnx.parser.parse_node(node), inputs, [floats(1)], name)


def test_importing_cases_and_verify_imports_no_framework():
    code = "import sys, nnferry.cases, nnferry.verify; assert not {'numpy', 'onnx', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT / "python")


def test_every_operator_with_a_function_body_has_a_shipped_case():
    wanted = {
        schema.name
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.has_function or schema.has_context_dependent_function
    }
    assert len(wanted) > 50
    assert [op for op in wanted if not any("_expanded" in case.name for case in collect_testcases(op))] == []


def test_shipped_cases_have_the_right_answers():
    for case in collect_testcases():
        onnx.checker.check_model(case.model, full_check=True)
        for inputs, outputs in case.data_sets:
            try:
                actual = run_onnxruntime(case.model, inputs)
            except Exception:  # noqa: BLE001 - It lacks the newest opset, and some kernels.
                actual = by_reference(case.model, inputs)
            try:
                assert_matches([as_array(each) for each in actual], outputs, case.rtol, case.atol)
            except AssertionError as error:
                raise AssertionError(case.name) from error


def test_a_file_holds_data_sets_constants_sequences_optionals_and_tolerances(tmp_path):
    files = {
        "add": """\ufeff<opset_import: ["": 8], metadata_props: ["rtol": "0.25"]>\r
            test_add (float16[N] x) => (float16[N] y)
            <float16 one = {15360}, float[1] x = {1.5}, float[1] y = {2.5},
             float[2] "x@1" = {0, 1}, float[2] "y@1" = {1, 2}>
            { y = Add(x, one) }""",
        "has": """test_has (optional(seq(string[1])) x) => (bool y)
            <bool y = {0}, seq(string) "x@1", bool "y@1" = {1}, string[1] "x@2[0]" = {"a"}, bool "y@2" = {1}>
            { y = OptionalHasElement(x) }""",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.onnxtxt").write_text(text)
    add, has = collect_testcases(folder=tmp_path)
    assert (opsets_of(add.model), add.model.ir_version, add.rtol, add.atol) == ([("", 8)], 4, 0.25, 1e-7)
    assert [each.name for each in add.model.graph.initializer] == ["one"]
    assert [inputs[0].tolist() for inputs, _ in add.data_sets] == [[1.5], [0, 1]]
    for inputs, outputs in add.data_sets:
        assert_matches(by_reference(add.model, inputs), outputs, 0, 0)
    assert [inputs for inputs, _ in has.data_sets] == [[None], [[]], [[np.array(["a"], object)]]]

    assert run_command("cases", "generate", "--from", tmp_path, "-o", tmp_path / "out").returncode == 0
    assert json.loads((tmp_path / "out/test_add/data.json").read_text()) == {"rtol": 0.25, "atol": 1e-7}
    assert (tmp_path / "out/test_has/test_data_set_2/input_0.pb").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Neg(x) }", "Neg(x", "syntax error"),
        ("<float[1] y = {-3}>", "", "'y': it is given no value"),
        ("float[1] y = {-3}", "int64[1] y = {-3}", r"it is int64\[1\], not float32\[1\]"),
        ("{-3}", "{-3, 4}", "'y': .*bytes"),
        ("{-3}", "{-3}, float z = {1}", "'z' belongs to no input or output"),
        ("{-3}", "{-3}, float[1] x = {1}", "'x' is given twice"),
        ("{-3}", '{-3}, float[1] "x@1" = {1}', "'y@1': it is given no value"),
        ("y = Neg(x)", "z = Neg(x) y = Abs(z)", "it has 2 nodes"),
        ("Neg(x)", "Not(x)", "checker rejects"),
        ("test_neg", '<metadata_props: ["atol": "small"]> test_neg', "not a tolerance"),
        ("test_neg", "test_relu", "already is a case named test_relu"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, old, new, message):
    (tmp_path / "a.onnxtxt").write_text(RELU.format(name="relu"))
    (tmp_path / "b.onnxtxt").write_text(NEG.replace(old, new))
    with pytest.raises(nnferry.Error, match=f"b.onnxtxt: .*{message}"):
        collect_testcases(folder=tmp_path)


def generate(out, *arguments, **options):
    result = run_command("cases", "generate", "-o", out, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return sorted(path.name for path in out.iterdir())


def test_generate_writes_what_onnxs_loader_reads(tmp_path):
    from onnx.backend.test.loader import load_model_tests

    cases = {case.name: case for case in collect_testcases()}
    assert generate(tmp_path / "ours") == sorted(cases)
    for loaded in load_model_tests(str(tmp_path), "ours"):
        case = cases[loaded.name]
        assert (loaded.rtol, loaded.atol) == (case.rtol, case.atol)
        assert onnx.load(f"{loaded.model_dir}/model.onnx") == case.model
    data = tmp_path / "ours/test_sequence_map_scales/test_data_set_0"
    assert numpy_helper.to_array(onnx.load_tensor(data / "input_1.pb")) == 0.5
    answer = numpy_helper.to_list(onnx.SequenceProto.FromString((data / "output_0.pb").read_bytes()))
    assert [each.tolist() for each in answer] == [[0.5, 1, 1.5], [-2]]


def test_generate_selects_operators_and_replaces_only_cases(tmp_path):
    out = tmp_path / "out"
    names = generate(out, "--op", "Relu", "--op", "Swish")
    assert names == sorted(case.name for op in ("Relu", "Swish") for case in collect_testcases(op))
    (out / "notes").write_text("mine")
    (out / names[0] / "test_data_set_1").mkdir()
    assert generate(out, "--op", "Relu") == ["notes", *names]
    assert not (out / names[0] / "test_data_set_1").exists()

    (out / names[0] / "notes").write_text("mine")
    for arguments, message in (["--op", "Relu"], "more than a case"), (["--op", "Rilu"], "no case for Rilu"):
        result = run_command("cases", "generate", "-o", out, *arguments)
        assert (result.returncode, message in result.stderr) == (1, True)
    assert (out / names[0] / "notes").exists()


def test_changed_selects_the_operators_whose_files_differ(tmp_path):
    folder = tmp_path / "repository" / "my cases"
    folder.mkdir(parents=True)

    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=folder.parent, check=True, capture_output=True)

    def changed(out, revision="HEAD"):
        names = generate(tmp_path / out, "--from", folder, "--changed", revision)
        return [name for name in names if "_expanded" not in name]

    for name, text in {"one": RELU.format(name="one"), "two": RELU.format(name="two"), "neg": NEG}.items():
        (folder / f"{name}.onnxtxt").write_text(text)
    git("init")
    git("add", ".")
    git("commit", "-m", "Add cases")
    assert changed("clean") == []
    (folder / "one.onnxtxt").write_text("# Edited.\n" + RELU.format(name="one"))
    assert changed("edited") == ["test_one", "test_two"]
    git("commit", "-am", "Edit")
    assert changed("committed", "HEAD~1") == ["test_one", "test_two"]
    (folder / "abs.onnxtxt").write_text(NEG.replace("Neg", "Abs").replace("neg", "abs").replace("-3", "3"))
    assert changed("untracked") == ["test_abs"]
    (folder / "one.onnxtxt").unlink()
    assert changed("deleted") == ["test_abs", "test_two"]

    result = run_command("cases", "generate", "-o", tmp_path / "bad", "--from", folder, "--changed=--output=x")
    assert (result.returncode, "has no revision" in result.stderr) == (1, True)
    assert run_command("cases", "generate", "-o", tmp_path / "bad", "--changed", "HEAD", cwd=folder).returncode == 2
    assert not (tmp_path / "bad").exists()

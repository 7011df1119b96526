"""Paddle's files as people have them: renamed, re-saved, incomplete, mismatched or damaged."""

import json
import pickle
import shutil
import struct

import numpy as np
import onnx
import pytest
from paddle_judge import Row, cases, check_model
from support import convert, floats, run_command, run_module, run_onnxruntime

import nnferry

X = floats(2, 3)
SAVED = cases([Row("F.relu(x @ weight(3, 4)) + weight(4)", X)])
OTHER = cases([Row("x @ weight(3, 5) + weight(5)", X)])
LEGACY, PIR = (each.values[0] for each in SAVED)
FLOAT32, TENSOR, BLOCK = 5, 7, 8


def copy_of(case, folder):
    """The program's path in a new folder, beside its weights."""
    folder = folder / "a model"
    folder.mkdir()
    shutil.copy(case.path().with_suffix(".pdiparams"), folder)
    return folder / shutil.copy(case.path(), folder)


def bytes_from(source, folder, **options):
    nnferry.export(source, folder / "out.onnx", force=True, **options)
    return (folder / "out.onnx").read_bytes()


def assert_fails(source, folder, pattern, **options):
    with pytest.raises(nnferry.Error, match=pattern):
        nnferry.export(source, folder / "failed.onnx", **options)
    assert not (folder / "failed.onnx").exists()


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """Protobuf's encoding of pairs of a field's number and an integer, text or bytes."""
    encoded = b""
    for number, value in fields:
        data = value.encode() if isinstance(value, str) else value
        is_number = isinstance(data, int)
        encoded += (
            varint(number << 3) + varint(data) if is_number else varint(number << 3 | 2) + varint(len(data)) + data
        )
    return encoded


def description(dims):
    return message((1, FLOAT32), *((2, dim) for dim in dims))


def variable(name, dims, stored=False):
    kind = message((1, TENSOR), (3, message((1, description(dims)))))
    return 3, message((1, name), (2, kind), (3, int(stored)))


def operation(kind, inputs, outputs, *attributes):
    slots = [
        (n, message((1, slot), (2, name))) for n, side in ((1, inputs), (2, outputs)) for slot, name in side.items()
    ]
    return 4, message(*slots, (3, kind), *((4, message(*each)) for each in attributes))


def terminal(kind, name, column=0):
    ends = ({"X": "feed"}, {"Out": name}) if kind == "feed" else ({"X": name}, {"Out": "fetch"})
    return operation(kind, *ends, [(1, "col"), (2, 0), (3, column)])


def write_program(folder, *blocks):
    path = folder / "model" / "__model__"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(message(*((1, message((1, i), (2, i - 1), *block)) for i, block in enumerate(blocks))))
    return path


def write_unary(folder, *operations, blocks=()):
    """A program from x to y."""
    ends = [variable("x", [-1, 3]), variable("y", [-1, 3]), terminal("feed", "x")]
    return write_program(folder, [*ends, *operations, terminal("fetch", "y")], *blocks)


def write_sum(folder, name="bias", dims=(3,)):
    add = operation("elementwise_add", {"X": "x", "Y": name}, {"Out": "y"})
    return write_unary(folder, variable(name, dims, stored=True), add)


def record(dims=(3,), data=b""):
    return bytes(16) + struct.pack("<i", len(description(dims))) + description(dims) + (data or X[0].tobytes())


def operations_of(root):
    return root["program"]["regions"][0]["blocks"][0]["ops"]


def edited(folder, edit):
    """A copy of the PIR program whose JSON `edit` has changed."""
    path = copy_of(PIR, folder)
    root = json.loads(path.read_text())
    edit(root)
    path.write_text(json.dumps(root))
    return path


@pytest.mark.parametrize("case", SAVED)
def test_a_program_is_found_by_content_and_its_weights_beside_it(case, tmp_path):
    expected = bytes_from(case.path(), tmp_path)
    path = copy_of(case, tmp_path)
    assert bytes_from(path.parent, tmp_path) == expected
    path = path.rename(path.with_name("renamed.bin"))
    assert bytes_from(path.parent, tmp_path) == expected
    moved = path.with_name("model.pdiparams").rename(tmp_path / "elsewhere")
    assert bytes_from(path, tmp_path, weights=moved) == expected


def test_a_folder_with_both_formats_of_one_export_is_one_model(tmp_path):
    path = copy_of(PIR, tmp_path)
    shutil.copy(LEGACY.path(), path.parent)
    assert bytes_from(path.parent, tmp_path) == bytes_from(PIR.path(), tmp_path)


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return [reversed_keys(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("order", [lambda root: root, reversed_keys])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_json_means_the_same_however_it_was_saved(order, encoding, newline, tmp_path):
    path = copy_of(PIR, tmp_path)
    path.write_text("\n" + json.dumps(order(json.loads(path.read_text())), indent=8), encoding, newline=newline)
    assert bytes_from(path.parent, tmp_path) == bytes_from(PIR.path(), tmp_path)


@pytest.mark.parametrize("name", ["bias", "__params__", "params"])
def test_paddle_1_keeps_weights_in_a_file_each_or_in_one(name, tmp_path):
    path = write_sum(tmp_path)
    path.with_name(name).write_bytes(record())
    check_model(path.parent, [[X]], [[X + X[0]]], tmp_path)


def test_weights_may_name_a_folder_with_a_file_for_each(tmp_path):
    path = write_sum(tmp_path)
    (tmp_path / "weights").mkdir()
    (tmp_path / "bias").write_bytes(record())
    assert_fails(path, tmp_path, "bias is missing", weights=tmp_path / "weights")
    (tmp_path / "bias").rename(tmp_path / "weights" / "bias")
    check_model(path, [[X]], [[X + X[0]]], tmp_path, weights=tmp_path / "weights")


def test_inputs_and_outputs_go_by_their_columns(tmp_path):
    names = [variable(name, [2, 3]) for name in "abc"]
    subtract = operation("elementwise_sub", {"X": "a", "Y": "b"}, {"Out": "c"})
    feeds, fetches = (
        [terminal("feed", "a", 1), terminal("feed", "b")],
        [terminal("fetch", "a", 1), terminal("fetch", "c")],
    )
    path = write_program(tmp_path, [*names, *feeds, subtract, *fetches])
    check_model(path, [[X, 3 * X]], [[2 * X, 3 * X]], tmp_path)


@pytest.mark.parametrize("name", ["../outside", "link"])
def test_a_weight_may_not_lead_out_of_the_folder(name, tmp_path):
    path = write_sum(tmp_path, name)
    (tmp_path / "outside").write_bytes(record())
    path.with_name("link").symlink_to(tmp_path / "outside")
    assert_fails(path, tmp_path, "outside the model's folder")


def test_training_weights_are_named_for_what_they_are(tmp_path):
    (tmp_path / "run").mkdir()
    checkpoint = tmp_path / "run" / "best.pdparams"
    checkpoint.write_bytes(pickle.dumps({"w": X, "StructuredToParameterName@@": {}}, protocol=4))
    for source in (checkpoint, checkpoint.parent):
        assert_fails(source, tmp_path, r"training weights without a program.*paddle\.jit\.save")
    assert_fails(PIR.path(), tmp_path, "holds training weights", weights=checkpoint)
    assert_fails(
        shutil.copy(PIR.path(), checkpoint.parent), tmp_path, "is missing.*best.pdparams holds training weights"
    )


@pytest.mark.parametrize("case", SAVED)
def test_half_of_a_pair_says_what_is_missing(case, tmp_path):
    path = copy_of(case, tmp_path)
    weights = path.with_suffix(".pdiparams")
    assert_fails(weights, tmp_path, f"weights, not the program; convert {path.name}")
    weights = weights.rename(tmp_path / weights.name)
    assert_fails(weights, tmp_path, "weights without a program")
    result = run_command("convert", path, "-o", tmp_path / "out.onnx")
    assert result.returncode == 1
    assert "model.pdiparams is missing" in result.stderr


@pytest.mark.parametrize("case", SAVED)
def test_a_mismatched_pair_is_told_from_a_damaged_one(case, tmp_path):
    other = OTHER[0].values[0].path().with_suffix(".pdiparams")
    assert_fails(case.path(), tmp_path, r"do not match the program.*float32\[3,4\].*float32\[3,5\]", weights=other)
    path = copy_of(case, tmp_path)
    weights = path.with_suffix(".pdiparams")
    whole = weights.read_bytes()
    weights.write_bytes(whole + record())
    assert_fails(path, tmp_path, "do not match the program.*bytes follow")
    weights.write_bytes(whole[: -len(record((4,), bytes(16)))])
    assert_fails(path, tmp_path, "do not match the program.*ends before")
    weights.write_bytes(whole[:-1])
    assert_fails(path, tmp_path, "truncated.*lacks 1 bytes")
    weights.write_text("<html>Not found</html>")
    assert_fails(path, tmp_path, "no Paddle weight file")


@pytest.mark.parametrize("case", SAVED)
def test_a_file_that_is_cut_short_is_an_error(case, tmp_path):
    path = copy_of(case, tmp_path)
    program, weights = path.read_bytes(), path.with_suffix(".pdiparams").read_bytes()
    for size in range(20, len(program) * 3 // 4, len(program) // 40):
        path.write_bytes(program[:size])
        assert_fails(path, tmp_path, "truncated")
    path.write_bytes(program)
    for size in range(len(weights)):
        path.with_suffix(".pdiparams").write_bytes(weights[:size])
        assert_fails(path, tmp_path, "truncated|ends before")


@pytest.mark.parametrize("case", SAVED)
def test_a_changed_byte_converts_or_is_an_error(case, tmp_path):
    path = copy_of(case, tmp_path)
    whole, random, errors = path.read_bytes(), np.random.default_rng(0), 0
    for position, byte in zip(random.integers(len(whole), size=300), random.integers(128, size=300), strict=True):
        path.write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
        try:
            errors += bool(nnferry.inspect(path, "onnx")["problems"])
        except nnferry.Error:
            errors += 1
    assert 0 < errors < 300


@pytest.mark.parametrize(
    ("dims", "pattern"),
    [
        ((2**62, 2**62), "too large|could hold|too many"),
        ((2**40,), "truncated"),
        ((-3,), "invalid"),
        ((1,) * 65, "rank"),
    ],
)
def test_impossible_sizes_of_a_weight_are_errors(dims, pattern, tmp_path):
    path = write_sum(tmp_path, dims=dims)
    path.with_name("bias").write_bytes(record(dims))
    assert_fails(path, tmp_path, pattern)


def test_a_huge_constant_is_not_made(tmp_path):
    fill = operation("fill_constant", {}, {"Out": "y"}, [(1, "shape"), (2, 11), (15, 2**20), (15, 2**20)])
    assert len(bytes_from(write_unary(tmp_path, fill), tmp_path)) < 1000


def loop(block):
    return operation("while", {"Condition": "x"}, {}, [(1, "sub_block"), (2, BLOCK), (12, block)])


@pytest.mark.parametrize(
    ("blocks", "pattern"),
    [([], "refers to block 1"), ([[loop(1)]], "block 1 twice"), ([[loop(i + 2)] for i in range(99)], "nest deeper")],
)
def test_blocks_must_form_a_shallow_tree(blocks, pattern, tmp_path):
    assert_fails(write_unary(tmp_path, loop(1), blocks=blocks), tmp_path, pattern)


def nest(root):
    for _ in range(40):
        root["program"]["regions"] = [{"blocks": [{"ops": [{"#": "1.if", "regions": root["program"]["regions"]}]}]}]


@pytest.mark.parametrize(
    ("edit", "pattern"),
    [
        (nest, "nest deeper"),
        (lambda root: root["base_code"].update(version=99), "format version is 99"),
        (lambda root: root.pop("program"), "lacks the key 'program'"),
        (lambda root: operations_of(root).reverse(), "which nothing computes"),
        (lambda root: operations_of(root).pop(), "has no outputs"),
        (lambda root: operations_of(root)[-2]["I"].append({"%": 1}), "operands, not"),
    ],
)
def test_json_that_is_no_program_is_an_error(edit, pattern, tmp_path):
    assert_fails(edited(tmp_path, edit), tmp_path, pattern)


def test_deeply_nested_json_is_an_error(tmp_path):
    path = tmp_path / "model.json"
    path.write_text('{"base_code": ' + "[" * 200_000 + "]" * 200_000 + "}")
    assert_fails(path, tmp_path, "damaged")


@pytest.mark.parametrize("case", SAVED)
def test_recorded_shapes_are_only_hints(case, tmp_path):
    nnferry.export(case.path(), tmp_path / "out.onnx", inputs={"x": ["batch", "length", 3]})
    batch = np.stack([X] * 5)
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "out.onnx", [batch])[0][4], case.answers()[0][0], atol=1e-5)
    assert_fails(case.path(), tmp_path, "matmul", inputs={"x": [2, 7]})
    assert_fails(case.path(), tmp_path, "no input 'image'; its inputs are: x", inputs={"image": [2, 3]})


def write_unknown(folder):
    unknown = operation("warp", {"X": "half"}, {"Out": "warped"}, [(1, "level"), (2, 0), (3, 3)])
    odd = operation("tanh", {"X": "half"}, {"Out": "odd"}, [(1, "novelty"), (2, 0), (3, 1)])
    names = [variable(name, [-1, 3]) for name in ("half", "warped", "odd")]
    add = operation("elementwise_add", {"X": "warped", "Y": "odd"}, {"Out": "y"})
    return write_unary(folder, *names, operation("relu", {"X": "x"}, {"Out": "half"}), unknown, odd, add)


def test_a_refusal_lists_every_problem(tmp_path):
    problems = nnferry.inspect(write_unknown(tmp_path))["problems"]
    assert sorted((each["operator"], each["reason"]) for each in problems) == [
        ("tanh", "attribute novelty is not supported"),
        ("warp", "no converter"),
    ]


def test_what_is_cut_off_need_not_convert(tmp_path):
    path = write_unknown(tmp_path)
    check_model(path, [[X]], [[np.maximum(X, 0)]], tmp_path, outputs=["half"])
    assert_fails(path, tmp_path, "no value 'whole'", outputs=["whole"])


def test_a_custom_operator_maps_to_an_onnx_one_or_to_a_function(tmp_path):
    path, options = write_unknown(tmp_path), {"outputs": ["warped"], "renamed_ops": {"warp": "my.ops::Warp"}}
    model = onnx.load_from_string(bytes_from(path, tmp_path, **options))
    onnx.checker.check_model(model)
    node = model.graph.node[-1]
    assert (node.domain, node.op_type, [(each.name, each.i) for each in node.attribute]) == (
        "my.ops",
        "Warp",
        [("level", 3)],
    )

    (tmp_path / "mine.py").write_text("def warp(x, level):\n    return x * level\n")
    module = convert(path, tmp_path, custom_ops={"my.ops::Warp": f"{tmp_path / 'mine.py'}:warp"}, **options).load()
    np.testing.assert_array_equal(run_module(module, [X])[0], np.maximum(X, 0) * 3)


def test_a_custom_operator_of_pir_is_refused_by_name_until_it_is_mapped(tmp_path):
    path = copy_of(PIR, tmp_path)
    path.write_text(path.read_text().replace('"1.relu"', '"3.warp"'))
    assert_fails(path, tmp_path, "(?s)warp.*--rename-op")
    assert run_command("convert", path, "-o", tmp_path / "out.onnx", "--rename-op", "warp=Warp").returncode == 0
    assert ("Paddle", "Warp") in [(node.domain, node.op_type) for node in onnx.load(tmp_path / "out.onnx").graph.node]

"""Paddle's branches, loops and tensor arrays, against Paddle."""

import subprocess

import frameworks
import numpy as np
import onnx
import pytest
from paddle_judge import Row, cases, check_model
from support import floats, ints

import nnferry

UP, DOWN = np.abs(floats(2, 3)), -np.abs(floats(4, 3))


def both_ways(code, **options):
    """A program that is run with a positive and with a negative input, of different sizes."""
    return Row(code, UP, free=(0,), again=[DOWN], **options)


BRANCHES = [
    both_ways("static.nn.cond(x.sum() > 0, lambda: x * 2, lambda: x - 1)"),
    both_ways("w = weight(3, 3)\nstatic.nn.cond(x.sum() > 0, lambda: (x, x[:1]), lambda: (x @ w, x[1:]))"),
    both_ways("static.nn.case([(x.sum() > 99, lambda: x * 2), (x.sum() > 0, lambda: x * 3)], lambda: -x)"),
    Row("static.nn.switch_case(y, {0: lambda: x * 2, 2: lambda: x * 3}, lambda: -x)", UP, ints(2), again=[UP, ints(5)]),
    both_ways("static.nn.cond(paddle.shape(x)[1] == 3, lambda: x * 2, lambda: x - 1)"),
    both_ways(
        """
        if paddle.shape(x)[0] > 2:
            y, n = x[2:], paddle.shape(x)[0]
        else:
            y, n = x.tile([2, 1]), paddle.shape(x)[0] * 5
        y.reshape([-1]), paddle.ones([n])
        """,
        script=True,
    ),
    both_ways(
        """
        y = x * 2
        if x.sum() > 0:
            y[0] = 5.0
            if x.max() > 99:
                y = -y
        y * 3
        """,
        script=True,
    ),
    both_ways(
        """
        if x.sum() > 0:
            return [x * 2]
        y = x.exp()
        y
        """,
        script=True,
    ),
]

LOOPS = [
    both_ways(
        """
        total = x * 2
        for i in range(paddle.shape(x)[0]):
            if x[i].sum() < -1:
                best, count = x[i:], (x[i] < 0).sum()
                continue
            for j in range(i):
                step = x[j] @ x.t()
                total = total + step.sum()
        total
        """,
        script=True,
    ),
    both_ways(
        """
        def first_low(x):
            for i in range(paddle.shape(x)[0]):
                if x[i].min() < -0.5:
                    return x[i:] * 2
            return x.exp()
        first_low(x) * 2
        """,
        script=True,
        only="legacy",
    ),
    Row(
        """
        w, zero = weight(3, 3), paddle.zeros([1], 'int64')
        static.nn.while_loop(lambda i, s: i < y, lambda i, s: (i + 1, s @ w + x), [zero, x * 2])
        """,
        UP,
        ints(3),
        again=[UP, ints(0)],
    ),
    both_ways(
        "static.nn.while_loop(lambda a, b: a.abs().sum() < 50, lambda a, b: (a * 2, b - a), [x * 2] * 2)", only="pir"
    ),
    both_ways(
        """
        total = paddle.zeros([3])
        for i in range(paddle.shape(x)[0]):
            for j in range(i + 1):
                total = total + x[j] * x[i]
            if total.sum() > 3:
                total = total / 2
        total
        """,
        script=True,
    ),
    both_ways(
        """
        y = x[:1]
        while paddle.shape(y)[0] < 2 * paddle.shape(x)[0]:
            y = paddle.concat([y, y[-1:] * 2])
            if y.min() < -3:
                break
        y
        """,
        script=True,
    ),
    both_ways(
        """
        y = paddle.zeros_like(x)
        for i in range(paddle.shape(x)[0]):
            row = x[i] * 2
            y[i] = row
        y * 2, row
        """,
        script=True,
    ),
]

# Paddle 2 fails on its second run of a loop that fills an array, so those rows have one list of inputs.
ARRAYS = [
    *(
        Row(
            """
        T, i = paddle.tensor, paddle.zeros([1], 'int64')
        rows, goes_on = T.array_write(x * 2, i), i < y
        with static.nn.control_flow.While(goes_on).block():
            row = T.array_read(rows, i) * 2 + x
            T.array_write(row, paddle.increment(i), rows)
            paddle.assign(i < y, goes_on)
        T.manipulation.tensor_array_to_tensor(rows, 1, True)[0], T.array_read(rows, y), T.array_length(rows)
        """,
            UP,
            ints(turns),
            free=(0,),
            only="legacy",
        )
        for turns in (0, 3)
    ),
    *(
        Row(
            """
        T, zero = paddle.tensor, paddle.zeros([1], 'int64')
        rows = T.array_write(x, zero)
        def turn(i, rows):
            return i + 1, T.array_write(T.array_read(rows, i) * 2 + x, i + 1, rows)
        _, rows = static.nn.while_loop(lambda i, rows: i < y, turn, [zero * 2, rows])
        T.manipulation.tensor_array_to_tensor(rows, 1, True)[0], T.array_read(rows, y), paddle.concat(rows)
        """,
            UP,
            ints(turns),
            free=(0,),
        )
        for turns in (0, 3)
    ),
    both_ways(
        """
        T, at = paddle.tensor, lambda i: paddle.full([1], i, 'int64')
        a = T.array_write(x, at(0))
        T.array_write(x * 2, at(1), a)
        T.array_write(x * 3, at(0), a)
        join = T.manipulation.tensor_array_to_tensor
        T.array_read(a, at(0)), T.array_length(a), join(a, 1)[0], join(a, 0, True)[0]
        """
    ),
    Row(
        """
        T, at = paddle.tensor, lambda i: paddle.full([1], i, 'int64')
        a = T.array_write(x, at(0))
        T.array_write(x * 2, y, a)
        T.array_read(a, y), T.array_length(a), T.manipulation.tensor_array_to_tensor(a, 0)[0]
        """,
        UP,
        ints(0),
        again=[UP, ints(1)],
    ),
    Row(
        """
        rows = []
        for i in range(paddle.shape(x)[0]):
            rows.append(x[i] * 2)
        paddle.concat(rows), paddle.stack(rows, 1)
        """,
        DOWN,
        free=(0,),
        script=True,
    ),
    both_ways(
        """
        states = [x[0]]
        for i in range(paddle.shape(x)[0]):
            if x[i].sum() > -2:
                states.append(paddle.tanh(states[-1] + x[i]))
        paddle.stack(states, 1)
        """,
        script=True,
        only="pir",
    ),
    both_ways(
        """
        rows = []
        for i in range(paddle.shape(x)[0]):
            rows.append(x[i].argmax(keepdim=True))
        last = rows.pop()
        paddle.concat(rows), last
        """,
        script=True,
        only="pir",
    ),
]


@pytest.mark.parametrize("case", cases(BRANCHES + LOOPS + ARRAYS))
def test_rows(case, tmp_path):
    case.check(tmp_path, opsets=(14, 17))


TRANSLATE = """
import pathlib, sys, paddle
from paddle.base import core
for source, destination in zip(sys.argv[1::2], sys.argv[2::2]):
    program = paddle.pir.translate_to_pir(core.ProgramDesc(pathlib.Path(source).read_bytes()))
    core.serialize_pir_program(program, destination)
"""


def test_legacy_programs_that_paddle_3_translated(tmp_path):
    legacy = [each.values[0] for each in cases(BRANCHES + LOOPS[2:]) if each.values[0].format == "legacy"]
    pairs = [(case.path(), tmp_path / f"{i}.json") for i, case in enumerate(legacy)]
    paths = [path for pair in pairs for path in pair]
    subprocess.run([frameworks.python_of("paddle3"), "-c", TRANSLATE, *paths], check=True, capture_output=True)
    for case, (source, translated) in zip(legacy, pairs, strict=True):
        weights = next(source.parent.glob("*.pdiparams"), None)
        check_model(translated, case.row.feeds, case.answers(), tmp_path, weights=weights)


def operators_of(case, folder, **options):
    nnferry.export(case.path(), folder / "out.onnx", force=True, **options)
    return [node.op_type for node in onnx.load(folder / "out.onnx").graph.node]


@pytest.mark.parametrize("case", cases(BRANCHES[:2]))
def test_a_branch_is_one_if(case, tmp_path):
    assert operators_of(case, tmp_path).count("If") == 1


@pytest.mark.parametrize("case", cases(BRANCHES[4:6]))
def test_a_branch_on_fixed_sizes_is_decided(case, tmp_path):
    assert "If" not in operators_of(case, tmp_path, inputs={"x": [2, 3]})


@pytest.mark.parametrize("case", cases([row for row in ARRAYS if "states.append" in row.code["pir"]]))
def test_an_array_that_passes_through_a_branch_needs_opset_14(case, tmp_path):
    with pytest.raises(nnferry.Refusal, match="--opset 14"):
        operators_of(case, tmp_path, opset=13)


HEADS = """
batch, length = paddle.shape(x)[0], paddle.shape(x)[1]
heads = x.reshape([batch, length, 2, paddle.shape(x)[2] // 2]).transpose([0, 2, 1, 3])
F.relu(heads).transpose([0, 2, 1, 3]).reshape([batch, length, -1])
"""


@pytest.mark.parametrize("case", cases([Row(HEADS, floats(2, 3, 8), free=(0, 1), again=[floats(1, 5, 8)])]))
def test_sizes_that_need_no_computing_leave_no_nodes(case, tmp_path):
    case.check(tmp_path)
    assert operators_of(case, tmp_path) == ["Reshape", "Transpose", "Relu", "Transpose", "Reshape"]

"""Recurrent layers, variables and control flow, over several calls."""

import numpy as np
import pytest
from support import floats, source_of
from tflite_files import RELU, TANH, Graph, Row, T, check_graphs, i32, levels, result, state, weights

BATCH, STEPS, WIDTH, UNITS = 2, 5, 3, 4
SEQUENCE = floats(BATCH, STEPS, WIDTH)
BOOLS = (False, True)


def real(*shape, seed):
    return weights(*shape, seed=seed)


def stored_in_int8(*shape, seed):
    return levels(*shape, scale=0.006, seed=seed)


def cell(has_input_gate=True, peepholes=False, projected=0, matrix=real, seed=0):
    """The 17 weights of one direction."""

    def gates(make, *shape, first):
        return [make(*shape, seed=seed + first + i) if i or has_input_gate else None for i in range(4)]

    return [
        *gates(matrix, UNITS, WIDTH, first=0),
        *gates(matrix, UNITS, projected or UNITS, first=4),
        *(gates(matrix, UNITS, first=8)[:3] if peepholes else [None] * 3),
        *gates(real, UNITS, first=12),
        *((matrix(projected, UNITS, seed=seed), weights(projected)) if projected else (None, None)),
    ]


def lstm(op="UNIDIRECTIONAL_SEQUENCE_LSTM", x=SEQUENCE, norms=False, kind=None, **options):
    kind = kind or {}
    states = state(BATCH, kind.get("projected") or UNITS), state(BATCH, UNITS)
    scales = [weights(UNITS, seed=i) + 1 if norms else None for i in range(4)]
    return Row(op, x, *cell(**kind), *states, *scales, calls=3, **{"fusedActivationFunction": TANH, **options})


def rnn(matrix=real, seed=0):
    return matrix(UNITS, WIDTH, seed=seed), matrix(UNITS, UNITS, seed=seed), weights(UNITS), state(BATCH, UNITS)


def both_ways(merges):
    return {"calls": 2, "mergeOutputs": merges, "out": [result()] * (2 - merges), "fusedActivationFunction": TANH}


RECURRENT = [
    lstm(),
    lstm(x=SEQUENCE.transpose(1, 0, 2).copy(), timeMajor=True),
    lstm(cellClip=0.3),
    lstm(norms=True),
    lstm(fusedActivationFunction=RELU),
    lstm(kind={"has_input_gate": False}),
    lstm(kind={"peepholes": True}),
    lstm(kind={"projected": 2}, projClip=0.4),
    *(lstm(kind={"matrix": stored_in_int8}, asymmetricQuantizeInputs=flag) for flag in BOOLS),
    lstm("LSTM", SEQUENCE[:, 0].copy(), kind={"peepholes": True, "projected": 2}),
    *(
        Row(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            SEQUENCE[:, :BATCH].copy(),
            *cell(),
            *cell(seed=20),
            *(state(BATCH, UNITS) for _ in range(4)),
            *[None] * 9,
            timeMajor=merges,
            **both_ways(merges),
        )
        for merges in BOOLS
    ),
    Row("RNN", SEQUENCE[:, 0].copy(), *rnn(), calls=3, fusedActivationFunction=RELU),
    *(
        Row("UNIDIRECTIONAL_SEQUENCE_RNN", SEQUENCE, *rnn(matrix), calls=3, fusedActivationFunction=TANH)
        for matrix in (real, stored_in_int8)
    ),
    *(
        Row("BIDIRECTIONAL_SEQUENCE_RNN", SEQUENCE, *rnn(), *rnn(seed=3), None, None, None, **both_ways(merges))
        for merges in BOOLS
    ),
    *(
        Row(
            "SVDF",
            SEQUENCE[:, 0].copy(),
            matrix(4, WIDTH, seed=0),
            matrix(4, 3, seed=1),
            weights(2),
            state(BATCH, 12),
            rank=2,
            calls=5,
            fusedActivationFunction=RELU,
        )
        for matrix in (real, stored_in_int8)
    ),
]


@pytest.mark.parametrize("row", RECURRENT, ids=str)
def test_recurrent_layer(row, tmp_path):
    row.check(tmp_path)


def test_a_plain_lstm_is_pytorchs_own(tmp_path):
    assert "nn.LSTM(3, 4" in source_of(check_graphs(tmp_path, lstm().graph("plain")))


X = floats(2, 3)


def test_a_variable_starts_at_its_first_value(tmp_path):
    main, first = Graph(), Graph()
    handle = {"out": T(np.zeros((), object)), "sharedName": "total"}
    first.op("ASSIGN_VARIABLE", first.op("VAR_HANDLE", **handle), weights(2, 3), out=[])
    main.op("CALL_ONCE", out=[], initSubgraphIndex=1)
    variable = main.op("VAR_HANDLE", **handle)
    total = main.op("ADD", main.op("READ_VARIABLE", variable, out=T(X)), main.input(X))
    main.op("ASSIGN_VARIABLE", variable, total, out=[])
    main.op("TANH", total)
    assert "total_next" in source_of(check_graphs(tmp_path, main, first, calls=3))


def test_if(tmp_path):
    main, sides = Graph(), [Graph(), Graph()]
    for side, op in zip(sides, ("TANH", "EXP"), strict=True):
        side.op(op, side.input(X), out=T(X))
    main.op("IF", main.input(np.array([True])), main.input(X), out=result(), thenSubgraphIndex=1, elseSubgraphIndex=2)
    for flag in BOOLS:
        main.inputs[0].value[:] = flag
        check_graphs(tmp_path, main, *sides)


@pytest.mark.parametrize("turns", [0, 1, 4])
@pytest.mark.parametrize("is_fed", BOOLS)
def test_while(turns, is_fed, tmp_path):
    main, test, body = Graph(), Graph(), Graph()
    count, _ = test.input(i32(0)), test.input(X)
    test.op("GREATER", count, i32(0), out=T(np.array([True])))
    count, x = body.input(i32(0)), body.input(X)
    body.outputs = [
        body.op("SUB", count, i32(1), out=T(i32(0))),
        body.op("FULLY_CONNECTED", x, weights(3, 3), None, out=T(X)),
    ]
    count = main.input(i32(turns)) if is_fed else i32(turns)
    main.op("WHILE", count, main.input(X), out=[result(np.int32), result()], condSubgraphIndex=1, bodySubgraphIndex=2)
    check_graphs(tmp_path, main, test, body)

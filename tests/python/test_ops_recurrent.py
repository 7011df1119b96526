import numpy as np
import pytest
from support import Case, assert_same, check_case, convert, floats, ints, run_module, run_onnxruntime
from torch import nn

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, direction="forward", lengths=None, peepholes=False, initial=True, **attributes):
    count, rows = 1 + (direction == "bidirectional"), 3 * GATES[op]
    inputs = [floats(5, 2, 4), floats(count, rows, 4), floats(count, rows, 3), floats(count, 2 * rows), lengths]
    inputs += [floats(count, 2, 3, seed=i) if initial else None for i in range(1 + (op == "LSTM"))]
    inputs += [floats(count, 9)] * peepholes
    return Case(op, inputs, {"hidden_size": 3, "direction": direction, **attributes}, 2 + (op == "LSTM"))


NATIVE = [
    *(recurrent(op, direction) for op in ("RNN", "LSTM") for direction in ("forward", "reverse", "bidirectional")),
    recurrent("GRU", "bidirectional", linear_before_reset=1),
    recurrent("RNN", activations=["Relu"]),
    recurrent("LSTM", initial=False),
]
OTHERS = [
    *(recurrent(op, "bidirectional", ints(3, 5, dtype=np.int32)) for op in GATES),
    recurrent("LSTM", "reverse", ints(0, 2, dtype=np.int32)),
    *(recurrent(op, clip=0.7) for op in GATES),
    recurrent("GRU", "reverse"),
    recurrent("LSTM", "bidirectional", peepholes=True),
    recurrent("LSTM", input_forget=1),
    recurrent(
        "LSTM", activations=["HardSigmoid", "LeakyRelu", "Softsign"], activation_alpha=[0.3, 0.1], activation_beta=[0.4]
    ),
    recurrent("GRU", activations=["Sigmoid", "ScaledTanh"], activation_alpha=[2.0], activation_beta=[0.5]),
]


@pytest.mark.parametrize("case", NATIVE + OTHERS, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


@pytest.mark.parametrize("case", NATIVE, ids=str)
def test_is_a_layer_where_that_is_exact(case, tmp_path):
    module = convert(case.model("constants")[0], tmp_path).load()
    assert [type(layer) for layer in module.children()] == [getattr(nn, case.op)]


@pytest.mark.parametrize("form", ["inputs", "constants"])
def test_batch_first_layout(form, tmp_path):
    # ONNX Runtime lacks this layout, so it runs the transposed problem.
    case = recurrent("LSTM", "bidirectional")
    y, h, c = run_onnxruntime(*case.model())
    case.attributes["layout"] = 1
    for slot in (0, 5, 6):
        case.inputs[slot] = case.inputs[slot].swapaxes(0, 1)
    model, inputs = case.model(form)
    expected = [y.transpose(2, 0, 1, 3), h.swapaxes(0, 1), c.swapaxes(0, 1)]
    assert_same(run_module(convert(model, tmp_path).load(), inputs), expected)

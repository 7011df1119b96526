from dataclasses import replace

import numpy as np
import pytest
import torch
from support import Case, assert_same, check, check_case, convert, floats, ints, run_module, run_onnxruntime
from torch import nn

import nnferry
from nnferry.values import to_numpy, to_torch

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, direction="forward", lengths=None, peepholes=False, initial=True, **attributes):
    count, rows = 1 + (direction == "bidirectional"), 3 * GATES[op]
    inputs = [floats(5, 2, 4), floats(count, rows, 4), floats(count, rows, 3), floats(count, 2 * rows), lengths]
    inputs += [floats(count, 2, 3, seed=i) if initial else None for i in range(1 + (op == "LSTM"))]
    inputs += [floats(count, 9)] * peepholes
    return Case(op, inputs, {"hidden_size": 3, "direction": direction, **attributes}, 2 + (op == "LSTM"))


LENGTHS = [(3, 5), (5, 5), (0, 2)]
HARD = {"activation_alpha": [0.25, 0.2], "activation_beta": [0.4, 0.5]}
NATIVE = [
    *(recurrent(op, direction) for op in ("RNN", "LSTM") for direction in ("forward", "reverse", "bidirectional")),
    recurrent("GRU", "bidirectional", linear_before_reset=1),
    recurrent("RNN", activations=["Relu"]),
    recurrent("LSTM", initial=False),
    *(recurrent(op, "bidirectional", ints(*lengths, dtype=np.int32)) for op in ("RNN", "LSTM") for lengths in LENGTHS),
    recurrent("GRU", lengths=ints(4, 0, dtype=np.int32), linear_before_reset=1),
]
OTHERS = [
    *(recurrent(op, "bidirectional", ints(3, 5, dtype=np.int32), clip=2.0) for op in GATES),
    recurrent("LSTM", "bidirectional", activations=["HardSigmoid", "Tanh", "Tanh"] * 2, **HARD),
    recurrent("LSTM", peepholes=True, activations=["HardSigmoid", "Relu", "Sigmoid"], **HARD),
    *(recurrent("GRU", activations=["HardSigmoid", "Relu"], linear_before_reset=flag, **HARD) for flag in (0, 1)),
    recurrent("RNN", activations=["HardSigmoid"], **HARD),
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


@pytest.mark.parametrize("case", OTHERS, ids=str)
def test_any_other_is_a_module_with_its_own_weights(case, tmp_path):
    model, inputs = case.model("constants")
    module = convert(model, tmp_path).load()
    (layer,) = module.children()
    assert (type(layer).__name__, isinstance(layer, nn.RNNBase)) == (case.op, False)
    assert {"weight_ih", "weight_hh", "bias"} <= set(layer.state_dict())
    # With a gradient it does not work in place.
    results = module(*to_torch(inputs))
    assert_same(to_numpy([each.detach() for each in results]), run_onnxruntime(model, inputs))
    results[0].square().sum().backward()
    assert all(each.grad.abs().max() > 0 for each in layer.parameters())
    with torch.no_grad():
        assert not module(*to_torch(inputs))[1].is_inference()
    traced = torch.fx.symbolic_trace(nnferry.convert(model))
    assert torch.equal(traced(*to_torch(inputs))[0], results[0])


@pytest.mark.parametrize("case", OTHERS, ids=str)
def test_a_single_sequence(case, tmp_path):
    first = {0: np.s_[:, :1], 4: np.s_[:1], 5: np.s_[:, :1], 6: np.s_[:, :1]}
    inputs = [each if each is None else each[first.get(slot, ...)] for slot, each in enumerate(case.inputs)]
    model, inputs = replace(case, inputs=inputs).model("constants")
    check(model, tmp_path, inputs)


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

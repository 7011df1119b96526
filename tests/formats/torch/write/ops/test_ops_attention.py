"""Attention and its kin. ONNX's reference evaluator judges what ONNX Runtime cannot run."""

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from support import (
    FORMS,
    Case,
    assert_passes_ruff,
    assert_same,
    check_case,
    convert,
    floats,
    ints,
    run_module,
    source_of,
)

import nnferry
from nnferry.values import to_torch

Q, K, V = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
PACKED = [floats(2, 3, 32), floats(2, 5, 16), floats(2, 5, 12)]
HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
PAST = [floats(2, 2, 2, 8), floats(2, 2, 2, 6)]
BLIND = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool)
TABLES = [floats(9, 2), floats(9, 2, seed=1), ints([0, 8, 2], [5, 4, 3])]

CASES = [
    Case("Attention", [Q, K, V], {"is_causal": 1, "scale": 0.7}, opset=23),
    Case("Attention", [*PACKED, floats(2, 1, 3, 7), *PAST], {**HEADS, "is_causal": 1}, outputs=3, opset=23),
    Case("Attention", [Q, K, V, floats(3, 5)], {"softcap": 1.5, "qk_matmul_output_mode": 2}, opset=23),
    Case("Attention", [Q, K, V, BLIND], opset=24),
    Case("Attention", [Q, K, V, None, None, None, ints(5, 4)], opset=24),
    Case("RotaryEmbedding", [Q, *TABLES], {"rotary_embedding_dim": 4, "num_heads": 4}, opset=23),
    Case(
        "RotaryEmbedding",
        [PACKED[0], floats(2, 3, 4), floats(2, 3, 4, seed=1)],
        {"interleaved": 1, "num_heads": 4},
        opset=23,
    ),
]

REFERENCE_CASES = [
    Case("Attention", [Q, K, V, floats(4, 3, 4), None, None, ints(2, 4)], {"is_causal": 1}, opset=24),
    Case("Attention", [Q, K, V, BLIND], {"qk_matmul_output_mode": 3, "softmax_precision": 11}, outputs=4, opset=25),
    Case("Attention", [Q, K, V, None, *PAST], {"left_window_size": 1, "right_window_size": 2}, outputs=3, opset=25),
    Case("Attention", [Q, K, V, floats(3, 1)], opset=24),
    Case("Attention", [Q, K, V], HEADS, opset=24),
    Case("CausalConvWithState", [floats(2, 3, 2), floats(3, 1, 4), floats(3)], {"activation": "silu"}, 2, opset=27),
    Case(
        "CausalConvWithState", [floats(2, 3, 5), floats(3, 1, 3), None, floats(2, 3, 4)], {"dilation": 2}, 2, opset=29
    ),
    Case(
        "GroupedMatMul",
        [floats(3, 4), floats(5, 6, 4), ints([4, 0], [2, 2], [0, 1]), floats(5, 6)],
        {"transB": 1},
        opset=29,
    ),
    Case(
        "LogCumSumExp",
        [np.float32([[-np.inf, -np.inf, 1, 200, 2], [0, np.inf, np.inf, np.nan, 1]])],
        {"axis": -1},
        opset=29,
    ),
    *(
        Case(
            "LinearAttention",
            [floats(2, 5, 32), *PACKED[1:], floats(2, 2, 8, 6), -np.abs(floats(2, 5, 2)), floats(2, 5, 1) / 9],
            HEADS,
            outputs=2,
            opset=opset,
        )
        for opset in (27, 29)
    ),
]

MALFORMED = [
    Case("Attention", PACKED, opset=23),
    Case("Attention", [Q, K, V, None, PAST[0]], opset=23),
    Case("Attention", [Q, K, V], {"qk_matmul_output_mode": 4}, opset=25),
    Case("RotaryEmbedding", [Q, *TABLES], {"rotary_embedding_dim": 3}, opset=23),
]


def run_reference(model, inputs):
    return ReferenceEvaluator(model).run(
        None, {each.name: x for each, x in zip(model.graph.input, inputs, strict=True)}
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    check_case(case, tmp_path)


@pytest.mark.parametrize("case", REFERENCE_CASES, ids=str)
def test_matches_the_reference(case, tmp_path):
    packages = []
    for form in FORMS:
        model, inputs = case.model(form)
        packages.append(convert(model, tmp_path))
        assert_same(run_module(packages[-1].load(), inputs), run_reference(model, inputs))
    assert_passes_ruff(*packages)


@pytest.mark.parametrize("case", MALFORMED, ids=str)
def test_refuses(case, tmp_path):
    with pytest.raises(nnferry.Refusal):
        convert(case.model()[0], tmp_path)


def test_plain_attention_is_a_native_call(tmp_path):
    assert "F.scaled_dot_product_attention(" in source_of(convert(CASES[0].model()[0], tmp_path))


def test_the_first_version_broadcasts_a_mask_of_one_column(tmp_path):
    column = np.array([[True], [False], [True]])
    model, inputs = Case("Attention", [Q, K, V, column], opset=23).model()
    expected = run_reference(*Case("Attention", [Q, K, V, column.repeat(5, 1)], opset=23).model())
    assert_same(run_module(convert(model, tmp_path).load(), inputs), expected)


@pytest.mark.parametrize("inputs", [PACKED, [Q, K, V]], ids=["packed", "by_head"])
def test_unknown_ranks(inputs, tmp_path):
    model, _ = Case("Attention", inputs, HEADS, opset=24).model()
    for declared in model.graph.input:
        declared.type.tensor_type.ClearField("shape")
    assert_same(run_module(convert(model, tmp_path).load(), inputs), run_reference(model, inputs))


@pytest.mark.parametrize("attributes", [{}, {"softcap": 2.0}], ids=["fused", "step_by_step"])
def test_a_query_that_sees_no_key_keeps_gradients_finite(attributes, tmp_path):
    model, inputs = Case("Attention", [Q, K, V, BLIND], attributes, opset=25).model("constants")
    package = convert(model, tmp_path)
    query = to_torch(inputs)[0].double().requires_grad_()
    package.load().double()(query).sum().backward()
    assert query.grad.isfinite().all()
    assert (query.grad.abs().sum((0, 1, 3)) > 0).tolist() == [True, False, True]
    assert package.load("meta")(torch.empty(Q.shape, device="meta")).shape == (2, 4, 3, 6)


def flex_model(score_mod):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 24, "ai.onnx.preview": 1]>
        g (float[b, 4, n, 8] q, float[b, 2, m, 8] k, float[b, 2, m, 6] v, float[n, m] bias) => (float[b, 4, n, 6] y) {{
            y = ai.onnx.preview.FlexAttention <
                scale = 0.4,
                score_mod = scores (float[?, ?, ?, ?] s) => (float[?, ?, ?, ?] t) {{ t = {score_mod} }},
                prob_mod = weights (float[?, ?, ?, ?] p) => (float[?, ?, ?, ?] r) {{ r = Mul(p, p) }}
            > (q, k, v)
        }}""")


def test_flex_attention_runs_its_graphs_on_outer_values(tmp_path):
    bias = floats(3, 5)
    weights = np.exp(0.4 * Q @ K.repeat(2, 1).swapaxes(2, 3) + bias)
    expected = (weights / weights.sum(-1, keepdims=True)) ** 2 @ V.repeat(2, 1)
    assert_same(run_module(convert(flex_model("Add(s, bias)"), tmp_path).load(), [Q, K, V, bias]), [expected])


def test_flex_attention_refuses_a_graph_that_changes_the_type(tmp_path):
    with pytest.raises(nnferry.Refusal, match="one of its graphs"):
        convert(flex_model("IsNaN(s)"), tmp_path)

"""Operators on sequences with a LoD, and ranks that Paddle decides at run time, against Paddle."""

import numpy as np
import onnx
import pytest
import torch
from frameworks import python_of
from paddle_judge import Row, cases, check_model
from support import assert_same, convert, floats, ints, real_models, run_module, run_onnxruntime, source_of

import nnferry
from nnferry.verify import verify


def offsets(*lengths):
    return np.cumsum([0, *lengths]).astype(np.int32)


def tokens(*shape, high=4):
    return np.random.default_rng(list(shape)).integers(0, high, shape)


def on_sequences(code, make=lambda rows: floats(rows, 4), takes_empty=True, **options):
    """`s` holds sequences of other lengths in each run, and then a lone one."""
    ragged = Row(
        f"s = op('lod_reset', dict(X=x, Y=y), 'Out:{make(1).dtype}')\n{code}",
        make(9),
        offsets(2, 4, 3),
        free={"x": (0,), "y": (0,)},
        again=[make(7), offsets(1, 0, 5, 1) if takes_empty else offsets(1, 6)],
        **options,
    )
    lone = f"s = op('lod_reset', dict(X=x), 'Out:{make(1).dtype}', target_lod=[0, 5])\n{code}"
    return [ragged, Row(lone, make(5), **options)]


def column(rows):
    return tokens(rows, 1)


def pooled(name, kind="SUM", dtype="float32"):
    """Shows a result's LoD."""
    return (
        f"op('sequence_pool', dict(X={name}.astype('{dtype}')), 'Out _MaxIndex:int32', pooltype='{kind}', is_test=True)"
    )


LSTM = "'Hidden _Cell _BatchGate _BatchCellPreAct'"
GRU = "'Hidden _BatchGate _BatchResetHiddenPrev _BatchHidden'"
PROJECTED = "op('mul', dict(X=s, Y=weight(4, {0}))) + weight({0})"
STATE = f"{pooled('s')}[:, :3].tanh()"


def lstm(settings="", gates=None, biases=21, more="", results=LSTM):
    operands = f"Input={gates or PROJECTED.format(12)}, Weight=weight(3, 12), Bias=weight(1, {biases}){more}"
    return f"op('lstm', dict({operands}), {results}, {settings})"


def gru(settings="", gates=None, more=", Bias=weight(1, 9)"):
    operands = f"Input={gates or PROJECTED.format(9)}, Weight=weight(3, 9){more}"
    return f"op('gru', dict({operands}), {GRU}, is_test=True, {settings})"


CELLS = [
    lstm(),
    lstm("use_peepholes=False, is_reverse=True", biases=12),
    lstm("cell_activation='relu', candidate_activation='sigmoid'", more=f", H0={STATE}, C0={STATE} * 2"),
    lstm("is_reverse=True", more=f", H0={STATE}, C0={STATE} * 2", results=LSTM.replace("_Cell ", "Cell ")),
    lstm("candidate_activation='identity', use_peepholes=False", "paddle.concat([s, -s, s * s], 1)", 12),
    f"g = {PROJECTED.format(12)}\n{lstm(gates='g')}, g",
    gru(),
    gru("is_reverse=True, origin_mode=True, activation='relu'", more=f", H0={STATE}"),
    gru("is_reverse=True, gate_activation='tanh'", more=f", H0={STATE}, Bias=weight(1, 9)"),
    gru("origin_mode=True", f"({PROJECTED.format(9)}).tanh()"),
    (
        "op('fusion_gru', dict(X=s, WeightX=weight(4, 9), WeightH=weight(3, 9), Bias=weight(1, 9)),"
        " 'Hidden _XX _ReorderedH0 _BatchedInput _BatchedOut', is_reverse=True)"
    ),
    (
        "op('fusion_lstm', dict(X=s, WeightX=weight(4, 12), WeightH=weight(3, 12), Bias=weight(1, 21)),"
        " 'Hidden _Cell _XX _BatchedInput _BatchedHidden _BatchedCell _ReorderedH0 _ReorderedC0 _CheckedCell')"
    ),
]
ON_ROWS = [
    (
        "[op('sequence_pool', dict(X=s), 'Out _MaxIndex:int32', pooltype=kind, pad_value=2.5, is_test=True)"
        " for kind in 'SUM AVERAGE SQRT MAX FIRST LAST'.split()]"
    ),
    "op('sequence_softmax', dict(X=op('mul', dict(X=s, Y=weight(4, 1)))))",
    (
        "[op('sequence_conv', dict(X=s, Filter=weight(4 * length, 3)), contextLength=length, contextStart=start)"
        " for length, start in [(3, -1), (2, 0), (1, 1), (2, -3)]]"
    ),
    "op('row_conv', dict(X=s, Filter=weight(3, 4)))",
    "op('sequence_reverse', dict(X=s), 'Y')",
    f"r = op('sequence_reshape', dict(X=s), new_dim=2)\nr, {pooled('r')}",
    f"r = op('sequence_concat', dict(X=[s, op('sequence_reverse', dict(X=s), 'Y')]))\nr, {pooled('r')}",
    f"r = paddle.concat([s, -s])\n{pooled('r')}",
    f"op('sequence_expand', dict(X={pooled('s')}, Y=s)), op('sequence_expand_as', dict(X={pooled('s')}, Y=s))",
    "op('fill_constant_batch_size_like', dict(Input=s), shape=[-1, 2], value=3.0, dtype=5)",
    (
        "[op('sequence_pad', dict(X=s, PadValue=weight(size)), 'Out Length:int64', padded_length=steps)"
        " for size, steps in [(1, -1), (4, 7)]]"
    ),
    (
        "p, n = op('sequence_pad', dict(X=s, PadValue=weight(1)), 'Out Length:int64')\n"
        f"r = op('sequence_unpad', dict(X=p * 2, Length=n))\nr, {pooled('r')}"
    ),
    "op('crf_decoding', dict(Emission=s, Transition=weight(6, 4)), 'ViterbiPath:int64')",
    (
        "op('crf_decoding', dict(Emission=s, Transition=weight(6, 4), "
        "Label=op('lod_reset', dict(X=s.argmax(1, True), Y=s), 'Out:int64')),"
        " 'ViterbiPath:int64')"
    ),
]
ON_TOKENS = [
    "op('sequence_enumerate', dict(X=s), 'Out:int64', win_size=3, pad_value=7)",
    f"r = op('sequence_erase', dict(X=s), 'Out:int64', tokens=[0, 2])\nr, {pooled('r')}",
    f"r = op('ctc_align', dict(Input=s), 'Output:int64', blank=1)\nr.desc.set_lod_level(1)\nr, {pooled('r')}",
    "op('ctc_align', dict(Input=s), 'Output:int64', blank=0, merge_repeated=False)",
    "op('ctc_align', dict(Input=s * 0), 'Output:int64', blank=0)",
    f"op('sequence_scatter', dict(X={pooled('s')}.tile([1, 4]), Ids=s, Updates=s.astype('float32') + 1))",
]
BOXES = np.float32([[0, 0, 9, 9], [2, 1, 30, 7], [-4, 3, 8, 12], [1, 1, 5, 5]])
TWO_IMAGES = "b = op('lod_reset', dict(X=y), target_lod=[0, 1, 4])\n"
OTHERS = [
    Row(
        "s = op('lod_reset', dict(X=x), target_lod=[0, 2, 3, 6])\n"
        "r = op('sequence_expand', dict(X=s, Y=op('lod_reset', dict(X=x), target_lod=[0, 3, 4, 6])))"
        + f"\nr, {pooled('r')}",
        floats(6, 2),
    ),
    Row(
        "s = op('lod_reset', dict(X=x), target_lod=[0, 4, 9])\n"
        f"r = op('sequence_slice', dict(X=s, Offset=y, Length=z))\nr.desc.set_lod_level(1)\nr, {pooled('r')}",
        floats(9, 2),
        ints(1, 2).reshape(2, 1),
        ints(2, 3).reshape(2, 1),
    ),
    Row(
        "s = op('im2sequence', dict(X=x), kernels=[2, 1])\n"
        f"h = {lstm('is_reverse=True')}\nh, op('ctc_align', dict(Input=h.topk(1)[1]), 'Output:int64', blank=2)",
        floats(2, 2, 2, 6),
        free=(0, 3),
        again=[floats(3, 2, 2, 4)],
    ),
    Row(
        "op('crf_decoding', dict(Emission=x, Transition=weight(6, 4), Length=y), 'ViterbiPath:int64')",
        floats(3, 5, 4),
        ints(4, 1, 3),
        pir="C.crf_decoding(x, weight(6, 4), None, y)",
    ),
    Row(
        "op('ctc_align', dict(Input=x, InputLength=y), 'Output:int64 OutputLength:int64', padding_value=9)",
        tokens(3, 7),
        ints(7, 0, 4).reshape(3, 1),
        pir="C.ctc_align(x, y, 0, True, 9)",
    ),
    Row(
        TWO_IMAGES + "op('roi_align', dict(X=x, ROIs=b), pooled_height=2, pooled_width=2, aligned=False),"
        " op('box_clip', dict(Input=b, ImInfo=z), 'Output')",
        floats(2, 3, 12, 12),
        BOXES,
        np.float32([[8, 9, 1], [20, 14, 2]]),
    ),
]
SQUEEZES = [
    Row(code, floats(2, 3, 1, 1), free=(0, 2, 3), again=[floats(*shape)])
    for code in (
        "x.squeeze([2, 3])",
        "F.softmax(x.squeeze(), -1).squeeze() * 2",
        "(x.squeeze(0).squeeze([-1]) + 1).exp(), x.squeeze([0, -2]).reshape([-1])",
    )
    for shape in [(1, 3, 4, 1), (2, 3, 2, 5)]
]
ROWS = [
    *(row for code in CELLS for row in on_sequences(code, takes_empty=False)),
    *(
        row
        for code in ON_ROWS
        for row in on_sequences(code, takes_empty="expand" not in code and "row_conv" not in code)
    ),
    *(row for code in ON_TOKENS for row in on_sequences(code, column)),
    *OTHERS,
    *SQUEEZES,
]


@pytest.mark.parametrize("case", cases(ROWS))
def test_rows(case, tmp_path):
    case.check(tmp_path, (None,) if "scatter" in case.row.code["legacy"] else (11, None))


GUESSED = Row("x.squeeze(1).sum(1)", floats(2, 1, 3), free=(1,), only="legacy")


@pytest.mark.parametrize("case", cases([GUESSED]))
def test_a_size_that_is_taken_to_be_one_is_checked(case, tmp_path):
    module = case.check(tmp_path).load()
    with pytest.raises(RuntimeError):
        module(torch.ones(2, 4, 3))


CODE = f"h = {gru()}\n{pooled('h', 'LAST')}, op('ctc_align', dict(Input=h.topk(1)[1]), 'Output:int64')"
FED = Row(
    f"x.desc.set_lod_level(1)\ns = x\n{CODE}",
    floats(9, 4),
    free=(0,),
    like=f"s = op('lod_reset', dict(X=x), target_lod=[0, 2, 6, 9])\n{CODE}",
)


@pytest.mark.parametrize("case", cases([FED]))
def test_lengths_as_an_input(case, tmp_path):
    (expected,), inputs = case.answers(), [floats(9, 4), ints(2, 4, 3)]
    nnferry.export(case.path(), tmp_path / "batch.onnx", lengths=True)
    assert [each.name for each in onnx.load(tmp_path / "batch.onnx").graph.input] == ["x", "x_lengths"]
    module = convert(case.path(), tmp_path, lengths=True).load()
    for *results, lengths in (run_onnxruntime(tmp_path / "batch.onnx", inputs), run_module(module, inputs)):
        assert_same(results, expected)
        assert (len(lengths), lengths.sum()) == (3, len(expected[1]))
    assert verify(case.path(), tmp_path / "batch.onnx", lengths=True, paddle_python=python_of("paddle2")).same


@pytest.mark.parametrize("lengths", [False, True])
def test_lac_segments_as_paddle_does(lengths, tmp_path):
    source = real_models("..", "zoo", "paddle", "lac_seg")
    words = {"words": np.random.default_rng(0).integers(0, 3000, (60, 1))}
    words |= {"words_lengths": ints(25, 1, 34)} if lengths else {}
    for out in (tmp_path / "lac", tmp_path / "lac.onnx"):
        nnferry.export(source, out, lengths=lengths)
        assert verify(source, out, words, lengths=lengths, paddle_python=python_of("paddle2")).same


def test_lacs_recurrent_layers_train(tmp_path):
    package = convert(real_models("..", "zoo", "paddle", "lac_seg"), tmp_path, outputs=["fc_4.tmp_1"])
    assert "ops.GRU(" in source_of(package)
    model = package.load().train()
    model(torch.arange(20).unsqueeze(1)).square().mean().backward()
    assert all(each.grad.abs().sum() > 0 for each in model.parameters())


@pytest.mark.parametrize("name", ["mtcnn_pnet", "mtcnn_pnet_fluid"])
@pytest.mark.parametrize("out", ["package", "model.onnx"])
def test_pnet_takes_crops_and_images(name, out, tmp_path):
    source = real_models("..", "zoo", "paddle", name)
    nnferry.export(source, tmp_path / out)
    (image,) = (each["name"] for each in nnferry.inspect(source)["inputs"])
    for shape in [(4, 3, 12, 12), (1, 3, 40, 57)]:
        assert verify(source, tmp_path / out, {image: floats(*shape)}, paddle_python=python_of("paddle2")).same


@pytest.mark.parametrize("name", ["lod_crnn", "lod_gru_crf", "yoloe_r_polygon_nms", "dcn_matrixnms_opset11"])
def test_reported_models(name, tmp_path):
    folder = real_models("..", "faults", "paddle", name)
    inputs, outputs = (list(np.load(folder / file).values()) for file in ("in_0.npz", "out_0.npz"))
    check_model(folder, [inputs], [outputs], tmp_path, (11, 17))


UNCONVERTED = Row(
    "s = op('lod_reset', dict(X=x), target_lod=[0, 4])\n"
    "t = op('lod_rank_table', dict(X=s), 'Out')\n"
    "t.desc.set_type(paddle.base.core.VarDesc.VarType.LOD_RANK_TABLE)\n"
    "r = op('reorder_lod_tensor_by_rank', dict(X=s, RankTable=t))\n"
    "op('sequence_conv', dict(X=r, Filter=weight(12, 2)), contextLength=3, contextStride=1, paddingTrainable=False)",
    floats(4, 4),
    like="x",
)


@pytest.mark.parametrize("case", cases([UNCONVERTED]))
def test_each_operator_without_a_converter_is_listed(case):
    listed = [problem["operator"] for problem in nnferry.inspect(case.path())["problems"]]
    assert listed == ["lod_rank_table", "reorder_lod_tensor_by_rank"]

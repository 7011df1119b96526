"""Whole MXNet networks, as ONNX and as PyTorch, against MXNet. NNFERRY_FULL_SIZE=1 adds the rest of Gluon's zoo."""

import os
import shutil

import numpy as np
import pytest
import torch
from mxnet_judge import Row, check_row, judge, table_test
from support import assert_passes_ruff, assert_same, convert, floats, real_models, run_module, source_of

# The smallest of each family, on the smallest image that it takes.
ZOO = {
    "alexnet": 67,
    "densenet121": 224,
    "inceptionv3": 299,
    "mobilenet0.25": 64,
    "mobilenetv2_0.25": 64,
    "resnet18_v1": 64,
    "resnet18_v2": 64,
    "squeezenet1.1": 224,
    "vgg11_bn": 32,
}
if os.environ.get("NNFERRY_FULL_SIZE") == "1":
    ZOO |= {f"vgg{depth}{norm}": 64 for depth in (11, 13, 16, 19) for norm in ("", "_bn")}
    ZOO |= {f"resnet{depth}_v{version}": 224 for depth in (18, 34, 50, 101, 152) for version in (1, 2)}
    ZOO |= {f"mobilenet{version}{width}": 224 for version in ("", "v2_") for width in (0.25, 0.5, 0.75, 1.0)}
    ZOO |= dict.fromkeys(["alexnet", "densenet161", "densenet169", "densenet201", "squeezenet1.0", "vgg16"], 224)


@pytest.mark.parametrize("name", ZOO)
def test_zoo(name, tmp_path):
    code = f"G.model_zoo.vision.get_model('{name}')(x)"
    row = Row(code, [(2, 3, ZOO[name], ZOO[name])], forms="bare", tolerance=1e-4, root=tmp_path)
    judge([row])
    ((_, [logits]),) = row.answers()[2]
    assert np.abs(logits[0] - logits[1]).max() > 1e-3 * np.abs(logits).max(), "the image hardly matters"
    assert_passes_ruff(check_row(row, tmp_path))
    shutil.rmtree(tmp_path)


CHECKPOINTS = {
    "mtcnn-det1": ((1, 3, 12, 12), (2, 3, 57, 40)),
    "mtcnn-det2": ((1, 3, 24, 24), (5, 3, 24, 24)),
    "lffd-license-plate-small": ((1, 3, 160, 160), (2, 3, 131, 200)),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_real_checkpoint(name, tmp_path):
    folder = real_models("mxnet", name)
    files = (*folder.glob("*.json"), *folder.glob("*.params"))
    scale, shift = (60, 127) if "lffd" in name else (0.5, 0)
    images = [[floats(*shape) * scale + shift] for shape in CHECKPOINTS[name]]
    row = Row(name, *images, forms="fixed bare", tolerance=1e-4, files=files, names=("data",))
    judge([row])
    assert_passes_ruff(check_row(row, tmp_path))
    inputs, expected = row.answers()[2][1]
    assert_same(run_module(convert(folder, tmp_path).load(), inputs), expected, 1e-4)


FACE = """\
block = lambda h, n: S.LeakyReLU(S.BatchNorm(S.Convolution(h, kernel=(3, 3), pad=(1, 1), stride=(n, n), num_filter=8, \
no_bias=True), fix_gamma=False, eps=2e-5), act_type='prelu'); \
h = block((x - 127.5) * 0.0078125, 2); h = h + block(S.BatchNorm(h), 1); \
S.L2Normalization(S.BatchNorm(S.FullyConnected(S.Dropout(h, p=0.4), num_hidden=16), fix_gamma=True))"""
PYRAMID = """\
conv = lambda h, n, stride: S.Convolution(h, kernel=(3, 3), pad=(1, 1), stride=(stride, stride), num_filter=n); \
a = S.relu(conv(x, 4, 2)); b = conv(a, 4, 2); \
h = a + S.Crop(S.UpSampling(b, scale=2, sample_type='nearest'), a); \
S.SoftmaxActivation(conv(h, 4, 1).reshape((0, 2, -1, 0)), mode='channel').reshape((0, 4, -1, 0))"""
READER = """\
h = S.Pooling(S.relu(S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4)), kernel=(2, 2), stride=(2, 2)); \
h = G.rnn.LSTM(8, 2, bidirectional=True, input_size=16)(h.reshape((0, -3, 0)).transpose((2, 0, 1))); \
S.softmax(G.nn.Dense(11, flatten=False)(h))"""
DETECTOR = """\
head = lambda h, n: S.flatten(S.Convolution(h, kernel=(3, 3), pad=(1, 1), num_filter=n).transpose((0, 2, 3, 1))); \
a = S.relu(S.Convolution(x, kernel=(3, 3), stride=(4, 4), num_filter=4)); \
maps = [a, S.Pooling(a, kernel=(2, 2), stride=(2, 2), pooling_convention='full')]; \
classes = S.concat(*[head(h, 8) for h in maps]).reshape((0, -1, 4)).transpose((0, 2, 1)); \
anchors = S.concat(*[S.flatten(C.MultiBoxPrior(h, sizes=(0.3, 0.5))) for h in maps]).reshape((0, -1, 4)); \
C.MultiBoxDetection(S.SoftmaxActivation(classes, mode='channel'), S.concat(*[head(h, 8) for h in maps]), anchors)"""
ENCODER = """\
h = G.nn.Embedding(20, 8)(x).swapaxes(0, 1); \
h = S.LayerNorm(S.broadcast_add(h, S.Embedding(C.arange_like(h, axis=0), input_dim=9, output_dim=8).expand_dims(1))); \
p = G.nn.Dense(24, flatten=False)(h); \
h = h + C.interleaved_matmul_selfatt_valatt(p, S.softmax(C.interleaved_matmul_selfatt_qk(p, heads=2)), heads=2); \
G.nn.GELU()(G.nn.Dense(5, flatten=False)(h))"""
TOKENS = np.arange(14, dtype=np.float32)

test_network_of_a_common_kind = table_test(
    [
        Row(FACE, [floats(2, 3, 8, 8) * 99], [floats(1, 3, 8, 8) * 99], forms="fixed bare"),
        Row(PYRAMID, [(1, 3, 16, 16)], [(2, 3, 13, 18)], forms="fixed bare"),
        Row(READER, [(2, 1, 8, 20)], [(1, 1, 8, 14)], forms="fixed bare"),
        Row(DETECTOR, [(2, 3, 19, 19)], [(1, 3, 15, 24)], forms="fixed bare"),
        Row(ENCODER, [TOKENS.reshape(2, 7)], [TOKENS[:9].reshape(3, 3)], forms="fixed bare"),
    ]
)


def test_layers_become_modules_that_train(tmp_path):
    row = Row(FACE, [(2, 3, 8, 8)], forms="bare")
    judge([row])
    package = check_row(row, tmp_path)
    module = package.load()
    kinds = {type(each) for each in module.modules()}
    assert {torch.nn.Conv2d, torch.nn.BatchNorm2d, torch.nn.PReLU, torch.nn.Linear} <= kinds, source_of(package)
    module(torch.randn(2, 3, 8, 8))[:, 0].sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_only_what_the_params_hold_is_trained(tmp_path):
    row = Row(
        "[C.MultiBoxPrior(x, sizes=(0.2, 0.5)), S.Embedding(y, input_dim=5, output_dim=3)]", [(1, 1, 3, 4), TOKENS]
    )
    judge([row])
    package = check_row(row, tmp_path)
    assert [tuple(each.shape) for each in package.load().parameters()] == [(5, 3)]
    assert "ops.wrap" not in source_of(package)


def test_a_reported_proposal_network(tmp_path):
    folder = real_models("..", "faults", "mxnet", "multiproposal")
    inputs, outputs = (np.load(folder / file) for file in ("in_0.npz", "out_0.npz"))
    specs = [f"{name}:{','.join(map(str, value.shape))}" for name, value in inputs.items()]
    module = convert(folder, tmp_path, inputs=specs).load()
    assert_same(run_module(module, list(inputs.values())), list(outputs.values()))

"""Seeded chains of MXNet's operators, as ONNX and as PyTorch, against MXNet. NNFERRY_SWEEP=N runs N."""

import numpy as np
from chains import COUNT, draw_chain, tally
from mxnet_judge import Row, check_row, judge

import nnferry

WINDOW = "kernel=({1..3}, {1..3}), stride=({1..3}, {1..2}), pad=({0..1}, {0..1})"
STEPS = [
    f"S.Convolution(t, {WINDOW}, dilate=({{1..2}}, 1), num_filter=4, num_group={{1|2}}, no_bias={{True|False}})",
    f"S.Deconvolution(t, {WINDOW}, adj=({{0|0|1}}, 0), num_filter=4, num_group={{1|2}}, no_bias={{True|False}})",
    (
        f"S.Pooling(t, {WINDOW}, pool_type={{'max'|'avg'|'sum'}}, pooling_convention={{'valid'|'full'}},"
        " count_include_pad={True|False})"
    ),
    "S.Pooling(t, kernel=(2, 2), stride=({1..2}, 2), pool_type='lp', p_value={1..2})",
    "S.Pooling(t, kernel=(1, 1), global_pool=True, pool_type={'max'|'avg'|'sum'})",
    "C.AdaptiveAvgPooling2D(t, output_size=({1..6}, {1..6}))",
    (
        "C.BilinearResize2D(t, {height={1..9}, width={2..9}|scale_height={2|1.5}, scale_width={0.5|2}},"
        " align_corners={True|False})"
    ),
    "S.UpSampling(t, scale={1..3}, sample_type='nearest')",
    "S.pad(t, {'constant', constant_value=2|'edge'|'reflect'}, pad_width=(0, 0, 0, 0, {0..1}, {0..2}, {0..1}, 1))",
    "S.BatchNorm(t, fix_gamma={True|False}, eps={0.001|0.1})",
    "S.InstanceNorm(t)",
    "S.LayerNorm(t, axis=1)",
    "S.L2Normalization(t, mode={'instance'|'channel'|'spatial'})",
    "S.LRN(t, nsize={1|3|5}, alpha=0.3)",
    "S.{depth_to_space|space_to_depth}(t, 2)",
    "S.Activation(t * 3, {'relu'|'sigmoid'|'tanh'|'softrelu'|'softsign'})",
    "S.LeakyReLU(t, act_type={'leaky'|'elu'|'selu'|'gelu'|'prelu'}, slope=0.3)",
    "S.{softmax|log_softmax|softmin}(t, axis=#, temperature={1|2.5})",
    "S.SoftmaxActivation(t, mode={'instance'|'channel'})",
    "S.broadcast_{add|sub|mul|maximum|hypot}(t, S.{mean|max|min|sum}(t, axis=#, keepdims=True))",
    "S.where(t > 0.25, t, S.flip(t, {0..3}))",
    "S.clip(t, -0.5, {0.7|2})",
    "S.slice(t, (None, None, {None|0|1|-2}, {None|-1}), (None, None, {None|-1|3}, None), (1, 1, {1|2|-1}, {1|-2}))",
    "S.slice_axis(t, {2|3|-1}, {0|1|-2}, {None|-1|2})",
    "S.slice_like(S.tile(t, (1, 1, 2, 2)), t, axes={(2,)|(2, 3)|(-1,)})",
    "S.Crop(t, h_w=({1..3}, 2), {center_crop=True|offset=(0, 1)})",
    "S.{transpose(t, (0, 1, 3, 2))|swapaxes(t, 0, 2)}",
    "S.concat(t, S.tanh(t), dim={0|2|3|-1})",
    "S.repeat(t, {1..3}, axis={0|2|-1})",
    "S.cumsum(t, axis=#)",
    "S.sort(t, axis=#, is_ascend={True|False})",
    "S.reshape(t, {(0, 0, -1, 1)|(0, 0, -3, 1)|(0, -4, 2, -1, -3)|(-4, 1, -1, -3, 0)|(-2,)})",
    "S.reshape(t, {(-1, 1, 0, 0)|(1, -3, 0, 0)}, reverse=True)",
    "S.BilinearSampler(t, S.slice_axis(t, 1, 0, 2))",
]
ENDINGS = [
    "S.{sum|mean|max|min|prod}(t, axis={None|#|(0, 2)|(-1, 1)}, keepdims={True|False}, exclude={True|False})",
    "S.norm(t, ord={1|2}, axis={None|#}, keepdims={True|False})",
    "S.{argmax|argmin}(x, axis={None|#}, keepdims={True|False})",
    "S.topk(t, axis={#|None}, k={1..2}, ret_typ='value', is_ascend={True|False})",
    "S.squeeze(S.slice_axis(t, 2, 0, 1), {2|-2})",
    "S.expand_dims(t, #)",
    "S.flatten(t)",
    "S.split(t, 2, axis={1|-3}, squeeze_axis=False)",
    "S.stack(t, -t, axis=#)",
    "S.take(t, w([0, 7, -2]), axis=#, mode={'clip'|'wrap'})",
    "S.pick(t, S.argmax(t, axis=1) * 0 + {0|1}, axis=1, keepdims={True|False}, mode={'clip'|'wrap'})",
    "S.{round|floor|ceil|trunc|rint|sign}(t * 3)",
    "S.broadcast_mod(S.round(t * 9), w([{2|-3}]))",
    "S.batch_dot(S.reshape(t, (-3, 0, 0)), S.reshape(t, (-3, 0, 0)), {transpose_a|transpose_b}=True)",
    "S.FullyConnected(S.transpose(t, (0, 2, 3, 1)), num_hidden=3, flatten=False, no_bias={True|False})",
    "S.SequenceReverse(t)",
    "S.diag(t, {-1..1}, {0..1}, {2..3})",
    "S.shape_array(t)",
    "S.one_hot(S.argmax(x, axis=#), 3)",
]


def row_of(seed):
    statements, (first, second), _ = draw_chain(seed, STEPS, ENDINGS)
    return Row("; ".join([*statements, "t"]), [first], [second], plain=True, tolerance=1e-4)


def test_chains(tmp_path):
    rows = [row_of(seed) for seed in range(COUNT or 80)]
    judge(rows)
    labels = {f"{seed}: {row.code} {row.inputs[0].shape} {row.again[0].shape}": row for seed, row in enumerate(rows)}

    def check(label):
        row = labels[label]
        if not row.is_answered():
            return "rejected by MXNet"
        if not all(each.size and np.isfinite(each).all() for _, outputs in row.answers()[2] for each in outputs):
            return "empty or not finite"
        try:
            check_row(row, tmp_path)
        except nnferry.Refusal as refusal:
            return f"refused: {refusal.problems[0].operator}: {refusal.problems[0].reason[:50]}"
        return "right"

    tally(labels, check)

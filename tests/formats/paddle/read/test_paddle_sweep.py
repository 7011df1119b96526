"""Seeded chains of Paddle's operators, as ONNX and as PyTorch, against Paddle. NNFERRY_SWEEP sets their number."""

import numpy as np
import pytest
from chains import COUNT, draw_chain, tally
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from paddle_judge import PaddleCase, Row, run_jobs

import nnferry

PADDING = "{0|1|[1, 0]|[0, 1, 2, 1]|'SAME'|'VALID'}"
SIZE = "{size=[{1..9}, {1..9}]|scale_factor={2|0.5|1.5|[1.3, 2.0]|0.7}|size=paddle.shape(t)[2:] + {1..3}}"
STEPS = [
    f"nn.Conv2D(t.shape[1], {{2|4}}, [{{1..3}}, {{1..3}}], {{1|2|[3, 1]}}, {PADDING}, {{1|1|2}}, {{1|2}})(t)",
    "nn.Conv2D(t.shape[1], 4, 3, padding=1, padding_mode={'reflect'|'replicate'|'circular'})(t)",
    f"nn.Conv2DTranspose(t.shape[1], 4, [{{1..4}}, {{2..3}}], {{1|2|[2, 3]}}, {PADDING}, groups={{1|2}})(t)",
    "nn.Conv2DTranspose(t.shape[1], 2, 3, 2, {0..1}, output_padding=1, dilation={1|2})(t)",
    f"F.max_pool2d(t, {{2|3|[1, 3]}}, {{1..3}}, {PADDING}, ceil_mode={{True|False}})",
    f"F.avg_pool2d(t, {{2|3|[1, 3]}}, {{1..3}}, {PADDING}, ceil_mode={{True|False}}, exclusive={{True|False}})",
    "F.adaptive_{avg|max}_pool2d(t, [{1..6}, {1..6}])",
    f"F.interpolate(t, {SIZE}, mode='nearest')",
    f"F.interpolate(t, {SIZE}, mode={{'bilinear'|'bicubic'}}, align_corners={{True|False}}, align_mode={{0|1}})",
    "F.pad(t, [{0..2}, {0..2}, {0..1}, {0..1}], {'constant', 1.5|'reflect'|'replicate'|'circular'})",
    "nn.{BatchNorm2D|InstanceNorm2D|PReLU}(t.shape[1])(t)",
    "nn.GroupNorm({1|2}, t.shape[1])(t)",
    "F.local_response_norm(t, {2..5}, 0.3)",
    "F.normalize(t, {1|2}, #)",
    "F.{pixel_shuffle|pixel_unshuffle|channel_shuffle}(t, 2)",
    "F.{relu|relu6|elu|selu|celu|gelu|silu|mish|hardswish|hardsigmoid|softplus|softsign|leaky_relu|tanhshrink}(t * 3)",
    "F.{softmax|log_softmax}(t, #)",
    "t {+|-|*} t.{mean|max|min|sum}(#, keepdim=True)",
    "paddle.{maximum|minimum|atan2}(t, weight(t.shape[1], 1, 1))",
    "paddle.where(t > 0.25, t, t.flip(#))",
    "t.clip({-0.5|None}, {0.7|2})",
    "t[:, :, {|1|-3|-20}:{|5|-1|99}:{1|1|2|3}, {|1|-2}:]",
    "t[..., {|-1|4}:{|0|-9}:{-1|-2}]",
    "t.transpose({[0, 1, 3, 2]|[2, 1, 0, 3]})",
    "paddle.concat([t, t.tanh()], #)",
    "t.roll({-7..7}, #)",
    "t.tile([{1..2}, 1, {1..2}, 1])",
    "t.cumsum(#)",
    "t.{tril|triu}({-2..2})",
    "t.sort(#, {True|False})",
    "t.repeat_interleave({1..3}, #)",
    "t.reshape({[0, 0, -1, 1]|[-1, 2, 1, paddle.shape(t)[3]]|[0, 0, 1, -1]})",
    "t.matmul(t, {transpose_x|transpose_y}=True)",
    "F.grid_sample(t, t[:, :2].transpose([0, 2, 3, 1]), 'bilinear', {'zeros'|'border'|'reflection'}, {True|False})",
]
ENDINGS = [
    "t.{sum|mean|max|min|logsumexp}({None|#|[0, 2]|[-1, 1]}, keepdim={True|False})",
    "t.{var|std}({None|1|[1, 3]}, {True|False})",
    "t.{argmax|argmin}({None|#}, keepdim={True|False})",
    "(t > 1).{any|all}({None|#})",
    "t.topk({1..2}, #, {True|False})[0]",
    "t.squeeze({None|#|[0, 2]|[2, 3]})",
    "t[:, :, :1].squeeze([0, 2]).tanh()",
    "t.unsqueeze([#, #])",
    "t.flatten({0..2}, {2|3|-1})",
    "t.split({2|[1, -1]}, {1|3})",
    "paddle.stack([t, -t], #)",
    "t[{0|-1}, :, {0|-1|None}]",
    "t.gather(paddle.zeros([2], 'int64'), {0..3})",
    "t.take_along_axis(t.argsort(3), 3)",
    "t.masked_select(t > {0|1|9})",
    "(t > 1).nonzero()",
    "(t * 3).{round|floor|ceil|trunc|sign}()",
    "(t * 9).astype({'int32'|'int64'}) {//|%} {2|-3}",
    "F.unfold(t, [{1..3}, 2], {1..2}, {0..1}, {1..2})",
    "t.diagonal({-1..1}, {0..1}, {2..3})",
    "paddle.einsum({'nchw,nchw->nc'|'nchw,ndhw->ncd'|'...w,...w->...'}, t, t)",
    "nn.{LSTM|GRU|SimpleRNN}(t.shape[1], 3, {1..2}, {'forward'|'bidirect'})(t.flatten(2).transpose([0, 2, 1]))[0]",
    "paddle.arange({0..2}, paddle.shape(t)[3], {1..3})",
]


def row_of(seed):
    statements, (first, second), rng = draw_chain(seed, STEPS, ENDINGS)
    free = rng.choice([(), (0, 2, 3), (0, 2, 3)])
    # The sizes show where a step before the last is empty.
    lines = ["sizes = []", *(f"{each}; sizes += [paddle.shape(t)]" for each in statements[:-1]), statements[-1]]
    return Row("\n".join([*lines, "t, sizes"]), first, free=free, again=[second] if free else None, tolerance=1e-4)


@pytest.mark.parametrize("format", ["legacy", "pir"])
def test_chains(format, tmp_path):
    chosen = {seed: PaddleCase(row_of(seed), format) for seed in range(COUNT or 60)}
    run_jobs({case.folder: case.job for case in chosen.values()}, format)
    labels = {
        f"{seed}: {case.row.code[format]!r} {case.row.shapes} {[feed[0].shape for feed in case.row.feeds]}": seed
        for seed, case in chosen.items()
    }

    def check(label):
        case = chosen[labels[label]]
        if not case.folder.exists():
            return "rejected by Paddle"
        if not all(each.size and np.isfinite(each).all() for outputs in case.answers() for each in outputs):
            return "empty or not finite"
        if (
            min(
                each.min() for outputs in case.answers() for each in outputs[-case.row.code[format].count("sizes +=") :]
            )
            < 1
        ):
            return "empty or not finite"
        try:
            case.check(tmp_path, (11 if labels[label] % 2 else None,))
        except nnferry.Refusal as refusal:
            return f"refused: {refusal.problems[0].operator}: {refusal.problems[0].reason[:50]}"
        except InvalidArgument as error:
            if case.row.shapes["x"][2] > 0 or "Invalid input shape" not in str(error):
                raise
            return "raises, since a free size is below a convolution's kernel"
        return "right"

    tally(labels, check)

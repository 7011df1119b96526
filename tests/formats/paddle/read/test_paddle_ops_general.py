"""Paddle's operators on plain tensors, against Paddle. NNFERRY_FULL_SIZE=1 adds old opsets and fixed sizes."""

import os
import runpy

import numpy as np
import pytest
from paddle_judge import Row, cases, check_model
from support import ROOT, convert, floats, ints, run_module, run_onnxruntime

import nnferry

IS_FULL = os.environ.get("NNFERRY_FULL_SIZE") == "1"
X, Y, Z = floats(2, 3, 4), floats(2, 3, 4, seed=1), floats(2, 3, 4, seed=2)
WIDE = floats(3, 5, 6)
MATRIX = floats(4, 5)
SCALAR = np.float32(1.5)
HALVES = np.array([-2.5, -1.5, -0.5, -0.0, 0, 0.49999997, 0.5, 1.5, 2.5, 2.7, -3.2], np.float32)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1, -2], np.float32)
DIVIDENDS, DIVISORS = ints(7, -7, 7, -7, 6, 0, 2**40 + 1), ints(2, 2, -2, -2, 3, 5, 3)
SMALL = ints(3, -1, 0, 7, -4, 2, dtype=np.int32).reshape(2, 3)
TIES = np.array([[2, 1, 2, 0, 1], [5, 5, 3, 5, 3]], np.float32)


def free(code, **options):
    """A program of one input of rank 3, saved with free sizes and run at two."""
    return Row(code, X, free=True, again=[WIDE], **options)


def each(module, names, arguments="x"):
    return ", ".join(f"{module}.{name}({arguments})" for name in names.split())


ARITHMETIC = [
    Row("x + y, x - y, x * y, x / y, paddle.maximum(x, y), paddle.minimum(x, y)", X, floats(3, 1), free=True),
    Row("x + y, y - x, x * y, paddle.maximum(x, y), paddle.add_n([y, y, y])", SCALAR, X),
    Row("x + y, x * y, x / y, x // y, x % y, paddle.minimum(x, y)", DIVIDENDS, DIVISORS),
    Row("x % y, paddle.pow(x.abs(), y), paddle.atan2(x, y), paddle.heaviside(x.floor(), y)", X * 3, Y),
    Row("x // y, paddle.copysign(x, y), paddle.div(x, y, rounding_mode='trunc')", X * 3, Y, only="pir"),
    Row("paddle.fmax(x, y), paddle.fmin(x, y)", SPECIAL, SPECIAL[::-1]),
    Row("paddle.atan2(x, y)", np.float32([0, 0, 1, -1, 0, np.inf]), np.float32([0, -1, 0, 0, 1, -np.inf])),
    Row("x + y, x * y, y / x", X, Y.astype(np.float64), only="pir"),
    Row("x + 1.5, x * 2, x / 2, 3 - x, -x, x ** 2, x.abs()", SMALL),
    Row("[op(f'elementwise_{k}', dict(X=x, Y=y), axis=1) for k in 'add sub mul div max min'.split()]", X, floats(3)),
    Row("op('elementwise_sub', dict(X=x, Y=y), axis=0)", floats(2, 3), Y),
    Row("op('elementwise_div', dict(X=x, Y=y))", DIVIDENDS, DIVISORS),
    Row("paddle.scale(x, 2, 3), paddle.scale(x, 2, 3, False), paddle.scale(x, y, 1), x * 1", X, floats(1)),
    Row("paddle.scale(x, 2.7, 1.6), paddle.increment(x[:1, 0], 3)", SMALL),
    Row("x ** 2, x.abs() ** 0.5, x ** -1, paddle.lerp(x, y, 0.3), paddle.lerp(x, y, z)", X, Y, floats(4)),
    Row("x.clip(-0.5, 0.5), x.clip(min=0), x.clip(max=0), x.clip(y, z)", X, np.float32([-1]), np.float32([0.2])),
    Row("x.clip(0, 3), x.clip(min=1), x.clip(max=1)", SMALL),
    Row(each("paddle", "acos asin atan atanh asinh cos cosh sin sinh tan tanh erf exp expm1 log1p"), np.tanh(X) * 0.9),
    Row(each("paddle", "acosh log log2 log10 sqrt rsqrt reciprocal square"), np.abs(X) + 1),
    Row("paddle.log1p(x), paddle.expm1(x)", X * 1e-6),
    Row(each("paddle", "exp log sqrt sigmoid") + ", x.floor()", np.abs(SMALL) + 1, only="pir"),
    Row(each("F", "sigmoid relu silu tanh") + ", x.exp(), x.sqrt(), x.sum(1)", X.astype(np.float64)),
    Row(each("paddle", "round floor ceil trunc sign abs"), HALVES),
    Row("paddle.round(x, 1), paddle.round(x * 100, -1)", HALVES, only="pir"),
]

ACTIVATIONS = [
    Row(each("F", "relu relu6 sigmoid silu swish hardswish hardsigmoid mish softsign tanhshrink log_sigmoid"), X * 5),
    Row(each("F", "elu celu selu gelu softplus hardtanh hardshrink softshrink leaky_relu thresholded_relu"), X * 2),
    Row("F.elu(x, 0.3), F.celu(x, 2.0), F.selu(x, 1.2, 0.5), F.gelu(x, True), F.leaky_relu(x, 0.3)", X * 2),
    Row("F.softplus(x, 2, 1), F.softplus(x, 0.5), F.hardtanh(x, -0.2, 2), F.hardsigmoid(x, 0.2, 0.4)", X * 2),
    Row("F.hardshrink(x, 1.5), F.softshrink(x, 1.5), F.thresholded_relu(x, 0.5), paddle.stanh(x, 0.5, 2)", HALVES),
    Row("F.softplus(x), F.mish(x), F.log_sigmoid(x), F.silu(x)", np.float32([-200, -30, 0, 30, 200])),
    Row("F.thresholded_relu(x, 0.5, -3.0), paddle.incubate.nn.functional.swiglu(x), C.swiglu(x, y)", X, Y),
    Row("op('hard_swish', dict(X=x), threshold=5., scale=5., offset=2.), op('mish', dict(X=x), threshold=1.)", X * 3),
    Row("op('relu6', dict(X=x), threshold=2.), op('swish', dict(X=x), beta=2.), op('soft_relu', dict(X=x))", X * 3),
    free("F.softmax(x), F.softmax(x, 0), F.log_softmax(x, 1), F.log_softmax(x, -1)"),
    Row("F.softmax(x), F.log_softmax(x), F.prelu(x, weight(1))", SCALAR),
    Row("F.prelu(x, weight(1)), F.prelu(x, weight(3)), F.prelu(x, weight(4), 'NLC')", X, free=(0,)),
    Row("op('prelu', dict(X=x, Alpha=weight(1, 3, 4)), mode='element')", X),
    Row("paddle.logit(F.sigmoid(x)), paddle.logit(x, 0.1)", X),
    Row("F.rrelu(x, training=False)", X, only="pir"),
    Row("F.maxout(x, 2), F.maxout(x, 3, -1)", floats(2, 4, 2, 6), free=(0, 2)),
]

LOGIC = [
    Row("x == y, x != y, x < y, x <= y, x > y, x >= y", TIES, TIES[:1, ::-1]),
    Row("x == y, x != y, x < y, x >= y", SPECIAL, SPECIAL),
    Row("x == y, x != y, x == 0", np.float32([0, 1e-9, 1e-7]), np.float32([1e-9, 0, 0])),
    Row("x == y, x < y, x >= 2", SMALL, SMALL[0]),
    Row(each("paddle", "logical_and logical_or logical_xor", "x, y") + ", paddle.logical_not(x)", TIES, TIES - 1),
    Row("x & y, x | y, x ^ y, ~x, x == y, x > y", X > 0, Y > 0),
    Row("x & y, x | y, x ^ y, ~x", SMALL, SMALL[::-1]),
    Row(each("paddle", "isnan isinf isfinite") + ", " + each("paddle", "isnan isfinite", "y"), SPECIAL, SMALL),
    Row("paddle.isclose(x, y, 0.5, 0.3), paddle.allclose(x, y), paddle.allclose(x, x), paddle.is_empty(x)", X, Y),
    Row("paddle.isclose(x, y), paddle.isclose(x, x, equal_nan=True)", SPECIAL, np.float32([np.nan, 1, 2, 0, 1, 3])),
    Row("paddle.equal_all(x, y), paddle.equal_all(x, x)", X, Y, free=True, again=[X, WIDE]),
    Row("paddle.where(x > 0, x, y), paddle.where(y > 0, y, x)", X, floats(3, 1), free=(0,)),
]

CREATION = [
    Row("x + paddle.full([4], 2.5), paddle.full([], 3, 'int32'), paddle.full([2], True, 'bool'), paddle.ones([0])", X),
    Row(
        "paddle.full([2], float('-inf')), paddle.full([2], 2**40 + 1, 'int64'), paddle.full([1], 0.1, 'float64'), -x", X
    ),
    free("paddle.full(paddle.shape(x), 2), paddle.full([paddle.shape(x)[1], 2], x.sum()), paddle.empty([0, 2])"),
    free(
        "paddle.zeros_like(x), paddle.ones_like(x, 'int64'), paddle.full_like(x, 2.5), paddle.full_like(x, 1, 'bool')"
    ),
    free(
        "op('fill_constant_batch_size_like', dict(Input=x), shape=[2, -1], input_dim_idx=2, output_dim_idx=1, value=3.)"
    ),
    Row(
        "op('fill_zeros_like', dict(X=x)), op('share_data', dict(X=x)), op('lod_reset', dict(X=x), target_lod=[0, 2])",
        X,
    ),
    Row("x + paddle.assign(np.float32([1, 2, 3, 4])), paddle.assign(np.int64([[5], [-2**31]])), paddle.assign(x)", X),
    Row("paddle.assign(np.int32([1, -2])), paddle.assign(np.array([True, False])), paddle.to_tensor(2.5) * x", X),
    free("paddle.shape(x), paddle.numel(x), paddle.shape(x)[1] // 2 * 3 - 1, paddle.shape(x)[1:].astype('float32')"),
    Row("[x.astype(t) for t in 'bool int32 int64 float64 float16'.split()], x.abs().astype('uint8')", HALVES),
    free(
        "n = paddle.shape(x)[1:2]\npaddle.eye(n), paddle.eye(2, n, 'int32'), paddle.arange(n), paddle.arange(n, 0, -2)"
    ),
    Row("paddle.arange(0, 1, 0.3), paddle.arange(1, x, 2, 'float32'), paddle.arange(2, 9, 3, 'int32')", ints(8)),
    Row(
        "paddle.linspace(0, 1, 5), paddle.linspace(2, -3, x), paddle.linspace(0, 9, 4, 'int32')",
        np.int32([6]),
        again=[np.int32([1])],
    ),
    Row("F.one_hot(x, 5), F.sequence_mask(x, 6), F.sequence_mask(x, dtype='float32')", ints(1, 4, 0, 2).reshape(2, 2)),
    Row("static.Print(x) * 2", floats(1)),
    free("C.fill(-x, 2.5), C.share_data(x) * 2, C.mean_all(x), C.reverse(x, [0, 2]), C.squared_l2_norm(x)"),
    Row("y = -x\npaddle.assign(x * 3, y)\ny.exp(), paddle.empty_like(x[:0])", X, only="pir"),
    Row(
        "op('fill_constant', dict(ValueTensor=y), shape=[2], dtype=5) + op('reverse', dict(X=x), axis=[0])",
        floats(3, 2),
        floats(1),
    ),
]

SHAPES = [
    free("x.reshape([0, -1]), x.reshape([-1]), x.reshape([paddle.shape(x)[2], -1, 1]), (-x).reshape(paddle.shape(x))"),
    Row("x.reshape(y)", X, np.int32([4, -1]), again=[X, np.int32([0, 12])]),
    Row("op('reshape2', dict(X=x, Shape=y), 'Out _XShape', shape=[2, 12])", X, np.int32([6, 4])),
    Row("x.reshape([]), x.reshape([]).flatten(), x.reshape([]).unsqueeze(0), x.squeeze()", floats(1, 1)),
    free("x.flatten(), x.flatten(1), x.flatten(0, 1), x.unsqueeze(-1).flatten(1, -2), x.flatten(1, 1)"),
    free("op('flatten2', dict(X=x), 'Out _XShape', axis=2), op('flatten2', dict(X=x), 'Out _XShape', axis=0)"),
    Row(
        "x.squeeze(), x.squeeze(0), x.squeeze([0, 1]), x.squeeze([-2, 0]), x[0].unsqueeze([0, 0, -1])",
        floats(1, 3, 1, 2),
    ),
    Row("x.squeeze().sum(0)", floats(1, 3), free=(0,), refused="fix the free sizes with --input"),
    free(
        "x.unsqueeze([1, 3]), x.unsqueeze([2, 0]), x.transpose([2, 0, 1]), x.transpose([1, 0, 2]).transpose([1, 2, 0])"
    ),
    free("paddle.concat([x, x * 2], -1), paddle.concat([x]), paddle.stack([x, -x], 1), paddle.stack([x, x], -1)"),
    Row("paddle.concat([x, y], 1), paddle.concat([x, x], paddle.full([1], 2, 'int32'))", X, floats(2, 0, 4)),
    Row("x.split(2, -1), x.split([1, -1, 1], 2), x.chunk(2), x.unbind(1), paddle.unstack(x, -1)", X),
    free("x.split([1, -1], 1), x.split([paddle.shape(x)[0], -1], 2), x.split(2, 2)"),
    free("x.expand([2, -1, -1, -1]), x[:, :1].expand(paddle.shape(x)), x[:, :1].expand([-1, paddle.shape(x)[2], -1])"),
    Row("x.expand_as(y) + y, paddle.broadcast_tensors([x, y[..., :1]])", floats(1, 4), X),
    free("x.tile([2]), x.tile([2, 1, 1, 2]), x.tile([paddle.shape(x)[0], 1]), x.tile(paddle.shape(x)[:2])"),
    free("op('expand', dict(X=x), expand_times=[2, 1, 3])"),
    Row("paddle.meshgrid(x, y, z)", floats(2), floats(3), floats(1), free=True),
    free(
        "x.flip(0), x.flip([1, -1]), x.roll(1), x.roll([7, -1], [1, 2]), x.roll(paddle.shape(x)[:1], 2), x.roll(0, 1)"
    ),
    free("x.repeat_interleave(2, 1), x.repeat_interleave(3), x.repeat_interleave(2, -1)", only="pir"),
    Row("x.repeat_interleave(2, 1), x.repeat_interleave(3), x.repeat_interleave(2, 2)", X, only="legacy"),
    Row("x.repeat_interleave(y, 1)", X, ints(2, 0, 3), again=[X, ints(1, 1, 1)]),
    Row(
        "[op(f'partial_{k}', dict(X=[x, y]), start_index=s, length=n) for k, s, n in "
        "[('concat', 1, 2), ('concat', -2, -1), ('sum', 1, 3)]]",
        MATRIX,
        -2 * MATRIX,
    ),
]

INDEXING = [
    free("x[1:], x[:, -1], x[0, 1, 2], x[..., 1:-1], x[:, None, 1:100], x[-100:1]"),
    free("[x[:, i:j:k] for i in (-9, -1, 0, 2, 9) for j in (-9, -3, -1, 0, 9) for k in (-2, 1, 2)]", only="pir"),
    free("x[::2], x[:, ::-1], x[..., 3:0:-2], x[1, ::-2, 1::2], x[:, -1:-3:-1], x[:, 1::-1]"),
    free("n = paddle.shape(x)[0]\nx[:, n], x[:, :n], x[:, n - 1 : n + 1, -n:], x[n - 1, -n]"),
    Row("paddle.slice(x, [2, 1], y, z)", X, np.int32([1, 0]), np.int32([3, -1])),
    Row(
        "paddle.strided_slice(x, [1, 2], [2, -1], [-1, -5], [-1, -1]), paddle.strided_slice(x, [2], [9], [1], [-2])", X
    ),
    Row("paddle.strided_slice(x, [2], y, z, u)", X, *np.int32([[3], [0], [-1]]), again=[X, *np.int32([[0], [9], [2]])]),
    Row("paddle.crop(x, [1, 2, -1], [1, 0, 1]), paddle.crop(x, [2, 2, 2])", X),
    Row("x[y], x[:, y], x[y, y], x[x > 0], x[:, y, 1:3], x[[1, 0]]", X, ints(1, 0, 1), free=(0,)),
    Row("x[y]", X, X[..., 0] > 0),
    Row("x.gather(y), x.gather(y[:, None], 1), x.gather(y[0], 2), x.index_select(y, 2)", X, ints(1, 0, 1), free=True),
    Row("x.gather_nd(y), x.gather_nd(y[0]), x.gather_nd(y[:, :1].astype('int32'))", X, ints(1, 2, 0, 1).reshape(2, 2)),
    Row(
        "x.take_along_axis(y, 1), x.take_along_axis(y[:1], 1), x.index_sample(y)", TIES, ints(4, 0, 1, 1).reshape(2, 2)
    ),
    free(
        "x.masked_select(x > 0), x.nonzero(), (x > 1).nonzero(as_tuple=True), x.masked_select(x > 9), (x > 9).nonzero()"
    ),
    Row("paddle.multiplex([x, -x], y)", MATRIX, np.int32([[1], [0], [0], [1]])),
    Row("F.gather_tree(x, y)", np.arange(24).reshape(4, 2, 3), np.arange(24).reshape(4, 2, 3) ** 2 // 5 % 3, free=True),
]

WRITING = [
    free(
        "s = static.setitem\ns(x + 0, 0, 1.5), s(x + 1, np.s_[:, 1:3], 2), "
        "s(x + 2, np.s_[..., ::2], -1), s(-x, (1, -1, 2), 7)"
    ),
    free(
        "s = static.setitem\ns(x + 1, np.s_[:, 0], x[:, 1]), s(-x, np.s_[:, ::-1], x), s(x * 2, np.s_[1:, :2], x[0, 0])"
    ),
    free(
        "s, n = static.setitem, paddle.shape(x)[0]\ns(-x, np.s_[:, n], x[:, 0]), s(x * 2, np.s_[:, None, :n], x[0, 0])"
    ),
    Row("static.setitem(-x, 1, np.int32([7, 8, 9])), static.setitem(x > 0, np.s_[:, 1], True)", SMALL),
    Row("s = static.setitem\ns(-x, y, 3.0), s(x * 2, x > 0, 0.0), s(x * 3, (y, y), x[0, 0])", X, ints(1, 0)),
    Row(
        "x.scatter(y, z), x.scatter(y, z, False), x.scatter(y[:1], z[:1])",
        MATRIX,
        ints(2, 0, 2),
        floats(3, 5),
        free=True,
    ),
    Row(
        "paddle.scatter_nd_add(x, y, z), paddle.scatter_nd(y, z, [3, 5])", MATRIX, ints(2, 0, 2)[:, None], floats(3, 5)
    ),
    Row(
        "paddle.index_put(x, (y, y), z[:, :4]), paddle.index_put(x, (y * 0, y * 0), z[0, :4], True)",
        X,
        ints(1, 0),
        floats(2, 5),
    ),
    Row("paddle.index_put(x, (y,), z), paddle.index_put(x, (y,), z[:1], True)", X, X[..., 0] > 0, floats(4)),
    Row("paddle.index_add(x, y, 1, z), paddle.masked_fill(x, x > 0, 2.0)", X, ints(2, 0, 2), Z),
    Row(
        "[paddle.put_along_axis(x, y, z, 1, k) for k in ('assign', 'add', 'mul')], x.put_along_axis(y, z[0, 0], 1)",
        TIES,
        ints(4, 0, 1, 3).reshape(2, 2),
        floats(2, 2),
    ),
    Row(
        "[paddle.put_along_axis(x, y, z, 1, k, i) for k in ('add', 'mul', 'amax', 'amin', 'mean') "
        "for i in (False, True)]",
        TIES,
        ints(4, 4, 1, 3).reshape(2, 2),
        floats(2, 2),
    ),
    Row("paddle.bincount(x), paddle.bincount(x, y, 9)", ints(1, 4, 1, 0), floats(4)),
]

REDUCTIONS = [
    free(each("paddle", "sum mean max min prod amax amin logsumexp")),
    free(each("paddle", "sum mean max min prod amax amin logsumexp", "x, [0, -1], keepdim=True")),
    free(each("paddle", "sum mean max min prod var std", "x, 1") + ", x.var(unbiased=False), x.sum(1, 'float64')"),
    Row(each("paddle", "sum mean max prod cumsum argmax argsort") + ", x.sum(0), x.topk(1)", SCALAR),
    Row("x.sum(), x.sum(1), (x > 0).sum(0), x.max(1), x.min(), x.prod(1), x.cumsum(1), x.sum(0, 'float32')", SMALL),
    Row("x.all(), x.any(), x.all(1), x.any([0, 2], True)", X > -0.5),
    Row("x.nansum(), x.nanmean(), paddle.count_nonzero(x)", np.float32([1, np.nan, 3, 0])),
    Row(
        "op('mean', dict(X=x)), op('reduce_sum', dict(X=x), dim=[1], reduce_all=True), "
        "op('squared_l2_norm', dict(X=x))",
        X,
    ),
    free("[paddle.linalg.norm(x, p, 1) for p in (0, 1, 2, 3, np.inf, -np.inf)], paddle.linalg.norm(x), F.normalize(x)"),
    free(
        "paddle.linalg.norm(x, 'fro', [1, 2], True), [paddle.dist(x, x[:1], p) for p in (0, 1, 2, 2.5, float('inf'))]"
    ),
    Row("op('norm', dict(X=x), 'Out _Norm', axis=1, epsilon=0.1)", X),
    free("x.cumsum(), x.cumsum(1), x.cumsum(-1, 'float64'), x.cumprod(1)"),
    Row("op('cumsum', dict(X=x), axis=1, exclusive=True, reverse=True)", X),
]

SORTING = [
    free("x.argmax(), x.argmax(1), x.argmin(-1, True), x.argmax(keepdim=True), x.argmin(0, dtype='int32')"),
    Row("x.argmax(1), x.argmin(1), x.argsort(), x.sort(0), x.argsort(descending=True)", TIES),
    free("x.topk(2), x.topk(1, 0, False), x.topk(paddle.shape(x)[0], 1), x.kthvalue(2), x.kthvalue(1, 1, True)"),
    Row("op('top_k', dict(X=x), 'Out Indices:int64', k=2)", X),
    Row("x.median(), x.median(1), x.median(-1, True)", X),
    free("x.median(1, mode='min'), x.median(2), x.median()", only="pir"),
    Row("x.median(1)", np.float32([[1, np.nan, 3], [4, 2, 9]]), only="pir"),
    Row("x.unique(), x.unique(True, True, True), x.unique(True, True, True, axis=1, dtype='int32')", TIES),
    Row(
        "paddle.searchsorted(x, y), paddle.searchsorted(x[0], y, True, True), paddle.bucketize(y, x[1])",
        np.sort(TIES),
        TIES,
    ),
]

LINEAR = [
    Row("x @ y, paddle.matmul(y, x, True, True), x @ y[:, 0], y[:, 0] @ y, y[0] @ y[1]", X, MATRIX, free=(0, 1)),
    Row("F.linear(x, weight(4, 5), weight(5)), F.linear(x, weight(4, 1)), nn.Bilinear(4, 3, 2)(x[0], x[1, :, :3])", X),
    Row(
        "paddle.bmm(x, x.transpose([0, 2, 1])), paddle.mv(x[0], x[1, 0]), paddle.dot(x[0], x[1]), x[0, 0].dot(x[0, 1])",
        X,
    ),
    Row("op('matmul', dict(X=x, Y=y), transpose_Y=True, alpha=0.5)", X, Y),
    Row(
        "op('mul', dict(X=x, Y=weight(12, 2))), "
        "op('mul', dict(X=x, Y=weight(2, 2, 3, 2)), x_num_col_dims=2, y_num_col_dims=2)",
        X,
        free=(0,),
    ),
    Row(
        "paddle.addmm(x[:, :1], x, x.t(), 0.5, 2.0), paddle.linalg.multi_dot([x, x.t(), x]), paddle.kron(x, y)",
        MATRIX,
        X,
    ),
    Row("paddle.baddbmm(x[..., :3], x, y.transpose([0, 2, 1]), 0.5, 2.0)", X, Y, only="pir"),
    Row("paddle.einsum('bij,bkj->bik', x, y), paddle.einsum('...j,...j', x, y), paddle.einsum('bij->jb', x)", X, Y),
    Row("paddle.cross(x, y), paddle.cross(x[..., :3], y[..., :3], -1)", X, Y),
    free("x.tril(), x.triu(1), x.tril(-1), (x > 0).triu(), x.diagonal(), x.diagonal(1, 2, 1), x.trace(-1, 1, 2)"),
    free("paddle.diag_embed(x), paddle.diag_embed(x, -1, 2, 0), paddle.diag(x[0], 1), paddle.diag(x[0, 0], 2, 7.0)"),
    Row(
        "x.inverse(), paddle.linalg.det(x), paddle.linalg.solve(x, y), paddle.linalg.solve(x[0], y[0, :, 0])",
        floats(2, 3, 3) * (1 - np.eye(3, dtype=np.float32)),
        Y,
        tolerance=1e-4,
    ),
]

SIGNALS = [
    Row(
        "[paddle.as_real(s) for s in (paddle.fft.rfft(x), paddle.fft.fft(x, axis=1), "
        "paddle.fft.rfft2(x, norm='ortho'))]",
        X,
    ),
    Row(
        "s = paddle.complex(x, y)\npaddle.fft.ifft(s).real(), paddle.fft.fft2(s).imag(), s.conj().imag(), s.abs()", X, Y
    ),
    Row("s = paddle.fft.rfft(x)\npaddle.fft.irfft(s), paddle.fft.irfft(s, 5, norm='forward'), paddle.fft.irfft2(s)", X),
    Row("paddle.fft.rfft(x)", X, refused="as_real"),
    free("[(paddle.signal.frame(x, 2, 2, a), paddle.signal.overlap_add(x, 2, a)) for a in (0, -1)]"),
    Row("paddle.signal.stft(x, 16, 4, center=False).abs()", floats(2, 50), tolerance=1e-4),
    Row(
        "paddle.as_real(op('stft', dict(X=x, Window=weight(8)), 'Out:complex64', "
        "n_fft=8, hop_length=3, normalized=True, onesided=True))",
        floats(2, 30),
        tolerance=1e-4,
    ),
]

# What today's Python functions no longer write, or write only in special cases.
RARE = [
    Row("op('crop', dict(X=x), shape=[1, 2, 2], offsets=[1, 0, 1]), op('minus', dict(X=x, Y=y))", X, Y),
    Row("op('reshape', dict(X=x), shape=[0, -1]), op('transpose', dict(X=x), axis=[1, 0, 2])", X),
    Row("op('fill_any', dict(X=x), value=2.5), op('fill_zeros_like2', dict(X=x), dtype=5)", X),
    Row("[op(kind, dict(X=each), 'Out:bool') for kind in ('isinf', 'isnan') for each in (x, x[1:])]", SPECIAL),
    Row("op('unique_with_counts', dict(X=x), 'Out Index:int32 Count:int32', dtype=2)", TIES[0]),
    Row("[op(kind, dict(X=x), dst_place_type=0) for kind in ('memcpy', 'memcpy_d2h', 'memcpy_h2d')]", X),
    Row("C.memcpy(x, 0), C.memcpy_d2h(x, 0), C.memcpy_h2d(x, 0), C.assign_out_(x * 3, -x)", X),
    free("C.full_batch_size_like(x, [2, -1], x.dtype, 3.0, 2, 1, paddle.CPUPlace()), C.shape(x)"),
    Row("C.empty_like(x[:0], x.dtype, paddle.CPUPlace()), C.increment(x[0, :1], 2.0), C.rint(x)", HALVES[None]),
    Row("C.linear_v2(x, weight(4, 5), weight(5), False), C.matmul_with_flatten(x, weight(12, 2), 1, 1)", X),
    Row("C.linear_v2(x, weight(5, 4), weight(5), True), C.norm(x, 1, 0.1, True)[0]", X),
    Row("C.nansum(x, [1], x.dtype, False)", SPECIAL.reshape(2, 3)[:, ::2]),
    free("C.std(x, [1], False, True, 1.0), C.var(x, [0, 2], True, False, 0.0), C.var(x, [], False, True, 2.0)"),
    Row("C.stft(x, weight(4), 4, 2, False, True).abs(), paddle.as_complex(x[:, :2]).imag()", floats(2, 12)),
]

TABLES = [
    RARE,
    ARITHMETIC,
    ACTIVATIONS,
    LOGIC,
    CREATION,
    SHAPES,
    INDEXING,
    WRITING,
    REDUCTIONS,
    SORTING,
    LINEAR,
    SIGNALS,
]


@pytest.mark.parametrize("case", cases([row for table in TABLES for row in table]))
def test_rows(case, tmp_path):
    case.check(tmp_path)
    if not IS_FULL or case.row.refused:
        return
    feed = case.row.feeds[0]
    sizes = {name: value.shape for name, value in zip(case.row.shapes, feed, strict=True)}
    check_model(case.path(), [feed], case.answers()[:1], tmp_path, tolerance=case.row.tolerance, inputs=sizes)
    for opset in (11, 13):
        problems = nnferry.inspect(case.path(), "onnx", opset=opset)["problems"]
        assert all("--opset" in problem["advice"] for problem in problems)
        if not problems:
            case.check(tmp_path, opsets=(opset,))


DRAWS = 4000
CHANCES = np.tile(np.float32([0.1, 0.6, 0.3]), (DRAWS, 1))
RANDOM = [
    Row(
        "n = paddle.shape(x)[0]\npaddle.uniform([n], min=2, max=5), "
        "paddle.normal(1.0, 2.0, [n]), paddle.randint(-2, 3, [n])",
        CHANCES,
        free=(0,),
    ),
    Row("paddle.bernoulli(x), paddle.multinomial(x, 2), paddle.multinomial(x, 4, True)", CHANCES),
    Row(
        "op('uniform_random_batch_size_like', dict(Input=x), shape=[-1, 2], min=1., max=2., dtype=5)",
        CHANCES,
        free=(0,),
    ),
]


@pytest.mark.parametrize("case", cases(RANDOM))
def test_random_numbers_have_paddles_distribution(case, tmp_path):
    nnferry.export(case.path(), tmp_path / "out.onnx")
    module = convert(case.path(), tmp_path).load()
    for results in (run_onnxruntime(tmp_path / "out.onnx", [CHANCES]), run_module(module, [CHANCES])):
        for actual, expected in zip(results, case.answers()[0], strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            margin = 8 * expected.std() / np.sqrt(DRAWS)  # Over five standard errors of the difference.
            np.testing.assert_allclose(actual.mean(0), expected.mean(0), atol=margin)
            np.testing.assert_allclose(actual.std(0), expected.std(0), atol=margin)


def test_the_page_of_operators_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "paddle_operators_page.py"))
    assert tool["PAGE"].read_text() == tool["render"](), "run `make operators`"

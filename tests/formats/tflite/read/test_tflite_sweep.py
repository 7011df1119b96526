"""Seeded chains of TFLite operators on real numbers, with free sizes, against LiteRT.

`NNFERRY_SWEEP` sets their number.
"""

import faulthandler
import itertools
import multiprocessing
import os

import numpy as np
import tflite_files
from chains import COUNT, draw_chain, tally
from tflite_files import Graph, Judge, check_file, i32, save

import nnferry

WINDOW = "padding={0|1}, strideH={1..3}, strideW={1..2}, fusedActivationFunction={0|0|1|2|3}"
DILATED = "dilationHFactor={1|1|2}, dilationWFactor={1|1|3}"
PADS = "i32([0, 0], [{0..1}, {0..2}], [{0..1}, {0..1}], [0, 0])"
STEPS = [
    f"op('CONV_2D', t, w(c, {{1..4}}, {{1..3}}, c), w(c), {WINDOW}, {DILATED})",
    f"op('DEPTHWISE_CONV_2D', t, w(1, {{1..4}}, {{1..3}}, c), w(c), depthMultiplier=1, {WINDOW}, {DILATED})",
    f"op('{{MAX|AVERAGE|L2}}_POOL_2D', t, filterHeight={{1..4}}, filterWidth={{1..3}}, {WINDOW})",
    "op('RESIZE_{BILINEAR|NEAREST_NEIGHBOR}', t, i32({1..13}, {2..9}), {alignCorners|halfPixelCenters}={True|False})",
    "op('{ADD|SUB|MUL|MAXIMUM|SQUARED_DIFFERENCE}', t, {w(c)|w(1, 1, c)|w(1)|op('TANH', t)})",
    "op('MUL', t, op('LOGISTIC', op('MEAN', t, i32({1, 2|3|-3|0, 2}), keepDims=True)))",
    "op('PRELU', t, w({c|1, 1, c}))",
    "op('{RELU|RELU6|HARD_SWISH|ELU|L2_NORMALIZATION|LOG_SOFTMAX|ABS}', t)",
    "op('SOFTMAX', t, beta={1|0.5})",
    f"op('PAD', t, {PADS})",
    f"op('MIRROR_PAD', op('TILE', t, i32(1, 3, 2, 1)), {PADS}, mode={{0|1}})",
    "op('CONCATENATION', t, op('NEG', t), axis={0|1|2|-2})",
    "op('TRANSPOSE', t, i32({0, 2, 1|1, 0, 2|2, 1, 0}, 3))",
    (
        "op('STRIDED_SLICE', t, i32(0, {-3..2}, {-3..2}), i32(9, {-3..9}, {-3..9}), i32(1, {1|2|-1}, {1|-2}), "
        "beginMask={0..7}, endMask={0..7})"
    ),
    "op('REVERSE_V2', t, i32(#))",
    "op('CUMSUM', t, np.int32(#), exclusive={True|False}, reverse={True|False})",
    "op('FULLY_CONNECTED', t, w(c, c), {w(c)|None}, keepNumDims=True)",
    (
        "op('SPACE_TO_DEPTH', op('DEPTH_TO_SPACE', op('TILE', t, i32(1, 1, 1, 4)), blockSize=2), blockSize=2); "
        "t = op('SLICE', t, i32(0, 0, 0, 1), i32(-1, -1, -1, c))"
    ),
]
ENDINGS = [
    "op('{MEAN|SUM|REDUCE_MAX|REDUCE_MIN}', t, i32({#|#, #|1, 2}), keepDims={True|False})",
    "op('RESHAPE', t, i32({-1|-1, c|1, -1, 1, c|1, 1, 1, -1}))",
    "op('FULLY_CONNECTED', t, w(3, c), w(3))",
    "op('EXPAND_DIMS', t, np.int32(#))",
    "op('TRANSPOSE', t, i32({0, 3, 1, 2|3, 2, 1, 0}))",
    "op('GATHER', t, i32(0, 0), axis=#)",
    "op('PACK', t, t, axis=#, valuesCount=2)",
    "op('STRIDED_SLICE', t, i32(0, -1, 0), i32(1, 0, 2), i32(1, 1, 1), shrinkAxisMask={0..7}, newAxisMask={0|0|2})",
    "op('SPLIT', np.int32(3), t, numSplits=2, out=[result()] * 2)",
    "op('BATCH_MATMUL', t, t, {adjX|adjY}=True)",
]


EMPTY = 7


def try_out(path, graph, calls):
    """Runs in a process of its own, since LiteRT aborts on some chains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.disable()
    save(path, graph)
    for call in calls:
        judge = Judge(path.read_bytes(), keeps_all=True)
        is_finite = all(np.isfinite(each).all() for each in judge(call))
        if not is_finite or any(0 in each["shape"] for each in judge.interpreter.get_tensor_details() if each["name"]):
            os._exit(EMPTY)


def test_chains(tmp_path):
    chains = {}
    for seed in range(COUNT or 80):
        statements, inputs, _ = draw_chain(seed, STEPS, ENDINGS)
        inputs = [each.transpose(0, 2, 3, 1).copy() for each in inputs]
        chains[f"{seed}: {'; '.join(statements)} {[each.shape for each in inputs]}"] = statements, inputs

    def check(label):
        (statements, inputs), graph, seeds = chains[label], Graph(), itertools.count()
        scope = {"op": graph.op, "i32": i32, "np": np, "result": tflite_files.result, "c": inputs[0].shape[-1]}
        scope["w"] = lambda *shape: tflite_files.weights(*shape, seed=next(seeds))
        is_free = int(label.partition(":")[0]) % 2
        exec("; ".join(statements), {**scope, "x": graph.input(inputs[0], free=(0, 1, 2) * is_free)})  # noqa: S102
        calls = [[each] for each in inputs[: 1 + is_free]]
        path = tmp_path / "chain.tflite"
        (child := multiprocessing.get_context("fork").Process(target=try_out, args=(path, graph, calls))).start()
        child.join()
        if child.exitcode:
            return "empty or not finite" if child.exitcode == EMPTY else "rejected by LiteRT"
        try:
            check_file(path, calls, tmp_path, tolerance=1e-4)
        except nnferry.Refusal as refusal:
            return f"refused: {refusal.problems[0].operator}: {refusal.problems[0].reason[:50]}"
        return "right"

    tally(chains, check)

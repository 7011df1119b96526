"""Seeded Resize nodes with every attribute drawn at random.

Run as a program with a count, it prints how many ONNX Runtime and ONNX's reference agree on, and how we do on those.
"""

import collections
import sys
import tempfile
import warnings

import numpy as np
from onnx.reference import ReferenceEvaluator
from support import FORMS, Case, assert_same, convert, run_module, run_onnxruntime

TOLERANCE = 1e-4
TRANSFORMS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
SCALES = [0.3, 0.5, 0.6, 2 / 3, 0.7, 0.75, 1, 1.1, 1.25, 4 / 3, 1.5, 1.7, 2, 2, 2.5, 3, 10 / 3, 4]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_attributes(rng, opset):
    mode = pick(rng, ["nearest", "linear", "cubic"])
    transform = pick(rng, TRANSFORMS + ["half_pixel_symmetric"] * (opset >= 19))
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = pick(rng, ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    elif opset >= 18 and rng.random() < 0.4:
        attributes["antialias"] = 1
    if mode == "cubic":
        attributes["cubic_coeff_a"] = pick(rng, [-0.75, -0.75, -0.5, -1.0])
    if (mode == "cubic" or "antialias" in attributes) and rng.random() < 0.4:
        attributes["exclude_outside"] = 1
    if transform == "tf_crop_and_resize":
        attributes["extrapolation_value"] = pick(rng, [0.0, 10.0])
    return attributes


def draw_axes(rng, mode):
    """A rank and the axes that change, mostly such as ONNX Runtime has a kernel for."""
    if mode == "nearest" and rng.random() < 0.5 or rng.random() < 0.1:
        rank = int(rng.integers(1, 6))
        return rank, sorted(rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist())
    planes = [(4, [2, 3])] * 4 + [(4, [1, 2]), (4, [3]), (2, [0, 1])]
    return pick(rng, planes if mode == "cubic" else [*planes, (3, [2]), (3, [0, 1, 2]), (5, [2, 3, 4])])


def draw(seed):
    rng = np.random.default_rng(seed)
    opset = pick(rng, [11, 13, 18, 19, 19])
    attributes = draw_attributes(rng, opset)
    rank, changed = draw_axes(rng, attributes["mode"])
    shape = [int(rng.integers(1, 13 if axis in changed else 4)) for axis in range(rank)]
    dtype = pick(rng, [np.float32] * 12 + [np.uint8, np.int8, np.int32])
    x = (rng.standard_normal(shape) if dtype == np.float32 else rng.integers(-100, 100, shape)).astype(dtype)
    axes = list(range(rank))
    if opset >= 18 and rng.random() < 0.5:
        axes = rng.permutation(changed).tolist()
        attributes["axes"] = [axis - rank for axis in axes] if rng.random() < 0.2 else axes

    def per_axis(value, unchanged):
        return [value(axis) if axis in changed else unchanged(axis) for axis in axes]

    roi = scales = np.zeros(0, np.float32) if opset == 11 else None
    sizes = None
    if "extrapolation_value" in attributes:
        starts = per_axis(lambda _: rng.uniform(-0.3, 0.5), lambda _: 0)
        roi = np.array(starts + per_axis(lambda _: rng.uniform(0.4, 1.3), lambda _: 1), np.float32)
    if rng.random() < 0.5:
        scales = np.array(per_axis(lambda axis: max(pick(rng, SCALES), 1.01 / shape[axis]), lambda _: 1), np.float32)
    else:
        sizes = np.array(per_axis(lambda _: rng.integers(1, 20), lambda axis: shape[axis]), np.int64)
        if "axes" in attributes:
            attributes["keep_aspect_ratio_policy"] = pick(rng, ["stretch", "not_larger", "not_smaller"])
    return Case("Resize", [x, roi, scales, sizes], attributes, opset=opset)


def is_same(actual, expected):
    try:
        assert_same(actual, expected, TOLERANCE)
    except AssertionError:
        return False
    return True


def run_reference(model, inputs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [each.name for each in model.graph.input]
        return ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))


def answer_of(judge, case):
    """None if the judge cannot run the case."""
    try:
        return judge(*case.model("constants"))
    except Exception:  # noqa: BLE001 (ONNX Runtime's errors share no other base)
        return None


def outcome(case, expected, folder):
    """`right` if it is so in every form, else `wrong` or `refused`."""
    for form in FORMS:
        model, inputs = case.model(form)
        try:
            package = convert(model, folder)
        except NotImplementedError:
            return "refused"
        if not is_same(run_module(package.load(), inputs), expected):
            return "wrong"
    return "right"


def sweep(seeds, folder):
    """The seeds by outcome, of those on which the two judges agree."""
    results = collections.defaultdict(list)
    for seed in seeds:
        case = draw(seed)
        expected, second = answer_of(run_onnxruntime, case), answer_of(run_reference, case)
        if expected is not None and second is not None and is_same(second, expected):
            results[outcome(case, expected, folder)].append(seed)
    return results


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = sweep(range(int(sys.argv[1])), scratch)
    print(f"agreed {sum(map(len, found.values()))}, right {len(found['right'])}")
    for kind in ("wrong", "refused"):
        print(kind, len(found[kind]), *found[kind])

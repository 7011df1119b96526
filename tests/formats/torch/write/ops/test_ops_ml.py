"""The operators of ai.onnx.ml, one node at a time."""

import itertools

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from support import Case, assert_passes_ruff, assert_same, check, convert, floats, ints, run_module, run_onnxruntime

NAN = float("nan")
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
X = floats(12, 3)
# Whole numbers meet the thresholds exactly.
GRID = np.array(list(itertools.product([-1, 0, 1, NAN], repeat=3)), np.float32)
WHOLE = np.nan_to_num(GRID, nan=2)


def ml(op, *inputs, outputs=1, opset=3, **attributes):
    return Case(op, list(inputs), attributes, outputs, opset, "ai.onnx.ml")


def f32(values):
    return np.array(values, np.float32)


def texts(values):
    return np.array(values, object)


def numbers(count, seed=0):
    return floats(count, seed=seed).tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def trees(prefix, targets_of, low=-1.0, seed=0):
    """Three trees of seven nodes, in every mode. `targets_of(tree, leaf)` lists what a leaf votes for."""
    rng = np.random.default_rng(seed)
    nodes = list(itertools.product(range(3), range(7)))
    votes = [(tree, node, target) for tree, node in nodes if node > 2 for target in targets_of(tree, node)]
    return {
        "nodes_treeids": [5 * tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": ["LEAF" if node > 2 else MODES[(3 * tree + node + seed) % 6] for tree, node in nodes],
        "nodes_featureids": [node % 3 for _, node in nodes],
        "nodes_values": rng.integers(-1, 2, len(nodes)).astype(float).tolist(),
        "nodes_truenodeids": [0 if node > 2 else 2 * node + 1 for _, node in nodes],
        "nodes_falsenodeids": [0 if node > 2 else 2 * node + 2 for _, node in nodes],
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        f"{prefix}_treeids": [5 * tree for tree, _, _ in votes],
        f"{prefix}_nodeids": [node for _, node, _ in votes],
        f"{prefix}_ids": [target for _, _, target in votes],
        f"{prefix}_weights": rng.uniform(low, 0.33, len(votes)).tolist(),
    }


def regressor(x=GRID, targets=1, low=-1.0, seed=0, **attributes):
    lists = trees("target", lambda tree, leaf: [(tree + leaf) % targets], low, seed)
    return ml("TreeEnsembleRegressor", x, **{"n_targets": targets, **lists, **attributes})


def classifier(labels, targets_of, low=-0.3, **attributes):
    name = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"
    return ml(
        "TreeEnsembleClassifier", GRID, outputs=2, **trees("class", targets_of, low), **{name: labels}, **attributes
    )


def with_double_thresholds():
    case = regressor(WHOLE.astype(np.float64), base_values_as_tensor=tensor([0.5], np.float64))
    case.attributes["nodes_values_as_tensor"] = tensor(np.add(case.attributes.pop("nodes_values"), 1e-12), np.float64)
    return case


def ensemble(dtype=np.float32, **attributes):
    x = np.array(list(itertools.product([*range(-1, 9), NAN], repeat=2)), dtype)
    lists = {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_modes": tensor([6, 0, 6, 3], np.uint8),
        "nodes_featureids": [0, 1, 1, 0],
        "nodes_splits": tensor([0, 3, 0, 4], dtype),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "nodes_missing_value_tracks_true": [0, 1, 1, 0],
        "membership_values": tensor([7, 1, 5, 2, 4, NAN, 3, NAN], dtype),
        "leaf_targetids": [0, 1, 0, 1, 1, 0],
        "leaf_weights": tensor(numbers(6), dtype),
    }
    return ml("TreeEnsemble", x, opset=5, **lists | attributes)


def svc(classes, kernel="RBF", probabilities=False, x=X, **attributes):
    pairs = classes * (classes - 1) // 2
    counts = [1 + i % 3 for i in range(classes)]
    if probabilities:
        attributes |= {"prob_a": numbers(pairs, 4), "prob_b": numbers(pairs, 5)}
    lists = {
        "classlabels_ints": list(range(10, 10 + classes)),
        "vectors_per_class": counts,
        "support_vectors": numbers(3 * sum(counts)),
        "coefficients": numbers((classes - 1) * sum(counts), 1),
        "rho": [0.1 * value for value in numbers(pairs, 2)],
        "kernel_params": [0.3, 0.5, 3.0],
    }
    return ml("SVMClassifier", x, outputs=2, kernel_type=kernel, **lists, **attributes)


def svr(kernel, **attributes):
    lists = {"support_vectors": numbers(12), "coefficients": numbers(4), "kernel_params": [0.3, 0.5, 2.0]}
    return ml("SVMRegressor", X, kernel_type=kernel, n_supports=4, rho=[0.1], **lists, **attributes)


def linear_classifier(rows, x=X, **attributes):
    return ml("LinearClassifier", x, outputs=2, coefficients=numbers(3 * rows), intercepts=numbers(rows), **attributes)


def linear_svc(coefficients):
    lists = {"coefficients": coefficients, "rho": [0.2], "kernel_params": [0.0, 0.0, 0.0]}
    return ml("SVMClassifier", X, outputs=2, classlabels_strings=list("abc")[: len(coefficients) // 3], **lists)


BINARY_FORESTS = [
    classifier([5, 6], lambda tree, leaf, voted=voted: voted, low, post_transform=transform, **base)
    for voted in ([0], [1], [0, 1])
    for low, transform in ((0.0, "NONE"), (-0.3, "NONE"), (0.0, "LOGISTIC"), (-0.3, "SOFTMAX"))
    for base in ({}, {"base_values": [0.05]}, {"base_values": [0.05, -0.1]})
    if voted != [1] or len(base.get("base_values", ())) < 2
]

CASES = [
    *(regressor(seed=seed) for seed in range(3)),
    *(regressor(targets=4, aggregate_function=f) for f in ("SUM", "AVERAGE", "MIN", "MAX")),
    *(regressor(targets=targets, post_transform=each) for each in TRANSFORMS[1:] for targets in (1, 4)),
    regressor(low=0.25, post_transform="PROBIT"),
    regressor(nodes_values=[NAN] * 21),
    regressor(aggregate_function="AVERAGE", base_values=[0.5]),
    regressor(GRID.astype(np.float64)),
    with_double_thresholds(),
    classifier(["a", "b"], lambda tree, leaf: [0, 1]),
    classifier([7], lambda tree, leaf: [0]),
    classifier(["x", "y", "z"], lambda tree, leaf: [0, 1, 2], post_transform="SOFTMAX"),
    classifier([3, 2, 1, 0], lambda tree, leaf: [leaf % 3], low=-1.0),
    classifier([3, 2, 1, 0], lambda tree, leaf: [leaf % 3], low=-1.0, base_values=[0.0, 0.1, 0.0, -0.1]),
    *(ensemble(aggregate_function=code) for code in range(4)),
    ensemble(post_transform=3),
    ensemble(np.float64),
    *(linear_classifier(1, classlabels_ints=[4, 2], post_transform=each) for each in TRANSFORMS),
    *(linear_classifier(3, classlabels_strings=["a", "b", "c"], post_transform=each) for each in TRANSFORMS),
    linear_classifier(2, ints(1, 2, 3), classlabels_ints=[0, 1]),
    linear_classifier(2, X.astype(np.float64), classlabels_ints=[0, 1]),
    ml("LinearRegressor", X, coefficients=numbers(3), post_transform="LOGISTIC"),
    ml("LinearRegressor", X, coefficients=numbers(6), intercepts=numbers(2), targets=2, post_transform="SOFTMAX"),
    *(svc(4, kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    *(svc(2, post_transform=each) for each in TRANSFORMS),
    *(svc(classes, probabilities=True) for classes in (2, 3, 5)),
    svc(3, x=X[0].astype(np.float64), post_transform="SOFTMAX"),
    *(linear_svc(each) for each in (numbers(6), np.abs(numbers(6)).tolist(), numbers(9))),
    *(svr(kernel) for kernel in ("POLY", "RBF")),
    svr("RBF", one_class=1),
    ml("SVMRegressor", X, coefficients=numbers(3), rho=[0.5], kernel_params=[0.0, 0.0, 0.0]),
    ml("Scaler", X, offset=numbers(3), scale=numbers(3, 1)),
    ml("Scaler", ints(1, 2, 3), offset=[0.5], scale=[3.0]),
    ml("Scaler", floats(2, 3, 2, dtype=np.float64), offset=numbers(3), scale=numbers(3, 1)),
    *(ml("Normalizer", GRID, norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("Normalizer", ints(-4, 1, 2)),
    ml("Binarizer", f32([0.1, 0.2, 0.05]), threshold=0.1),
    ml("Imputer", GRID, imputed_value_floats=numbers(3), replaced_value_float=NAN),
    ml("Imputer", GRID, imputed_value_floats=numbers(2), replaced_value_float=1.0),
    ml("Imputer", ints(1, 7, 7), imputed_value_int64s=[3], replaced_value_int64=7),
    ml("LabelEncoder", texts([["b", "?"]]), opset=1, classes_strings=["a", "b"], default_int64=9),
    ml("LabelEncoder", ints(1, 5, -1), opset=1, classes_strings=["a", 'b"\n']),
    *(
        ml(
            "LabelEncoder",
            f32([1, NAN, -0.0, 9]),
            opset=opset,
            keys_floats=[1.0, NAN, 1.0, 0.0],
            values_int64s=[1, 2, 3, 4],
        )
        for opset in (2, 4)
    ),
    ml("LabelEncoder", texts(["b", "é", ""]), keys_strings=["é", "b"], values_strings=["1", "2"], default_string="-"),
    ml("LabelEncoder", ints(2**60, 2**60 + 1, 0), keys_int64s=[2**60 + 1, 0], values_floats=[0.5, NAN]),
    ml(
        "LabelEncoder",
        np.array([0.1, 0.3]),
        opset=4,
        keys_tensor=tensor([0.3, 0.2], np.float64),
        values_tensor=tensor([1, 2], np.int64),
        default_tensor=tensor([7], np.int64),
    ),
    ml("CategoryMapper", texts(["a", "z"]), cats_strings=["a", "b", "a"], cats_int64s=[1, 2, 3]),
    ml("CategoryMapper", ints(1, 4), cats_strings=["a", "b", "c"], cats_int64s=[1, 2, 1]),
    ml("OneHotEncoder", f32([[1.5, 2], [-0.5, 7]]), cats_int64s=[2, 1, 0, 1]),
    ml("OneHotEncoder", texts(["b", "a"]), cats_strings=["a", "b"], zeros=0),
    ml("ArrayFeatureExtractor", X, ints(2, 0)),
    ml("ArrayFeatureExtractor", X, np.array(1)),
    ml("ArrayFeatureExtractor", texts(["a", "b", "c"]), ints(2, 0, 0, 1).reshape(2, 2)),
    ml("FeatureVectorizer", floats(2, 2, 2), floats(2, 1), floats(2, 2), inputdimensions=[3, 2, 2]),
    ml("FeatureVectorizer", ints(1, 2), inputdimensions=[2]),
    ml("ZipMap", X, classlabels_strings=["b", "c", "a"]),
    ml("ZipMap", X[0], classlabels_int64s=[3, 1, 2]),
]


def with_shapes(model):
    """Adds each tensor output's shape as an output: a wrongly inferred one would be folded into a wrong constant."""
    for output in list(model.graph.output):
        model.graph.node.append(helper.make_node("Shape", [output.name], [f"{output.name}_shape"]))
        model.graph.output.append(onnx.ValueInfoProto(name=f"{output.name}_shape"))
    return model


@pytest.mark.parametrize("case", CASES + BINARY_FORESTS, ids=str)
def test_matches_onnxruntime(case, tmp_path):
    for form in ("inputs", "free"):
        model, inputs = case.model(form)
        check(model if case.op == "ZipMap" else with_shapes(model), tmp_path, inputs)


def test_packages_pass_ruff(tmp_path):
    assert_passes_ruff(*(convert(case.model()[0], tmp_path) for case in {each.op: each for each in CASES}.values()))


@pytest.mark.parametrize(
    ("op", "mapping", "attributes"),
    [
        ("DictVectorizer", {"a": 1.5, "z": 2.0}, {"string_vocabulary": ["b", "a"]}),
        ("DictVectorizer", {4: 1.5}, {"int64_vocabulary": [4, 2]}),
        *(
            ("CastMap", {3: 1.5, 1: -2.7, 9: 1.0}, {"cast_to": target, "map_form": form, "max_map": 4})
            for target in ("TO_FLOAT", "TO_INT64", "TO_STRING")
            for form in ("DENSE", "SPARSE")
        ),
    ],
)
def test_maps(op, mapping, attributes, tmp_path):
    model, _ = ml(op, X, **attributes).model()
    keys = TensorProto.STRING if "a" in mapping else TensorProto.INT64
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(keys, values))
    assert_passes_ruff(check(with_shapes(model), tmp_path, [mapping]))


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (regressor(nodes_truenodeids=[0] * 21), "cycle"),
        (regressor(nodes_truenodeids=[9] * 21), "no node 9"),
        (regressor(nodes_featureids=[3] * 21), "no feature 3"),
        (regressor(nodes_values=[1.0]), "nodes_values has 1 entries"),
        (regressor(target_ids=[1] * 12), "no target 1"),
        (regressor(base_values=[1.0, 2.0]), "2 base values"),
        (classifier([0, 1], lambda tree, leaf: [leaf % 2]), "only some leaves"),
        (classifier([0, 1], lambda tree, leaf: [0], post_transform="PROBIT"), "undefined"),
        (classifier([0, 1], lambda tree, leaf: [1], base_values=[0.0, 1.0]), "undefined"),
        (ensemble(tree_roots=[4]), "no node 4"),
        (linear_classifier(3, classlabels_ints=[0, 1]), "3 intercepts for 2 classes"),
        (ml("LinearRegressor", X, coefficients=numbers(4)), "4 features"),
        (svc(3, prob_a=[1.0], prob_b=[1.0]), "prob_a has 1 entries"),
        (ml("OneHotEncoder", texts(["a"]), cats_int64s=[1]), "keys are int64"),
    ],
    ids=str,
)
def test_refuses(case, reason, tmp_path):
    with pytest.raises(NotImplementedError, match=reason):
        convert(case.model()[0], tmp_path)


@pytest.mark.parametrize(("code", "transform"), [(1, lambda x: x.softmax(1)), (2, torch.sigmoid)])
def test_transform_codes_are_the_specifications(code, transform, tmp_path):
    """ONNX Runtime swaps these two."""
    (raw,) = run_onnxruntime(*ensemble().model())
    model, inputs = ensemble(post_transform=code).model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [transform(torch.from_numpy(raw)).numpy()])


def test_target_without_votes_gets_its_base_value(tmp_path):
    """As the specification says. ONNX Runtime gives it 0."""
    (raw,) = run_onnxruntime(*regressor(targets=4).model())
    model, inputs = regressor(targets=4, base_values=numbers(4)).model()
    assert_same(run_module(convert(model, tmp_path).load(), inputs), [raw + floats(4)])


def test_unknown_category_is_an_error_without_zeros(tmp_path):
    model, inputs = ml("OneHotEncoder", ints(7), cats_int64s=[1], zeros=0).model()
    with pytest.raises(ValueError, match="categories"):
        run_module(convert(model, tmp_path).load(), inputs)


@pytest.mark.parametrize(
    "case", [linear_classifier(3, classlabels_ints=[0, 1, 2]), svc(3, probabilities=True)], ids=str
)
def test_coefficients_train(case, tmp_path):
    module = convert(case.model()[0], tmp_path).load()
    module(torch.from_numpy(X))[1][:, 0].sum().backward()
    assert [bool(parameter.grad.any()) for parameter in module.parameters()] == [True, True]


@pytest.mark.parametrize("case", [regressor(targets=2), svc(3, probabilities=True)], ids=str)
def test_follows_the_module(case, tmp_path):
    model, (x,) = case.model("free")
    expected = run_onnxruntime(model, [x])[-1]
    module = convert(model, tmp_path).load().double()
    assert_same(run_module(module, [x.astype(np.float64)])[-1], expected.astype(np.float64))
    assert run_module(module, [x[:0].astype(np.float64)])[-1].shape == expected[:0].shape
    results = module.to("meta")(torch.zeros(x.shape, dtype=torch.float64, device="meta"))
    assert (results[-1] if isinstance(results, tuple) else results).shape == expected.shape

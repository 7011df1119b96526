// The predictors of ai.onnx.ml. Their specification leaves much open, above all for two classes: these do what
// ONNX Runtime does.

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>
#include <set>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/forest.h"
#include "nnferry/formats/torch/write/ops/shared/tables.h"
#include "nnferry/graph/limits.h"

namespace nnferry::pytorch {
namespace {

/// The input as a matrix of `dtype`. A vector is one row.
Expr rows(Op& op, DType dtype = DType::Float32) {
  if (op.rank() && op.rank() != 1 && op.rank() != 2) fail("its input has rank {}, not 1 or 2", op.known_rank());
  const Expr x = op.rank() == 2 ? op.input() : torch("atleast_2d", {op.input()});
  return op.dtype() == dtype ? x : x.method("to", {op.dtype_of(dtype)});
}

std::string post_transform(Op& op) {
  return op.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

/// Only PROBIT applies to a single column.
Expr transformed(const Expr& scores, std::int64_t columns, std::string_view transform) {
  if (transform == "PROBIT") return helper("probit", {scores});
  if (transform == "NONE" || columns == 1) return scores;
  if (transform == "LOGISTIC") return torch("sigmoid", {scores});
  return transform == "SOFTMAX" ? scores.method("softmax", {1}) : helper("softmax_of_nonzero", {scores});
}

/// Both classes' scores from the second's, which is a probability or else a margin.
Expr both_classes(const Expr& score, bool is_probability, std::string_view transform) {
  if (transform == "PROBIT") fail("PROBIT on one score for two classes leaves the second column undefined");
  const bool is_logit = transform == "LOGISTIC";
  const Expr scores = torch("cat", {py::list({is_probability && !is_logit ? 1 - score : -score, score}), 1});
  return is_logit ? torch("sigmoid", {scores}) : scores;
}

Expr column_of(const Expr& scores, std::int64_t column) { return scores[py::tuple({py::slice(), column})]; }
Expr exceeds(const Expr& score, const Expr& threshold) { return py::binary(score, ">", threshold).method("long"); }

void give_label(Op& op, const Tensor& labels, const Expr& indices) {
  if (op.wants(0)) op.result(0, look_up(op, "classes", labels, indices));
}

// Linear models

Expr linear_scores(Op& op, const Floats& coefficients, std::int64_t outputs, const Floats& intercepts) {
  if (outputs < 1 || coefficients.empty() || std::ssize(coefficients) % outputs != 0) {
    fail("{} coefficients do not make {} rows", coefficients.size(), outputs);
  }
  const std::int64_t features = std::ssize(coefficients) / outputs;
  if (op.dim(0, -1).value().value_or(features) != features) {
    fail("it has coefficients for {} features, but its input has {}", features, op.dim(0, -1).to_string());
  }
  std::vector<std::pair<std::string, Tensor>> tensors{
      {"weight", vector_of(coefficients).reshaped({outputs, features})}};
  if (!intercepts.empty()) tensors.emplace_back("bias", vector_of(intercepts));
  const Expr layer = py::nn("Linear", {features, outputs, kw_unless(!intercepts.empty(), "bias", false)});
  return op.local(own_layer(op, "linear", layer, tensors).call({rows(op)}));
}

void convert_linear_regressor(Op& op) {
  const std::int64_t targets = op.integer("targets", 1);
  const Floats intercepts = float_list(op, "intercepts");
  if (!intercepts.empty() && std::ssize(intercepts) != targets) {
    fail("it has {} intercepts for {} targets", intercepts.size(), targets);
  }
  const Expr scores = linear_scores(op, float_list(op, "coefficients"), targets, intercepts);
  op.result(transformed(scores, targets, post_transform(op)));
}

void convert_linear_classifier(Op& op) {
  op.ignore({"multi_class"});
  const Tensor labels = strings_or_ints(op, "classlabels_strings", "classlabels_ints");
  const Floats intercepts = float_list(op, "intercepts");
  const std::int64_t columns = std::ssize(intercepts);
  if (labels.size() != (columns == 1 ? 2 : columns))
    fail("it has {} intercepts for {} classes", columns, labels.size());
  const std::string transform = post_transform(op);
  const Expr scores = linear_scores(op, float_list(op, "coefficients"), columns, intercepts);
  give_label(op, labels, columns == 1 ? exceeds(column_of(scores, 0), 0) : scores.method("argmax", {1}));
  if (!op.wants(1)) return;
  op.result(1, columns == 1 ? both_classes(scores, true, transform) : transformed(scores, columns, transform));
}

// Support vector machines

struct Kernel {
  std::string type;
  Floats parameters;  ///< gamma, coef0 and degree.
};

Kernel read_kernel(Op& op) {
  Kernel kernel{op.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"}), float_list(op, "kernel_params")};
  if (kernel.parameters.empty()) kernel.parameters.resize(3);
  if (kernel.parameters.size() != 3) fail("kernel_params needs three numbers");
  return kernel;
}

/// The kernel's value for each row and each of `count` support vectors.
Expr kernel_values(Op& op, const Kernel& kernel, std::int64_t count) {
  const Floats vectors = float_list(op, "support_vectors");
  if (vectors.empty() || std::ssize(vectors) % count != 0) fail("{} numbers are not {} vectors", vectors.size(), count);
  const Expr support = op.buffer("support_vectors", vector_of(vectors).reshaped({count, std::ssize(vectors) / count}));
  const Expr gamma = py::float32(kernel.parameters[0]);
  if (kernel.type == "RBF") return helper("rbf_kernel", {rows(op), support, gamma});
  Expr products = py::binary(rows(op), "@", support.attr("T"));
  if (kernel.type == "LINEAR") return products;
  products = gamma * products;
  if (kernel.parameters[1] != 0) products = products + py::float32(kernel.parameters[1]);
  return kernel.type == "POLY" ? py::binary(products, "**", py::float32(kernel.parameters[2]))
                               : torch("tanh", {products});
}

double first_rho(const Floats& rho) {
  if (rho.empty()) fail("attribute rho is missing");
  return rho[0];
}

void convert_svm_regressor(Op& op) {
  op.ignore({"support_vectors"});
  post_transform(op);  // ONNX Runtime applies none.
  const Kernel kernel = read_kernel(op);
  const std::int64_t count = op.integer("n_supports", 0);
  const Floats coefficients = float_list(op, "coefficients");
  const Floats rho{first_rho(float_list(op, "rho"))};
  Expr y;
  if (count <= 0) {
    y = linear_scores(op, coefficients, 1, rho);
  } else {
    if (std::ssize(coefficients) != count) fail("it has {} coefficients for {} vectors", coefficients.size(), count);
    const Expr layer = own_layer(op, "dual", py::nn("Linear", {count, 1}),
                                 {{"weight", vector_of(coefficients).reshaped({1, count})}, {"bias", vector_of(rho)}});
    y = layer.call({kernel_values(op, kernel, count)});
  }
  if (op.flag("one_class")) y = (py::binary(y, ">", 0).method("to", {op.dtype_of(DType::Float32)}) * 2) - 1;
  op.result(y);
}

/// An SVMClassifier without support vectors has a row of coefficients for each class.
void classify_by_rows(Op& op, const Tensor& labels, bool has_probabilities) {
  op.ignore({"support_vectors"});
  const Floats coefficients = float_list(op, "coefficients");
  const Floats intercepts(labels.size(), first_rho(float_list(op, "rho")));
  const Expr scores = linear_scores(op, coefficients, labels.size(), intercepts);
  Expr winner = scores.method("argmax", {1});
  if (labels.size() == 2 && !has_probabilities) {
    const Expr best = scores.method("amax", {1});
    const bool are_positive = std::ranges::all_of(coefficients, [](double value) { return value >= 0; });
    winner = torch("where", {are_positive ? py::binary(best, ">=", 0.5) : py::binary(best, ">", 0), 1, winner});
  }
  give_label(op, labels, winner);
  op.result(1, transformed(scores, labels.size(), post_transform(op)));
}

Tensor per_pair(Op& op, std::string_view name, std::int64_t classes) {
  const Floats values = float_list(op, name);
  const std::int64_t pairs = classes * (classes - 1) / 2;
  if (std::ssize(values) != pairs) fail("{} has {} entries for {} pairs of classes", name, values.size(), pairs);
  return vector_of(values);
}

/// The margin between each pair of classes.
Expr pair_margins(Op& op, const Kernel& kernel, const Ints& counts) {
  const Floats coefficients = float_list(op, "coefficients");
  const auto is_possible = [&](std::int64_t count) { return count >= 0 && count <= std::ssize(coefficients); };
  if (!std::ranges::all_of(counts, is_possible)) fail("vectors_per_class does not fit the coefficients");
  const std::int64_t total = std::reduce(counts.begin(), counts.end());
  const Expr layer = own_layer(op, "one_vs_one", helper("OneVsOne", {py::ints(counts)}),
                               {{"weight", vector_of(coefficients).reshaped({std::ssize(counts) - 1, total})},
                                {"bias", per_pair(op, "rho", std::ssize(counts))}});
  return op.local(layer.call({kernel_values(op, kernel, total)}));
}

void convert_svm_classifier(Op& op) {
  const Tensor labels = strings_or_ints(op, "classlabels_strings", "classlabels_ints");
  const Kernel kernel = read_kernel(op);
  const Ints counts = op.ints("vectors_per_class");
  const bool has_probabilities = float_list(op, "prob_a").size() + float_list(op, "prob_b").size() > 0;
  if (std::ranges::all_of(counts, [](std::int64_t count) { return count == 0; })) {
    classify_by_rows(op, labels, has_probabilities);
    return;
  }
  const std::int64_t classes = labels.size();
  if (classes < 2 || std::ssize(counts) != classes) fail("vectors_per_class does not fit {} classes", classes);
  const std::string transform = post_transform(op);
  const Expr margins = pair_margins(op, kernel, counts);
  give_label(op, labels, helper("most_wins", {margins, classes}));
  if (!op.wants(1)) return;
  if (has_probabilities) {
    const Expr slope = op.buffer("prob_a", per_pair(op, "prob_a", classes));
    const Expr shift = op.buffer("prob_b", per_pair(op, "prob_b", classes));
    const Expr pairwise = torch("sigmoid", {-((margins * slope) + shift)});
    op.result(1, transformed(helper("couple_probabilities", {pairwise, classes}), classes, transform));
  } else {
    op.result(1, classes == 2 ? both_classes(margins, transform != "NONE", transform)
                              : transformed(margins, classes, transform));
  }
}

// Trees

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// A leaf is its own child, so that every row can take the same number of steps.
NamedTensors split_tables(Op& op, const Forest& forest) {
  Ints features(forest.leaves.size());
  Floats thresholds(forest.leaves.size());
  Ints children;
  for (const std::int64_t leaf : iota(std::ssize(forest.leaves))) children.insert(children.end(), 4, leaf);
  const std::int64_t width = op.dim(0, -1).value().value_or(std::numeric_limits<std::int64_t>::max());
  for (const Forest::Split& split : forest.splits) {
    if (split.feature < 0 || split.feature >= width) fail("its input has no feature {}", split.feature);
    features.push_back(split.feature);
    thresholds.push_back(split.threshold);
    children.insert(children.end(), split.children.begin(), split.children.end());
  }
  return {{"roots", Tensor::of(forest.roots)},
          {"features", Tensor::of(features)},
          {"thresholds", vector_of(thresholds, forest.dtype)},
          {"branches", Tensor::of(children).reshaped({std::ssize(features), 4})}};
}

/// Leaves with fewer than `width` votes give the rest to a target past the last.
NamedTensors vote_tables(const Forest& forest, std::int64_t width) {
  const Ints dims{std::ssize(forest.leaves), width};
  if (byte_count(DType::Int64, element_count(dims)) > limits::kDensifiedBytes) fail("its leaves hold too many votes");
  Ints targets(element_count(dims), forest.targets);
  Floats weights(targets.size());
  for (std::size_t leaf = 0; leaf < forest.leaves.size(); ++leaf) {
    for (std::size_t at = leaf * width; const Forest::Vote& vote : forest.leaves[leaf]) {
      targets[at] = vote.target;
      weights[at++] = vote.weight;
    }
  }
  return {{"leaf_targets", Tensor::from_ints(DType::Int64, dims, targets)},
          {"leaf_weights", Tensor::from_floats(forest.dtype, dims, weights)}};
}

/// The trees' combined votes, without the base values. `unvoted` stands where a target gets no vote.
Expr forest_scores(Op& op, const Forest& forest, std::string_view aggregate, double unvoted = 0) {
  if (forest.roots.empty()) fail("it has no trees");
  std::int64_t width = 1;
  for (const auto& votes : forest.leaves) width = std::max(width, std::ssize(votes));
  const std::string_view reduce = aggregate == "MIN" ? "amin" : "amax";
  const Expr constructor =
      helper("DecisionForest", {kw("trees", std::ssize(forest.roots)), kw("depth", forest.depth()),
                                kw("splits", std::ssize(forest.splits)), kw("leaves", std::ssize(forest.leaves)),
                                kw_unless(width == 1, "votes", width), kw("targets", forest.targets),
                                kw_unless(aggregate != "MIN" && aggregate != "MAX", "reduce", py::str(reduce)),
                                kw_unless(unvoted == 0, "unvoted", unvoted),
                                kw_unless(forest.dtype == DType::Float32, "dtype", torch_dtype(forest.dtype))});
  NamedTensors tensors = split_tables(op, forest);
  std::ranges::move(vote_tables(forest, width), std::back_inserter(tensors));
  const Expr scores = own_layer(op, "forest", constructor, tensors).call({rows(op, forest.dtype)});
  return aggregate == "AVERAGE" ? scores / std::ssize(forest.roots) : scores;
}

Expr plus_base(Op& op, const Expr& scores, const Forest& forest) {
  if (forest.base.empty()) return scores;
  if (std::ssize(forest.base) != forest.targets) {
    fail("it has {} base values for {} targets", forest.base.size(), forest.targets);
  }
  return scores + op.buffer("base_values", vector_of(forest.base, forest.dtype));
}

void give_scores(Op& op, std::size_t slot, const Forest& forest, const Expr& scores) {
  if (!op.wants(slot)) return;
  const DType dtype = op.result_dtype(slot);
  op.result(slot, dtype == forest.dtype ? scores : scores.method("to", {op.dtype_of(dtype)}));
}

void regress(Op& op, const Forest& forest, std::string_view aggregate, std::string_view transform) {
  const Expr scores = plus_base(op, forest_scores(op, forest, aggregate), forest);
  give_scores(op, 0, forest, transformed(scores, forest.targets, transform));
}

void convert_tree_regressor(Op& op) {
  const Forest forest = read_node_lists(op, "target", op.integer("n_targets", 0));
  regress(op, forest, op.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}), post_transform(op));
}

std::string_view coded(Op& op, std::string_view name, std::int64_t fallback, std::vector<std::string_view> choices) {
  const std::int64_t code = op.integer(name, fallback);
  if (code < 0 || code >= std::ssize(choices)) fail("{} {} is not defined", name, code);
  return choices[code];
}

void convert_tree_ensemble(Op& op) {
  regress(op, read_tree_ensemble(op), coded(op, "aggregate_function", 1, {"AVERAGE", "SUM", "MIN", "MAX"}),
          coded(op, "post_transform", 0, {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

/// Which classes get votes, and of what sign.
struct Ballot {
  std::set<std::int64_t> classes;
  bool is_positive = true;

  explicit Ballot(const Forest& forest) {
    for (const auto& votes : forest.leaves) {
      for (const Forest::Vote& vote : votes) {
        classes.insert(vote.target);
        is_positive = is_positive && vote.weight >= 0;
      }
    }
  }
};

/// The label for a forest of one or two classes, from the score that decides it.
void give_binary_label(Op& op, const Tensor& labels, const Ballot& ballot, const Expr& score) {
  if (labels.size() == 2 && ballot.classes.size() == 1) {
    give_label(op, labels, exceeds(score, ballot.is_positive ? Expr(0.5) : Expr(0)));
  } else if (labels.dtype() != DType::String) {
    op.result(0, exceeds(score, 0));  // 0 or 1, whatever the labels are.
  } else if (labels.size() == 2) {
    give_label(op, labels, exceeds(score, 0));
  } else if (op.wants(0)) {
    fail("with one class, its label is undefined");
  }
}

void classify_in_two(Op& op, Forest forest, const Tensor& labels, std::string_view transform) {
  if (forest.base.size() > 2) fail("it has {} base values for 2 classes", forest.base.size());
  const Ballot ballot(forest);
  const bool has_second = ballot.classes.contains(1);
  if (has_second && !forest.always_votes_for(1)) {
    fail("only some leaves vote for the second of two classes, which leaves its scores undefined");
  }
  const bool needs_first = forest.base.size() == 2 || (forest.base.size() == 1 && ballot.classes.contains(0));
  if (needs_first && !forest.always_votes_for(0)) {
    fail("it has base values, but not all leaves vote for the first of two classes, which leaves its scores undefined");
  }
  if (!has_second && forest.base.size() < 2) {  // The usual form: class 0 holds the score of class 1.
    forest.targets = 1;
    const Expr score = op.local(plus_base(op, forest_scores(op, forest, "SUM"), forest));
    give_binary_label(op, labels, ballot, column_of(score, 0));
    if (op.wants(1)) give_scores(op, 1, forest, both_classes(score, ballot.is_positive, transform));
    return;
  }
  Expr scores = forest_scores(op, forest, "SUM");
  if (has_second && forest.base.size() == 2) {
    const Expr first = scores[py::tuple({py::slice(), py::slice({}, 1)})];
    scores = both_classes(op.local(first + forest.base[1]), false, "NONE");
  } else if (!forest.base.empty()) {
    // A base value counts only for a class that has votes.
    forest.base = {ballot.classes.contains(0) ? forest.base[0] : 0, 0};
    scores = plus_base(op, scores, forest);
  }
  scores = op.local(scores);
  give_binary_label(op, labels, ballot, column_of(scores, has_second ? 1 : 0));
  give_scores(op, 1, forest, transformed(scores, 2, transform));
}

void convert_tree_classifier(Op& op) {
  const Tensor labels = strings_or_ints(op, "classlabels_strings", "classlabels_int64s");
  const Forest forest = read_node_lists(op, "class", labels.size());
  const std::string transform = post_transform(op);
  if (labels.size() == 2) {
    classify_in_two(op, forest, labels, transform);
    return;
  }
  // Without base values, a class that gets no vote scores 0 but cannot win.
  const auto has_all_votes = [&](const auto& votes) {
    return std::ranges::equal(votes, std::views::iota(std::int64_t{0}, forest.targets), {}, &Forest::Vote::target);
  };
  const bool may_lack_votes =
      labels.size() > 2 && forest.base.empty() && !std::ranges::all_of(forest.leaves, has_all_votes);
  const double unvoted = may_lack_votes ? -std::numeric_limits<double>::infinity() : 0;
  Expr scores = op.local(plus_base(op, forest_scores(op, forest, "SUM", unvoted), forest));
  if (labels.size() == 1) {
    give_binary_label(op, labels, Ballot(forest), column_of(scores, 0));
  } else {
    give_label(op, labels, scores.method("argmax", {1}));
  }
  if (may_lack_votes) scores = scores.method("masked_fill", {scores.method("isneginf"), 0});
  give_scores(op, 1, forest, transformed(scores, labels.size(), transform));
}

}  // namespace

void add_ml_models_ops(Converters& registry) {
  registry.add("ai.onnx.ml::LinearClassifier", convert_linear_classifier);
  registry.add("ai.onnx.ml::LinearRegressor", convert_linear_regressor);
  registry.add("ai.onnx.ml::SVMClassifier", convert_svm_classifier);
  registry.add("ai.onnx.ml::SVMRegressor", convert_svm_regressor);
  registry.add("ai.onnx.ml::TreeEnsemble", convert_tree_ensemble);
  registry.add("ai.onnx.ml::TreeEnsembleClassifier", convert_tree_classifier);
  registry.add("ai.onnx.ml::TreeEnsembleRegressor", convert_tree_regressor);
}

}  // namespace nnferry::pytorch

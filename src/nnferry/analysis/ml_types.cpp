#include "nnferry/analysis/ml_types.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace nnferry {
namespace {

const Type& input_type(const Node& node, std::size_t slot = 0) { return node.required_input(slot).type; }

void set_type(Node& node, std::size_t slot, DType dtype, std::optional<Shape> shape) {
  if (node.output(slot) != nullptr) node.output(slot)->type = Type::tensor(dtype, std::move(shape));
}

/// An attribute's size. One that is negative is its converter's to refuse.
Dim size_or_unknown(std::int64_t size) { return size >= 0 ? Dim(size) : Dim::size(); }

template <typename List>
std::int64_t length_of(const Node& node, std::string_view name) {
  return std::ssize(node.attributes.get<List>(name).value_or(List{}));
}

/// A vector is one row.
Dim row_count(const Node& node) {
  const std::optional<Shape>& shape = input_type(node).shape;
  if (!shape) return Dim::size();
  return shape->size() < 2 ? 1 : shape->front();
}

void float_rows(Node& node, const Dim& columns) { set_type(node, 0, DType::Float32, Shape{row_count(node), columns}); }

void classifier(Node& node) {
  const std::int64_t names = length_of<Strings>(node, "classlabels_strings");
  std::int64_t columns =
      std::max({names, length_of<Ints>(node, "classlabels_ints"), length_of<Ints>(node, "classlabels_int64s")});
  const Ints vectors = node.attributes.get<Ints>("vectors_per_class").value_or(Ints{});
  const bool has_vectors = std::ranges::any_of(vectors, [](std::int64_t count) { return count > 0; });
  if (has_vectors && columns > 2 && length_of<Floats>(node, "prob_a") == 0) columns = columns * (columns - 1) / 2;
  const Dim rows = row_count(node);
  set_type(node, 0, names > 0 ? DType::String : DType::Int64, Shape{rows});
  set_type(node, 1, DType::Float32, Shape{rows, columns});
}

void feature_vectorizer(Node& node) {
  Dim columns;
  for (const std::int64_t width : node.attributes.get<Ints>("inputdimensions").value_or(Ints{})) {
    columns = columns + size_or_unknown(width);
  }
  float_rows(node, columns);
}

void array_feature_extractor(Node& node) {
  std::optional<Shape> shape = input_type(node).shape;
  const std::optional<Shape>& indices = input_type(node, 1).shape;
  if (shape && shape->size() < 2) shape = Shape{1, 1};
  if (shape) shape->back() = indices ? product(*indices) : Dim::size();
  set_type(node, 0, input_type(node).dtype, shape);
}

/// The input's shape with one more axis.
std::optional<Shape> extended(const Node& node, const Dim& size) {
  std::optional<Shape> shape = input_type(node).shape;
  if (shape) shape->push_back(size);
  return shape;
}

void one_hot_encoder(Node& node) {
  const std::int64_t count = std::max(length_of<Strings>(node, "cats_strings"), length_of<Ints>(node, "cats_int64s"));
  set_type(node, 0, DType::Float32, extended(node, count));
}

void one_row(Node& node, const Dim& columns) { set_type(node, 0, node.output()->type.dtype, Shape{1, columns}); }

void dict_vectorizer(Node& node) {
  one_row(node, std::max(length_of<Strings>(node, "string_vocabulary"), length_of<Ints>(node, "int64_vocabulary")));
}

void cast_map(Node& node) {
  const bool is_sparse = node.attributes.text("map_form", "DENSE") == "SPARSE";
  one_row(node, is_sparse ? size_or_unknown(node.attributes.integer("max_map", 1)) : Dim::size());
}

void float_elements(Node& node) { set_type(node, 0, DType::Float32, input_type(node).shape); }

}  // namespace

void infer_ml_types(Node& node) {
  static const std::unordered_map<std::string_view, void (*)(Node&)> kRules{
      {"ArrayFeatureExtractor", array_feature_extractor},
      {"CastMap", cast_map},
      {"DictVectorizer", dict_vectorizer},
      {"FeatureVectorizer", feature_vectorizer},
      {"Imputer", [](Node& n) { n.output()->type = input_type(n); }},
      {"LinearClassifier", classifier},
      {"LinearRegressor", [](Node& n) { float_rows(n, size_or_unknown(n.attributes.integer("targets", 1))); }},
      {"Normalizer", float_elements},
      {"OneHotEncoder", one_hot_encoder},
      {"SVMClassifier", classifier},
      {"SVMRegressor", [](Node& n) { float_rows(n, 1); }},
      {"Scaler", float_elements},
      {"TreeEnsembleClassifier", classifier},
      {"TreeEnsembleRegressor", [](Node& n) { float_rows(n, size_or_unknown(n.attributes.integer("n_targets", -1))); }},
  };
  if (node.domain == "com.microsoft" && node.op == "Tokenizer") {
    set_type(node, 0, DType::String, extended(node, Dim::size()));
  } else if (const auto rule = kRules.find(node.op); node.domain == "ai.onnx.ml" && rule != kRules.end()) {
    rule->second(node);
  }
}

}  // namespace nnferry

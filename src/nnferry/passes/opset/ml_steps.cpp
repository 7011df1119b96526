#include <cmath>

#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// The first LabelEncoder maps between strings and their positions, in either direction.
void number_classes(Node& node) {
  const Strings classes = node.attributes.take<Strings>("classes_strings").value_or(Strings{});
  node.op = "CategoryMapper";
  node.attributes.set("cats_int64s", iota(std::ssize(classes)));
  node.attributes.set("cats_strings", classes);
}

template <typename List>
void drop_at_nan(Node& node, std::string_view name, const Floats& keys) {
  const std::optional<List> list = node.attributes.get<List>(name);
  if (!list) return;
  if (list->size() != keys.size()) fail("it has {} keys, but {} values", keys.size(), list->size());
  List kept;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!std::isnan(keys[i])) kept.push_back((*list)[i]);
  }
  node.attributes.set(name, std::move(kept));
}

/// Before version 4, ONNX Runtime matches nothing to a NaN key.
void drop_nan_keys(Node& node) {
  const std::optional<Floats> keys = node.attributes.get<Floats>("keys_floats");
  if (!keys) return;
  drop_at_nan<Floats>(node, "keys_floats", *keys);
  drop_at_nan<Floats>(node, "values_floats", *keys);
  drop_at_nan<Ints>(node, "values_int64s", *keys);
  drop_at_nan<Strings>(node, "values_strings", *keys);
}

}  // namespace

void add_ml_steps(StepTable& table) {
  table.add("ai.onnx.ml::LabelEncoder", 2, number_classes);
  table.add("ai.onnx.ml::LabelEncoder", 4, drop_nan_keys);
}

}  // namespace nnferry::opset

#include "nnferry/formats/torch/write/emit/custom_calls.h"

#include <algorithm>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/schema/constraints.h"
#include "nnferry/schema/schema.h"

namespace nnferry::pytorch {
namespace {

constexpr std::string_view kDomain = "nnferry.custom";

std::string key_of(const std::string& domain, const std::string& op) { return domain + "::" + op; }

bool is_known(const Type& type) {
  if (type.is_tensor()) return type.dtype != DType::Undefined;
  return type.element && is_known(*type.element);
}

/// A function that stands in for one of ONNX's operators returns what that does.
void infer_as_original(Node& node) {
  const std::string key = node.op;
  node.domain = key.substr(0, key.find("::"));
  node.op = key.substr(node.domain.size() + 2);
  try {
    schema::check(node);
    schema::infer(node);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the function may take what ONNX's operator does not.
  }
  node.domain = kDomain;
  node.op = key;
}

template <typename Items, typename Print>
Expr list_of(const Items& items, const Print& print) {
  Exprs printed;
  for (const auto& item : items) printed.push_back(print(item));
  return py::list(std::move(printed));
}

Expr python_value(Op& op, const Attribute& attribute) {
  const AttributeValue& value = attribute.value;
  const auto buffer = [&](const Tensor& tensor) { return op.buffer(attribute.name, tensor); };
  if (const auto* number = std::get_if<std::int64_t>(&value)) return *number;
  if (const auto* number = std::get_if<double>(&value)) return py::float32(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return py::str(*text);
  if (const auto* list = std::get_if<Ints>(&value)) return py::list(py::literals(*list));
  if (const auto* list = std::get_if<Floats>(&value)) return list_of(*list, py::float32);
  if (const auto* list = std::get_if<Strings>(&value)) return list_of(*list, py::str);
  if (const auto* tensor = std::get_if<Tensor>(&value)) return buffer(*tensor);
  if (const auto* list = std::get_if<std::vector<Tensor>>(&value)) return list_of(*list, buffer);
  if (const auto* type = std::get_if<Type>(&value)) return py::str(type->to_string());
  fail("attribute {} is a graph, which cannot be passed to a function", attribute.name);
}

}  // namespace

CustomCalls::CustomCalls(Model& model, const std::vector<CustomOp>& ops)
    : graph_(model.graph.get()), converter_{[this](Op& op) { convert(op); }, Elements::AsIs} {
  for (const CustomOp& each : ops) {
    if (!functions_.try_emplace(each.op, CustomFunction{each}).second)
      fail("two functions are given for {}", printable(each.op));
  }
  if (ops.empty()) return;
  const auto claim = [this](Node& node) {
    std::string key = key_of(node.domain, node.op);
    if (!functions_.contains(key)) return;
    node.domain = kDomain;
    node.op = std::move(key);
  };
  for_each_node(*graph_, claim);
  for (const Function& function : model.functions) {
    for_each_node(*function.body, claim);
    defaults_[{key_of(function.domain, function.name), function.overload}] = function.defaults;
  }
}

const CustomFunction* CustomCalls::find(const Node& node) const {
  const auto found = node.domain == kDomain ? functions_.find(node.op) : functions_.end();
  return found == functions_.end() ? nullptr : &found->second;
}

bool CustomCalls::infer(Node& node, Diagnostics& diagnostics) const {
  const CustomFunction* function = find(node);
  if (function == nullptr) return false;
  infer_as_original(node);
  const std::vector<OutputSpec>& given = function->op.outputs;
  const auto needs_type = [this](const Use& use) { return use.node != &graph_->sink() && find(*use.node) == nullptr; };
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    Value* output = node.output(slot);
    if (output == nullptr) continue;
    if (slot < given.size()) output->type = given[slot].type_at(node);
    if (!is_known(output->type)) output->type = schema::required_type(*output);
    if (is_known(output->type) || std::ranges::none_of(output->uses(), needs_type)) continue;
    diagnostics.report(node, fmt::format("the type of output {} is unknown", slot),
                       "Give the outputs' types after the function, as in --custom-op "
                       "DOMAIN::NAME=MODULE:FUNCTION:float32,int64: docs/custom-operators.md");
  }
  return true;
}

std::vector<CustomFunction> CustomCalls::name_functions(py::Names& names) {
  std::vector<CustomFunction> all;
  for (auto& [key, function] : functions_) {
    function.alias = names.fresh(function.op.function, "custom");
    all.push_back(function);
  }
  return all;
}

const Converter* CustomCalls::converter(const Node& node) const {
  return find(node) != nullptr ? &converter_ : registered<Converters>().find(node.full_name());
}

void CustomCalls::convert(Op& op) const {
  const Node& node = op.node();
  Attributes attributes = node.attributes;
  if (const auto defaults = defaults_.find({node.op, node.overload}); defaults != defaults_.end()) {
    for (const Attribute& each : defaults->second) {
      if (!attributes.has(each.name)) attributes.set(each.name, each.value);
    }
  }
  Exprs arguments = op.inputs();
  Exprs oddly_named;
  for (const Attribute& attribute : attributes) {
    op.ignore({attribute.name});
    if (is_plain_name(attribute.name)) {
      arguments.push_back(kw(attribute.name, python_value(op, attribute)));
    } else {
      oddly_named.insert(oddly_named.end(), {py::str(attribute.name), python_value(op, attribute)});
    }
  }
  if (!oddly_named.empty()) arguments.push_back(py::star(py::star(py::dict(std::move(oddly_named)))));
  const Expr call = py::name(find(node)->alias).call(arguments);
  if (node.outputs().size() == 1) {
    op.result(call);
  } else {
    op.results(call, node.outputs().size());
  }
}

}  // namespace nnferry::pytorch

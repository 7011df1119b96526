#include "nnferry/torch/straight_through.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "nnferry/graph/builder.h"
#include "nnferry/graph/views.h"

namespace nnferry::pytorch {
namespace {

bool is_any(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(ops, [&](std::string_view op) { return node.is(op); });
}

/// Whether its converter computes the first output as floats.
bool quantizes(const Node& node) {
  return is_any(node, {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "ConvInteger",
                       "MatMulInteger"});
}

/// Whether its converter turns this input into floats first.
bool computes_with(const Node& node, std::size_t slot) {
  if (is_any(node, {"QLinearConv", "QLinearMatMul"})) return slot == 0 || slot == 3;
  if (is_any(node, {"ConvInteger", "MatMulInteger"})) return slot < 2;
  if (node.is("Cast")) return node.output() != nullptr && is_trainable(node.output()->type.dtype);
  return node.is("DequantizeLinear") && slot == 0;
}

/// Whether the results' elements are picked from this input, in the same way for integers and for floats.
bool picks_from(const Node& node, std::size_t slot) {
  if (is_any(node, {"Concat", "Clip", "Max", "Min"})) return true;
  if (node.is("Pad")) return slot == 0 || slot == 2;
  if (node.is("Where")) return slot > 0;
  if (slot != 0) return false;
  if (node.is("Resize")) {
    return node.attributes.text("mode", "nearest") == "nearest" &&
           node.attributes.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  return is_any(node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand", "Tile",
                       "Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "MaxPool", "Relu"});
}

/// The outputs that hold quantized numbers, as opposed to indices or scales.
Values results_of(const Node& node) {
  Values results = node.is("Split") ? node.outputs() : Values{node.output()};
  std::erase(results, nullptr);
  return results;
}

DType carrier_of(DType dtype) { return bit_width(dtype) > 16 ? DType::Float64 : DType::Float32; }

Value* cast(Builder builder, Value* value, DType to) {
  Value* result = builder.op("Cast", {value}, {{"to", static_cast<std::int64_t>(to)}, {"saturate", std::int64_t{0}}});
  result->type = Type::tensor(to, value->type.shape);
  return result;
}

class Carrier {
 public:
  void run(Graph& graph) {
    std::vector<Node*> nodes;
    for_each_node(graph, [&](Node& node) { nodes.push_back(&node); });
    if (std::ranges::none_of(nodes, [](const Node* node) { return quantizes(*node); })) return;
    for (const Node* node : std::views::reverse(nodes)) find_wanted(*node);
    for (Node* node : nodes) choose(*node);
    for (Node* node : nodes) {
      if (chosen_.contains(node)) rewrite(*node);
    }
  }

 private:
  [[nodiscard]] bool has_wanted_result(const Node& node) const {
    return std::ranges::any_of(results_of(node), [this](const Value* result) {
      return wanted_.contains(result) && result->type.dtype != DType::Undefined;
    });
  }

  void find_wanted(const Node& node) {
    const bool passes_on = has_wanted_result(node);
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (computes_with(node, slot) || (passes_on && picks_from(node, slot))) wanted_.insert(node.input(slot));
    }
  }

  void choose(const Node& node) {
    if (!has_wanted_result(node)) return;
    bool is_chosen = quantizes(node);
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      is_chosen = is_chosen || (carried_.contains(node.input(slot)) && picks_from(node, slot));
    }
    if (!is_chosen) return;
    chosen_.insert(&node);
    for (const Value* result : results_of(node)) carried_.insert(result);
  }

  void rewrite(Node& node) {
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      Value* input = node.input(slot);
      if (input == nullptr || carried_.contains(input) || !picks_from(node, slot)) continue;
      const DType carrier = carrier_of(input->type.dtype);
      const bool is_number = input->constant && input->constant->size() == 1 && is_integer(input->type.dtype);
      node.set_input(slot, is_number ? Builder(node).constant(view::cast(*input->constant, carrier))
                                     : cast(Builder(node), input, carrier));
    }
    for (Value* result : results_of(node)) retype(*result);
  }

  void retype(Value& value) const {
    std::vector<Use> others = value.uses();
    std::erase_if(others, [this](const Use& use) {
      const Node& user = *use.node;
      return computes_with(user, use.slot) || user.is("Shape") ||
             (chosen_.contains(&user) && picks_from(user, use.slot));
    });
    if (!others.empty()) {
      Value* original = cast(Builder::after(*value.producer()), &value, value.type.dtype);
      original->name = value.name;
      original->elements = value.elements;
      for (const Use& use : others) use.node->set_input(use.slot, original);
    }
    value.type.dtype = carrier_of(value.type.dtype);
    value.elements.reset();
  }

  std::unordered_set<const Value*> wanted_;  ///< Something computes with them, perhaps after they were moved about.
  std::unordered_set<const Value*> carried_;
  std::unordered_set<const Node*> chosen_;  ///< The producers of the carried values.
};

}  // namespace

void carry_gradients(Graph& graph) { Carrier().run(graph); }

}  // namespace nnferry::pytorch

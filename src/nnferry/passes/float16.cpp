#include "nnferry/passes/float16.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/graph/builder.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/cleanup.h"
#include "nnferry/schema/precision.h"

namespace nnferry {
namespace {

/// Why a float32 value should not be rounded. A later reason outweighs an earlier one.
enum class Need : std::uint8_t {
  None,
  Exact,  ///< It comes from integers alone, such as sizes and positions, and float16 counts only to 2048.
  Tiny,   ///< It holds an epsilon that would vanish.
  Huge,   ///< It holds a number that would overflow, such as the fill of an attention mask.
};

bool is_float32(const Value* value) {
  return value != nullptr && value->type.is_tensor() && value->type.dtype == DType::Float32;
}

/// Reads the tensor piece by piece.
Need need_of(const Tensor& tensor) {
  constexpr float kLargest = 65504;
  constexpr float kSmallest = 5e-6F;  // Below it, float16 is off by more than half a percent.
  constexpr std::int64_t kPiece = 1 << 18;
  float largest = 0;
  std::vector<float> piece;
  for (std::int64_t start = 0; start < tensor.size(); start += kPiece) {
    piece.resize(static_cast<std::size_t>(std::min(kPiece, tensor.size() - start)));
    tensor.bytes()->read(byte_count(DType::Float32, start), std::as_writable_bytes(std::span(piece)));
    for (const float element : piece) largest = std::max(largest, std::isfinite(element) ? std::abs(element) : 0);
  }
  if (largest > kLargest) return Need::Huge;
  return tensor.size() == 1 && largest > 0 && largest < kSmallest ? Need::Tiny : Need::None;
}

/// Whether the node's results inherit what its input `slot` needs.
bool passes_on(const Node& node, std::size_t slot, Need need) {
  if (need == Need::Tiny) {
    return is_any(&node, {"Add", "Max", "Clip", "Where", "Sqrt", "Pow", "Reciprocal", "Cast", "CastLike", "Identity",
                          "Expand", "Reshape", "Squeeze", "Unsqueeze"});
  }
  if (is_any(&node, {"Clip", "Div"})) return slot == 0;
  return !is_any(&node,
                 {"Softmax", "Hardmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Sign", "Attention",
                  "LayerNormalization", "RMSNormalization", "InstanceNormalization", "BatchNormalization"});
}

/// These read floats as bits, counts or coordinates, or hold quantization's scales.
bool keeps_float32(const Node& node, std::size_t slot) {
  return is_any(&node, {"BitCast", "Range", "OneHot", "QuantizeLinear", "DequantizeLinear", "QLinearMatMul"}) ||
         (node.is("Resize") && slot > 0);
}

class Converter {
 public:
  Converter(Graph& top, int opset) : top_(&top), opset_(opset) {}

  void run(Graph& graph) {
    for (Node* node = graph.first(); node != nullptr; node = node->next()) {
      for (Graph* inner : node->subgraphs()) run(*inner);
      convert(*node);
    }
    for (std::size_t slot = 0; slot < graph.outputs().size(); ++slot) {
      Value* value = graph.outputs()[slot];
      if (narrowed_.contains(value)) graph.sink().set_input(slot, cast(*value, graph, nullptr));
    }
  }

  /// Left for the end, so that all along a value's type says what the source had.
  void retype() {
    for (Value* value : narrowed_) value->type.dtype = DType::Float16;
  }

 private:
  void convert(Node& node) {
    const std::vector<std::size_t> slots = slots_to_narrow(node);
    if (slots.empty()) mark_outputs(node);
    // These take any type, and give the same whichever it is.
    if (is_any(&node, {"Cast", "Shape", "Size"})) return;
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      Value* input = node.input(slot);
      if (narrowed_.contains(input) != std::ranges::binary_search(slots, slot))
        node.set_input(slot, cast(*input, node.graph(), &node));
    }
    for (Value* output : node.outputs()) {
      if (!slots.empty() && is_float32(output)) narrowed_.insert(output);
    }
  }

  std::vector<std::size_t> slots_to_narrow(const Node& node) {
    const auto is_typed_tensor = [](const Value* value) {
      return value == nullptr || (value->type.is_tensor() && value->type.dtype != DType::Undefined);
    };
    if (!std::ranges::all_of(node.inputs(), is_typed_tensor) || !std::ranges::all_of(node.outputs(), is_typed_tensor) ||
        !node.subgraphs().empty())
      return {};
    std::vector<std::size_t> slots = schema::float16_inputs(node);
    std::erase_if(slots, [&](std::size_t slot) { return keeps_float32(node, slot); });
    const auto any = [&](const auto& holds) {
      return std::ranges::any_of(slots, [&](std::size_t slot) { return holds(node.input(slot)); });
    };
    if (any([&](Value* input) { return need(input) > Need::Exact; })) return {};
    const bool gives_floats = std::ranges::any_of(node.outputs(), is_float32);
    if (!any([&](Value* input) { return gives_floats ? is_data(input) : narrowed_.contains(input); })) return {};
    return slots;
  }

  /// Whether it is an activation or a weight, and not a size or a coefficient.
  bool is_data(Value* value) {
    if (!is_float32(value)) return false;
    return value->constant
               ? std::ranges::count_if(value->constant->dims(), [](std::int64_t size) { return size > 1; }) > 1
               : need(value) != Need::Exact;
  }

  Need need(Value* value) {
    if (!is_float32(value)) return Need::None;
    const auto [entry, is_new] = needs_.try_emplace(value, Need::None);
    if (is_new && value->constant) entry->second = need_of(*value->constant);
    return entry->second;
  }

  /// For a node that stays in float32.
  void mark_outputs(const Node& node) {
    const auto is_exact = [&](Value* input) {
      if (is_float32(input)) return !is_data(input);
      return input == nullptr || input->type.dtype == DType::Int64 || input->type.dtype == DType::Int32;
    };
    Need result = node.subgraphs().empty() && std::ranges::all_of(node.inputs(), is_exact) ? Need::Exact : Need::None;
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      const Need given = need(node.input(slot));
      if (given > Need::Exact && passes_on(node, slot, given)) result = std::max(result, given);
    }
    for (const Attribute& attribute : node.attributes) {
      const auto* fill = std::get_if<Tensor>(&attribute.value);
      if (fill != nullptr && fill->dtype() == DType::Float32) result = std::max(result, need_of(*fill));
    }
    for (const Graph* inner : node.subgraphs()) {
      if (std::ranges::any_of(inner->outputs(), [&](Value* output) { return need(output) == Need::Huge; }))
        result = Need::Huge;
    }
    for (Value* output : node.outputs()) needs_[output] = result;
  }

  /// The value in the other of the two types, for use by `user` or at the end of `graph`.
  Value* cast(Value& value, Graph& graph, Node* user) {
    Value*& made = casts_[{&value, value.constant ? top_ : &graph}];
    if (made != nullptr) return made;
    if (value.constant) return made = top_->add_constant(view::cast(*value.constant, DType::Float16), value.name);
    const DType to = narrowed_.contains(&value) ? DType::Float32 : DType::Float16;
    made = Builder(graph, user, nullptr).op("Cast", {&value}, {{"to", static_cast<std::int64_t>(to)}});
    made->producer()->version = opset_;
    made->type = Type::tensor(to, value.type.shape);
    if (!value.name.empty()) made->name = fmt::format("{}/{}", value.name, name_of(to));
    return made;
  }

  Graph* top_;
  int opset_;
  std::unordered_set<Value*> narrowed_;
  std::unordered_map<const Value*, Need> needs_;
  std::map<std::pair<const Value*, const Graph*>, Value*> casts_;
};

}  // namespace

void convert_to_float16(Graph& graph, int opset) {
  for_each_node(graph, hoist_constant);
  Converter converter(graph, opset);
  converter.run(graph);
  converter.retype();
}

}  // namespace nnferry

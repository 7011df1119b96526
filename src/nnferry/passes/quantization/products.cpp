// Products of integers, with the scaling around them, become products of real numbers.

#include <algorithm>
#include <cmath>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry::quantization {
namespace {

bool is_constant(const Value* value) { return value == nullptr || value->constant; }
bool is_one(const Value* value) { return value == nullptr || is_single(value); }

bool is_byte(const Value* value) { return value->type.dtype == DType::Int8 || value->type.dtype == DType::UInt8; }

/// Computed in float32, as the operators do.
Value* combined(Builder& b, const Floats& list, double factor, bool divides) {
  Floats result = list;
  for (double& each : result)
    each = divides ? static_cast<float>(each) / static_cast<float>(factor)
                   : static_cast<float>(each) * static_cast<float>(factor);
  return b.constant(Tensor::from_floats(DType::Float32, list.size() == 1 ? Ints() : Ints{std::ssize(list)}, result));
}

Value* dequantized(Builder& b, Value* levels, Value* scale, Value* zero, std::int64_t axis = 1) {
  // A scale and a zero point may come as one number and as a list.
  if (is_constant(scale) && zero != nullptr && zero->constant && scale->constant->dims() != zero->constant->dims()) {
    const std::int64_t count = std::max(scale->constant->size(), zero->constant->size());
    for (Value** each : {&scale, &zero}) {
      const Tensor& given = *(*each)->constant;
      const Floats values = given.size() == 1 ? Floats(count, given.floats()[0]) : given.floats();
      *each = b.constant(Tensor::from_floats(given.dtype(), count == 1 ? Ints() : Ints{std::ssize(values)}, values));
    }
  }
  return b.op("DequantizeLinear", {levels, scale, zero}, is_single(scale) ? Attributes() : Attributes{{"axis", axis}},
              Type::tensor(DType::Float32, levels->type.shape));
}

Value* product(Builder& b, const Node& node, Value* x, Value* weight, Value* bias) {
  const Type type = Type::tensor(DType::Float32, node.output()->type.shape);
  if (node.op.find("Conv") != std::string::npos) return b.op("Conv", {x, weight, bias}, node.attributes, type);
  Value* y = b.op("MatMul", {x, weight}, {}, type);
  return bias != nullptr ? b.op("Add", {y, bias}, {}, type) : y;
}

/// The number of the product's results along the axis that its second operand makes, if that is a layer's weight.
std::optional<std::int64_t> outputs_of(const Node& node, const Value& weight) {
  const bool convolves = node.op.find("Conv") != std::string::npos;
  if (!weight.constant ||
      (convolves ? weight.constant->rank() < 3 || weight.constant->rank() > 5 : weight.constant->rank() != 2))
    return std::nullopt;
  return weight.constant->dims()[convolves ? 0 : 1];
}

/// Whether the constant has one element, or one for each of the product's outputs, along their axis or as a list.
bool is_per_output(const Value* value, std::optional<std::int64_t> outputs) {
  if (is_one(value)) return true;
  return outputs && value->constant && value->constant->size() == *outputs &&
         std::ranges::count(value->constant->dims(), *outputs) == 1;
}

void lower_q_linear(Node& node, Goal goal) {
  const std::optional<std::int64_t> outputs = outputs_of(node, *node.input(3));
  const bool convolves = node.is("QLinearConv");
  for (const std::size_t slot : {1, 2, 4, 5, 6, 7}) {
    const Value* setting = node.input(slot);
    if (setting == nullptr || !setting->constant ||
        !is_per_output(setting, slot == 4 || slot == 5 ? outputs : std::nullopt))
      return;
    const bool is_scale = slot == 1 || slot == 4 || slot == 6;
    if (is_scale ? setting->type.dtype != DType::Float32 : !is_byte(setting)) return;
    const auto is_usual = [&](double scale) {
      return slot == 4 || goal == Goal::Float ? std::isfinite(scale) && scale > 0 : Grid::is_usual(scale);
    };
    if (is_scale && !std::ranges::all_of(setting->constant->floats(), is_usual)) return;
  }
  // Only a layer, or a product of two activations, has a form that keeps the sums whole.
  const bool is_layer = outputs && is_constant(node.input(8));
  if (node.input(0)->constant || (goal == Goal::Exact && !is_layer && (convolves || node.input(3)->constant))) return;
  Builder b(node);
  Value* x = dequantized(b, node.input(0), node.input(1), node.input(2));
  Value* weight = dequantized(b, node.input(3), node.input(4), node.input(5), convolves ? 0 : 1);
  Value* bias = node.input(8);
  if (bias != nullptr)
    bias = dequantized(b, bias,
                       combined(b, node.input(4)->constant->floats(), node.input(1)->constant->floats()[0], false),
                       nullptr, 0);
  Value* y = product(b, node, x, weight, bias);
  replace_node(node, {b.op("QuantizeLinear", {y, node.input(6), node.input(7)}, {}, node.output()->type)});
}

/// What follows a MatMulInteger or a ConvInteger: perhaps a bias, then a Cast, and one or two scalings.
struct Scaling {
  Value* bias = nullptr;
  Value* whole = nullptr;  ///< The one factor, if there is just one.
  Values factors;
  Node* last = nullptr;

  static std::optional<Scaling> after(const Node& sums) {
    Scaling found;
    const Value* value = sums.output();
    const auto next = [&](std::string_view op) -> Node* {
      Node* user = value->sole_user();
      if (!is(user, op) || &user->graph() != &sums.graph() || user->output()->type.rank() != value->type.rank())
        return nullptr;
      return found.last = user;
    };
    const auto other_of = [&](const Node& user) {
      return user.input(user.input(0) == std::exchange(value, user.output()) ? 1 : 0);
    };
    if (const Node* add = next("Add")) found.bias = other_of(*add);
    if (next("Cast") == nullptr || found.last->output()->type.dtype != DType::Float32) return std::nullopt;
    value = found.last->output();
    if (next("Mul") == nullptr) return std::nullopt;
    found.whole = other_of(*found.last);
    const Node* joined = found.whole->producer();
    found.factors = is(joined, "Mul") ? joined->inputs() : Values{found.whole};
    if (is(joined, "DynamicQuantizeLinear") && next("Mul") != nullptr) {
      found.factors.push_back(other_of(*found.last));
      found.whole = nullptr;
    }
    return found;
  }

  /// Takes the factor that is the scale of a dynamically quantized operand.
  Value* take_scale_of(const Value& levels) {
    const Node* source = levels.producer();
    const auto found = std::ranges::find(factors, is(source, "DynamicQuantizeLinear") ? source->output(1) : nullptr);
    if (found == factors.end()) return nullptr;
    factors.erase(found);
    return source->output(1);
  }
};

/// Whether a factor or a bias of these dims lines up with the product's outputs.
bool lines_up(const Value& value, const Node& sums) {
  if (is_single(&value)) return true;
  const std::optional<Ints> dims = value.type.static_dims();
  const std::int64_t after = sums.is("ConvInteger") ? sums.input(1)->type.rank().value_or(0) - 2 : 0;
  return dims && after >= 0 && std::ssize(*dims) > after && dims->end()[-1 - after] == element_count(*dims);
}

/// The real bias, if the integer one is that divided by `step` and rounded down, as old quantizers do at run time.
Value* floored_bias(const Value* bias, const Value* step) {
  const Node* node = bias->producer();
  if (node != nullptr && keeps_element_order(*node)) node = node->input(0)->producer();
  for (const std::string_view op : {"Cast", "Floor"}) node = is(node, op) ? node->input(0)->producer() : nullptr;
  const bool fits =
      is(node, "Div") && node->input(1) == step && node->input(0)->constant && node->input(0)->type.rank() == 1;
  return fits ? node->input(0) : nullptr;
}

/// As the node that makes them, or another that reads them, has it.
std::optional<Grid> grid_of_levels(const Value& levels) {
  std::optional<Grid> grid = levels.producer() != nullptr ? Grid::of(*levels.producer()) : std::nullopt;
  for (const Use& use : levels.uses()) {
    if (!grid && use.slot == 0) grid = Grid::of(*use.node);
  }
  return grid;
}

void lower_sums(Node& node, Goal goal) {
  std::optional<Scaling> scaling = Scaling::after(node);
  const std::optional<std::int64_t> outputs = outputs_of(node, *node.input(1));
  if (!scaling || node.input(0)->constant || !is_one(node.input(2)) || !is_per_output(node.input(3), outputs)) return;
  if (scaling->last->output()->type.rank() != node.output()->type.rank()) return;
  Builder b(*scaling->last);
  b = b.as(node);
  Value* x_scale = scaling->take_scale_of(*node.input(0));
  Value* w_scale = scaling->take_scale_of(*node.input(1));
  const bool is_dynamic = x_scale != nullptr;
  if (w_scale == nullptr) {
    const Value* factor = scaling->factors.size() == 1 ? scaling->factors[0] : nullptr;
    if (factor == nullptr || !factor->constant || !is_per_output(factor, outputs) || !lines_up(*factor, node)) return;
    // With stored scales, only their product is left. The input's own tells how to share it out.
    const std::optional<Grid> grid = grid_of_levels(*node.input(0));
    if (!is_dynamic) x_scale = b.scalar(DType::Float32, grid ? grid->scale : 1);
    w_scale = combined(b, factor->constant->floats(), !is_dynamic && grid ? grid->scale : 1, true);
  } else if (!is_dynamic || !scaling->factors.empty()) {
    return;
  }
  Value* bias = scaling->bias;
  if (bias != nullptr && (!outputs || !lines_up(*bias, node) || scaling->whole == nullptr)) return;
  bool floors = false;
  if (Value* real = bias != nullptr ? floored_bias(bias, scaling->whole) : nullptr) {
    // Only a layer knows how to round it.
    const Node* source = node.input(0)->producer();
    floors = goal == Goal::Exact;
    if (!is_dynamic || node.input(2) != source->output(2) || real->constant->size() != outputs) return;
    if (floors && (node.is("MatMulInteger") || !is_constant(node.input(3)))) return;
    bias = real;
  } else if (bias != nullptr) {
    if (!bias->constant || !scaling->whole->constant || bias->constant->size() != outputs) return;
    bias = dequantized(b, b.reshaped(*bias, {*outputs}), combined(b, scaling->whole->constant->floats(), 1, false),
                       nullptr, 0);
  }
  Value* x = dequantized(b, node.input(0), x_scale, node.input(2));
  Value* y =
      product(b, node, x, dequantized(b, node.input(1), w_scale, node.input(3), node.is("ConvInteger") ? 0 : 1), bias);
  if (floors) y->producer()->attributes.set("dynamic", std::int64_t{2});
  replace_node(*scaling->last, {y});
}

/// Its weights are transposed, and have a scale for each direction or for each unit.
void lower_lstm(Node& node) {
  Values inputs(node.inputs().begin(), node.inputs().begin() + 8);
  Builder b(node);
  for (const std::size_t slot : {1, 2}) {
    const Values given{node.input(slot), node.input(6 + (2 * slot)), node.input(7 + (2 * slot))};
    if (!std::ranges::all_of(given, is_constant) || given[1]->constant->size() != given[2]->constant->size()) return;
    const Ints& dims = given[0]->constant->dims();
    const std::int64_t count = given[1]->constant->size();
    const Tensor rows = view::transpose(*given[0]->constant, {0, 2, 1});
    const Quantized stored{.levels = rows.reshaped({count, count > 0 ? rows.size() / count : 0}),
                           .scale = given[1]->constant->reshaped({count}),
                           .zero_point = given[2]->constant->reshaped({count}),
                           .is_kept = false};
    if (!stored.is_valid() || (count != dims[0] && count != dims[0] * dims[2])) return;
    inputs[slot] = b.constant(view::dequantize(stored, DType::Float32).reshaped(rows.dims()));
  }
  node.domain.clear();
  node.op = "LSTM";
  node.version = Node::kNewest;
  node.set_inputs(inputs);
}

/// Each expert's weight has a scale for each row, or for each block of a row.
void lower_experts(Node& node) {
  const std::int64_t bits = node.attributes.integer("expert_weight_bits", 4);
  if (node.input(14) != nullptr || (bits != 2 && bits != 4 && bits != 8) ||
      node.attributes.text("quant_type", "int") != "int")
    return;
  Values inputs{node.input(0), node.input(1)};
  for (std::size_t i = 0, slot = 2; i < 3 && node.input(slot) != nullptr; ++i, slot += 3) {
    const Value* zero = node.input(11 + i);
    if (node.input(slot + 1) == nullptr ||
        !std::ranges::all_of(Values{node.input(slot), node.input(slot + 1), node.input(11 + i)}, is_constant))
      return;
    Ints dims = node.input(slot)->constant->dims();
    dims[2] *= 8 / bits;
    const Tensor& scale = *node.input(slot + 1)->constant;
    const std::optional<Tensor> levels = view::unpack_rows(*node.input(slot)->constant, static_cast<int>(bits), dims);
    if (!levels || scale.size() == 0 || scale.size() % (dims[0] * dims[1]) != 0) return;
    const Ints groups{dims[0], dims[1], scale.size() / (dims[0] * dims[1])};
    const std::int64_t block = groups[2] > 1 ? node.attributes.integer("block_size", 0) : 0;
    Quantized stored{.levels = *levels,
                     .scale = scale.reshaped(groups),
                     .axis = 2,
                     .block = block > 0 ? block : dims[2] / groups[2],
                     .middle = static_cast<double>(1 << (bits - 1)),
                     .is_kept = false};
    if (zero != nullptr) stored.zero_point = view::unpack_rows(*zero->constant, static_cast<int>(bits), scale.dims());
    if (stored.zero_point) stored.zero_point = stored.zero_point->reshaped(groups);
    if (stored.zero_point.has_value() != (zero != nullptr) || !stored.is_valid()) return;
    Value* weight = Builder(node).constant(view::dequantize(stored, node.input(0)->type.dtype), node.input(slot)->name);
    inputs.insert(inputs.end(), {weight, node.input(slot + 2)});
  }
  for (const std::string_view name :
       {"expert_weight_bits", "block_size", "accuracy_level", "weights_prepacked", "quant_type"})
    node.attributes.erase(name);
  node.attributes.set("normalize_routing_weights", std::int64_t{1});
  node.op = "MoE";
  node.set_inputs(inputs);
}

}  // namespace

void lower_products(Graph& graph, Goal goal) {
  // A visit erases a node after its own.
  std::vector<Node*> products = nodes_of(graph);
  std::erase_if(products, [](const Node* node) {
    return !is_any(node, {"QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger",
                          "com.microsoft::DynamicQuantizeLSTM", "com.microsoft::QMoE"});
  });
  for (Node* node : products) {
    if (node->op.starts_with("QLinear")) {
      lower_q_linear(*node, goal);
    } else if (node->domain.empty()) {
      lower_sums(*node, goal);
    } else if (goal == Goal::Float) {
      node->op == "QMoE" ? lower_experts(*node) : lower_lstm(*node);
    }
  }
}

}  // namespace nnferry::quantization

#include "nnferry/passes/quantization/straight_through.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/analysis/junctions.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/quantization/grid.h"

namespace nnferry {
namespace {

/// Whether its converter computes the first output as floats.
bool quantizes(const Node& node) {
  return is_any(&node, {"QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"});
}

/// Whether the user's converter turns this input into floats first.
bool computes(const Use& use) {
  const Node& node = *use.node;
  if (is_any(&node, {"QLinearConv", "QLinearMatMul"})) return use.slot == 0 || use.slot == 3;
  if (is_any(&node, {"ConvInteger", "MatMulInteger"})) return use.slot < 2;
  if (node.is("Cast")) return node.output() != nullptr && is_trainable(node.output()->type.dtype);
  return node.is("DequantizeLinear") && use.slot == 0;
}

using quantization::picks_from;

Value* value_at(const Use& use) { return use.node->input(use.slot); }

std::vector<Junction> junctions_of(Node& node) {
  if (!node.subgraphs().empty()) return control_junctions(node);
  Junction junction{&node, {}, node.is("Split") ? node.outputs() : Values{node.output()}};
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    if (picks_from(node, slot)) junction.sources.push_back({&node, slot});
  }
  if (junction.sources.empty()) return {};
  return {std::move(junction)};
}

bool holds_numbers(const Value* value) {
  return value->type.is_tensor() && (is_integer(value->type.dtype) || is_float(value->type.dtype));
}

Value* cast(Builder builder, Value* value, DType to) {
  Value* result = builder.op("Cast", {value}, {{"to", static_cast<std::int64_t>(to)}, {"saturate", std::int64_t{0}}});
  result->type = Type::tensor(to, value->type.shape);
  return result;
}

/// Float32 cannot hold every sum of products. So those stay int32, and floats that are nearly equal run beside them
/// with the gradient, until the sums become floats themselves.
class Shadows {
 public:
  void follow(Node& node) {
    Value* result = node.output();
    if (result == nullptr) return;
    const Type floats = Type::tensor(DType::Float32, result->type.shape);
    if (is_any(&node, {"ConvInteger", "MatMulInteger"})) {
      (shadows_[result] = node.add_output())->type = floats;
      return;
    }
    Value* shadow = of(node.input(0));
    if (node.is("Add")) {  // Quantizers add a layer's bias to its sums.
      Value* other = of(node.input(1));
      if (shadow != nullptr && other != nullptr) {
        (shadows_[result] = Builder(node).op("Add", {shadow, other}))->type = floats;
      } else if (shadow != nullptr || other != nullptr) {
        shadows_[result] = shadow != nullptr ? shadow : other;
      }
    } else if (shadow != nullptr && computes({&node, 0})) {
      join(node, shadow);
    } else if (shadow != nullptr && picks_from_first_input(node) && node.outputs().size() == 1 &&
               shadow->type.shape == node.input(0)->type.shape) {
      Values inputs = node.inputs();
      inputs[0] = shadow;
      (shadows_[result] = Builder(node).op(node.full_name(), inputs, node.attributes))->type = floats;
    }
  }

 private:
  [[nodiscard]] Value* of(const Value* sums) const {
    const auto found = shadows_.find(sums);
    return found == shadows_.end() ? nullptr : found->second;
  }

  static void join(Node& user, Value* shadow) {
    Builder b(user);
    const DType dtype = user.is("Cast") ? user.output()->type.dtype : DType::Float32;
    Value* joined =
        b.op("nnferry::WithGradient", {user.input(0), dtype == DType::Float32 ? shadow : cast(b, shadow, dtype)});
    joined->type = Type::tensor(dtype, user.input(0)->type.shape);
    if (user.is("Cast")) {
      joined->name = user.output()->name;
      replace_node(user, {joined});
    } else {
      user.set_input(0, joined);
    }
  }

  std::unordered_map<const Value*, Value*> shadows_;
};

class Carrier {
 public:
  std::unordered_set<const Value*> run(Graph& graph) {
    Values quantized;
    for_each_node(graph, [&](const Node& node) {
      if (quantizes(node) && node.output() != nullptr && holds_numbers(node.output()))
        quantized.push_back(node.output());
    });
    if (quantized.empty()) return {};
    for_each_node(graph, [this](Node& node) { survey(node); });
    spread_wanted();
    for (Value* value : quantized) {
      if (wanted_.contains(value)) carry(value);
    }
    spread_carried();
    for (const Junction* junction : chosen_) convert_sources(*junction);
    for (Value* value : carried_in_order_) retype(*value);
    return std::move(carried_);
  }

 private:
  void survey(Node& node) {
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (computes({&node, slot})) wanted_.insert(node.input(slot));
    }
    for (Junction& found : junctions_of(node)) {
      std::erase(found.results, nullptr);
      std::erase_if(found.sources, [](const Use& use) { return value_at(use) == nullptr; });
      if (!std::ranges::all_of(found.results, holds_numbers)) continue;
      if (!std::ranges::all_of(found.sources, holds_numbers, value_at)) continue;
      const Junction& junction = junctions_.emplace_back(std::move(found));
      for (const Value* result : junction.results) made_by_[result] = &junction;
      for (const Use& source : junction.sources) leads_to_[value_at(source)].push_back(&junction);
    }
  }

  void spread_wanted() {
    std::vector<const Value*> pending(wanted_.begin(), wanted_.end());
    while (!pending.empty()) {
      const auto maker = made_by_.find(pending.back());
      pending.pop_back();
      if (maker == made_by_.end() || !open_.insert(maker->second).second) continue;
      for (const Use& source : maker->second->sources) {
        if (wanted_.insert(value_at(source)).second) pending.push_back(value_at(source));
      }
    }
  }

  void carry(Value* value) {
    if (carried_.insert(value).second) carried_in_order_.push_back(value);
  }

  void spread_carried() {
    for (std::size_t next = 0; next < carried_in_order_.size();) {
      for (const Junction* junction : leads_to_[carried_in_order_[next++]]) {
        if (open_.erase(junction) == 0) continue;
        chosen_.push_back(junction);
        for (Value* result : junction->results) carry(result);
      }
    }
  }

  void convert_sources(const Junction& junction) {
    for (const Use& source : junction.sources) {
      takes_floats_.emplace(source.node, source.slot);
      Value* value = value_at(source);
      if (carried_.contains(value)) continue;
      Graph& graph = source.node->graph();
      Builder b(graph, source.node == &graph.sink() ? nullptr : source.node, junction.node->origin);
      const bool is_number = value->constant && value->constant->size() == 1;
      source.node->set_input(source.slot, is_number ? b.constant(view::cast(*value->constant, DType::Float32))
                                                    : cast(b, value, DType::Float32));
    }
  }

  [[nodiscard]] Builder builder_after(const Value& value) const {
    if (value.producer() != nullptr) return Builder::after(*value.producer());
    const Node& loop = *made_by_.at(&value)->node;
    Graph& body = loop.subgraph("body");
    return {body, body.first(), loop.origin};
  }

  void retype(Value& value) const {
    std::vector<Use> others = value.uses();
    std::erase_if(others, [this](const Use& use) {
      return computes(use) || use.node->is("Shape") || takes_floats_.contains({use.node, use.slot});
    });
    if (!others.empty()) {
      Value* original = cast(builder_after(value), &value, value.type.dtype);
      original->name = value.name;
      original->elements = value.elements;
      for (const Use& use : others) use.node->set_input(use.slot, original);
    }
    value.type.dtype = DType::Float32;
    value.elements.reset();
  }

  std::deque<Junction> junctions_;
  std::unordered_map<const Value*, const Junction*> made_by_;
  std::unordered_map<const Value*, std::vector<const Junction*>> leads_to_;
  std::unordered_set<const Value*> wanted_;   ///< Something computes with them, perhaps after they were moved about.
  std::unordered_set<const Junction*> open_;  ///< Those with a wanted result that are not chosen yet.
  std::vector<const Junction*> chosen_;       ///< Those that will pass floats.
  std::unordered_set<const Value*> carried_;
  Values carried_in_order_;
  std::set<std::pair<const Node*, std::size_t>> takes_floats_;
};

}  // namespace

std::unordered_set<const Value*> carry_gradients(Graph& graph) {
  Shadows shadows;
  for_each_node(graph, [&](Node& node) { shadows.follow(node); });
  return Carrier().run(graph);
}

}  // namespace nnferry

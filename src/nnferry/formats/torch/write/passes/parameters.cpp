#include "nnferry/formats/torch/write/passes/parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "nnferry/analysis/provenance.h"
#include "nnferry/analysis/regularity.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/idioms/facts.h"

namespace nnferry::pytorch {
namespace {

/// The weight of a linear layer, if nothing else uses it.
Value* own_weight(const Node& node) {
  Value* weight = node.is("Gemm") ? node.input(1) : nullptr;
  const bool is_matrix = weight != nullptr && weight->is_weight && weight->constant && weight->constant->rank() == 2;
  return is_matrix && weight->uses().size() == 1 && view::is_addressable(*weight->constant) ? weight : nullptr;
}

/// What is left of a BatchNorm. The bias of a convolution that is called twice comes with a merged weight.
bool is_folded_bias(const Value& value) {
  if (value.uses().size() != 1 || value.uses().front().slot != 2) return false;
  const Node& user = *value.uses().front().node;
  return user.is("Conv") && user.input(1) != nullptr && user.input(1)->constant;
}

/// Copies small tensors, up to a total that no real model comes near.
class Copier {
 public:
  std::optional<Tensor> copy(const Tensor& tensor) {
    constexpr std::int64_t kLargest = 1 << 16;
    const std::int64_t size = tensor.dtype() == DType::String ? 0 : tensor.bytes()->size();
    if (size == 0 || size > std::min(kLargest, budget_)) return std::nullopt;
    budget_ -= size;
    return Tensor(tensor.dtype(), tensor.dims(), owned_bytes(tensor.bytes()->read_all()));
  }

 private:
  std::int64_t budget_ = std::int64_t{16} << 20;
};

bool is_weight_vector(const Value* value) {
  return value != nullptr && value->is_weight && value->constant && value->constant->size() > 0 &&
         (value->constant->rank() == 0 || std::ranges::count(value->constant->dims(), value->constant->size()) > 0);
}

bool is_product(const Node& node) { return is_any(&node, {"Conv", "ConvTranspose", "Gemm"}); }

/// The matrix or kernel of the node's layer, or of the layer that it follows closely. It tells one layer that is called
/// twice from two layers.
const Value* layer_weight(const Node* node) {
  constexpr int kLongestWay = 8;
  for (int step = 0; step < kLongestWay && node != nullptr; ++step) {
    const Node* earlier = nullptr;
    for (const Value* input : node->inputs()) {
      if (input == nullptr) continue;
      if (input->is_weight && (!is_weight_vector(input) || (is_product(*node) && input == node->input(1))))
        return input;
      // Of a residual sum, the branch has the nearer layer.
      if (input->producer() != nullptr && (earlier == nullptr || input->uses().size() == 1))
        earlier = input->producer();
    }
    node = earlier;
  }
  return nullptr;
}

std::string_view holder_of(std::string_view key) { return key.substr(0, key.rfind('.') + 1); }

/// Whether the vector's name says that it is this node's.
bool belongs_to(const Value& vector, const Node& node) {
  const std::string holder = '.' + std::string(holder_of(vector.name));
  if (is_product(node) && holder_of(node.input(1)->name) == holder.substr(1)) return true;
  return !node.origin->scope.empty() && holder.ends_with(fmt::format(".{}.", fmt::join(node.origin->scope, ".")));
}

/// `uses` are in the graph's order. The layer that it is named after keeps it, or else the first.
void separate(Graph& graph, Value& vector, std::vector<Use> uses, Copier& copier) {
  std::ranges::stable_partition(uses, [&](const Use& use) { return belongs_to(vector, *use.node); });
  std::unordered_map<const Value*, Value*> copies{{layer_weight(uses[0].node), &vector}};
  for (const Use& use : uses) {
    const Value* weight = layer_weight(use.node);
    Value*& own = copies[weight];
    if (own == nullptr) {
      const std::optional<Tensor> copy = copier.copy(*vector.constant);
      if (!copy) return;
      own = graph.add_constant(*copy);
      own->is_weight = true;
      if (is_product(*use.node) && weight != nullptr && weight->name.ends_with(".weight")) {
        own->name = std::string(holder_of(weight->name)) + "bias";
        own->role = weight->role;
      }
    }
    use.node->set_input(use.slot, own);
  }
}

}  // namespace

void separate_merged_parameters(Model& model) {
  Copier copier;
  if (!model.provenance.is_pytorch()) return;
  for_each_node(*model.graph, [&](Node& node) {
    const Value* source = node.is("Identity") ? node.input(0) : nullptr;
    Value* copy = node.output();
    if (source == nullptr || copy == nullptr || !source->constant) return;
    if (!(source->role == Role::State && split_key(copy->name).size() > 1) && !is_folded_bias(*copy)) return;
    copy->constant = copier.copy(*source->constant);
    if (!copy->constant) return;
    copy->type = Type::of(*copy->constant);
    copy->role = source->role;
    node.graph().erase(node);
  });
}

void drop_made_up_affines(Model& model) {
  if (!model.provenance.is_pytorch()) return;
  for_each_node(*model.graph, [](Node& node) {
    const bool is_layer_norm = node.is("LayerNormalization") && node.outputs().size() == 1;
    if ((!is_layer_norm && !node.is("InstanceNormalization")) || !has_module_scope(*node.origin)) return;
    const auto is_made_up = [&](std::size_t slot, double number) {
      const Value* value = node.input(slot);
      return value == nullptr ||
             (value->constant && value->role == Role::Unstated && value->type.rank() <= node.input(0)->type.rank() &&
              idioms::uniform_value(*value, true) == number);
    };
    if (!is_made_up(2, 0)) return;
    const bool is_bare = is_made_up(1, 1);
    if (is_layer_norm) node.set_inputs({node.input(0), node.input(1)});
    if (!is_bare) return;
    if (!is_layer_norm) node.attributes.set("num_groups", node.input(1)->constant->size());
    node.attributes.erase("stash_type");
    node.domain = "nnferry";
    node.op = is_layer_norm ? "LayerNorm" : "GroupNorm";
    node.set_inputs({node.input(0)});
  });
}

void separate_shared_vectors(Model& model) {
  if (model.declares_weights) return;
  Values shared;
  std::unordered_map<const Value*, std::vector<Use>> uses;
  for_each_node(*model.graph, [&](Node& node) {
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      Value* input = node.input(slot);
      if (!is_weight_vector(input) || input->uses().size() < 2) continue;
      if (uses[input].empty()) shared.push_back(input);
      uses[input].push_back({&node, slot});
    }
  });
  Copier copier;
  for (Value* vector : shared) {
    const auto is_bias = [](const Use& use) { return is_product(*use.node) && use.slot == 2; };
    // Other trained vectors are not equal by chance, so the model's author tied them.
    const bool is_fresh = vector->constant->size() > 1 && first_distinct_values(*vector->constant).size() == 1;
    if (is_fresh || std::ranges::all_of(uses[vector], is_bias)) separate(*model.graph, *vector, uses[vector], copier);
  }
}

void tie_copied_tables(Graph& graph) {
  constexpr std::size_t kMostCandidates = 4;
  std::map<Ints, Values> tables;
  for (const Node& node : graph.nodes()) {
    Value* table = node.is("Gather") && node.attributes.integer("axis", 0) == 0 ? node.input(0) : nullptr;
    if (table == nullptr || !table->is_weight || !table->constant || table->constant->rank() != 2) continue;
    Values& alike = tables[table->constant->dims()];
    if (alike.size() < kMostCandidates) alike.push_back(table);
  }
  for (Node& node : graph.nodes()) {
    const Value* weight = tables.empty() ? nullptr : own_weight(node);
    // One that the exporter left under its own name is a parameter in its own right.
    if (weight == nullptr || weight->role != Role::Unstated || node.attributes.integer("transB", 0) != 0) continue;
    const Tensor& copy = *weight->constant;
    const auto alike = tables.find({copy.dims()[1], copy.dims()[0]});
    if (alike == tables.end()) continue;
    const Tensor turned = view::transpose(copy, {1, 0});
    const auto table = std::ranges::find_if(alike->second, [&](const Value* each) {
      return each->constant->dtype() == copy.dtype() && has_same_bytes(*each->constant->bytes(), *turned.bytes());
    });
    if (table == alike->second.end()) continue;
    node.set_input(1, *table);
    node.attributes.set("transB", std::int64_t{1});
  }
}

void name_packed_weights(Model& model) {
  if (!model.provenance.is_pytorch()) return;
  for (Node& node : model.graph->nodes()) {
    const Value* weight = own_weight(node);
    const Value* bias = node.input(2);
    if (weight == nullptr || weight->role != Role::Unstated || node.attributes.integer("transB", 0) != 0) continue;
    const std::string key = bias != nullptr && bias->role != Role::Unstated ? weight_key_beside(bias->name) : "";
    if (key.empty()) continue;
    Value* turned = model.graph->add_constant(view::transpose(*weight->constant, {1, 0}), key);
    turned->role = Role::Parameter;
    turned->is_weight = true;
    node.set_input(1, turned);
    node.attributes.set("transB", std::int64_t{1});
  }
}

void restore_keys(Graph& graph) {
  for_each_graph(graph, [](Graph& each) {
    for (Value& value : each.values()) {
      if (value.constant) value.name = without_optimizer_marks(value.name);
    }
  });
}

}  // namespace nnferry::pytorch

#include "nnferry/torch/modules/parameters.h"

#include <algorithm>
#include <map>

#include "nnferry/graph/views.h"
#include "nnferry/torch/modules/scopes.h"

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

}  // namespace

void separate_merged_parameters(Model& model) {
  constexpr std::int64_t kLargest = 1 << 16;
  std::int64_t budget = std::int64_t{16} << 20;
  if (model.producer != "pytorch") return;
  for_each_node(*model.graph, [&](Node& node) {
    const Value* source = node.is("Identity") ? node.input(0) : nullptr;
    Value* copy = node.output();
    if (source == nullptr || copy == nullptr || !source->constant) return;
    if (!(source->role == Role::State && split_key(copy->name).size() > 1) && !is_folded_bias(*copy)) return;
    const Tensor& tensor = *source->constant;
    const std::int64_t size = tensor.dtype() == DType::String ? 0 : tensor.bytes()->size();
    if (size == 0 || size > std::min(kLargest, budget)) return;
    budget -= size;
    copy->constant = Tensor(tensor.dtype(), tensor.dims(), owned_bytes(tensor.bytes()->read_all()));
    copy->type = Type::of(tensor);
    copy->role = source->role;
    node.graph().erase(node);
  });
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
  constexpr std::string_view kBias = "_bias";
  if (model.producer != "pytorch") return;
  for (Node& node : model.graph->nodes()) {
    const Value* weight = own_weight(node);
    const Value* bias = node.input(2);
    if (weight == nullptr || weight->role != Role::Unstated || node.attributes.integer("transB", 0) != 0) continue;
    if (bias == nullptr || bias->role == Role::Unstated || !bias->name.ends_with("in_proj_bias")) continue;
    Value* turned = model.graph->add_constant(view::transpose(*weight->constant, {1, 0}),
                                              bias->name.substr(0, bias->name.size() - kBias.size()) + "_weight");
    turned->role = Role::Parameter;
    turned->is_weight = true;
    node.set_input(1, turned);
    node.attributes.set("transB", std::int64_t{1});
  }
}

}  // namespace nnferry::pytorch

#include "nnferry/formats/torch/write/passes/genai.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/text.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry::pytorch {
namespace {

/// For a scope, or for the parts of a weight's name.
Strings as_in_checkpoint(Strings path) {
  std::erase_if(path, [](const std::string& name) { return name == "MatMul" || name == "Add" || name == "layernorm"; });
  std::ranges::replace(path, std::string("attn"), std::string("self_attn"));
  // The last norm is written as part of one more layer.
  if (const auto norm = std::ranges::find(path, "final_norm_layernorm");
      norm - path.begin() >= 2 && norm != path.end()) {
    *norm = "norm";
    path.erase(norm - 2, norm);
  }
  return path;
}

std::shared_ptr<const Origin> with_scope(const Origin& given, Strings scope) {
  auto origin = std::make_shared<Origin>(given);
  origin->scope = std::move(scope);
  return origin;
}

/// Some of a linear layer's outputs, from its weight or its bias. `axis` is that of the outputs.
Value* part_of(Builder& b, const Value& whole, std::int64_t axis, std::int64_t begin, std::int64_t end,
               std::string name) {
  std::optional<Quantized> stored = whole.constant->rank() == 2 ? quantized_form(*whole.constant) : std::nullopt;
  if (stored && axis == 1) stored = stored->transposed();
  Tensor rows = view::slice(*whole.constant, axis, begin, end);
  if (stored && (stored->block == 0 || stored->axis == 1)) {
    stored = stored->rows(begin, end);
    rows = view::dequantize(axis == 1 ? stored->transposed() : *stored, whole.type.dtype);
  }
  Value* part = b.constant(std::move(rows), std::move(name));
  part->is_weight = true;
  return part;
}

void unpack_projections(Node& attention) {
  const Node* packed = attention.input(1) == nullptr ? attention.input(0)->producer() : nullptr;
  if (!is(packed, "Gemm") || packed->output()->uses().size() > 1 || packed->output()->type.rank() != 3) return;
  const Value* weight = packed->input(1);
  const Value* bias = packed->input(2);
  if (!weight->constant || (bias != nullptr && (!bias->constant || bias->constant->rank() != 1))) return;
  const std::int64_t axis = packed->attributes.integer("transB", 0) != 0 ? 0 : 1;
  const std::int64_t heads = attention.attributes.integer("num_heads", 0);
  const std::int64_t kv_heads = attention.attributes.integer("kv_num_heads", 0);
  const std::int64_t size = weight->constant->dims()[axis] / (heads + (2 * kv_heads));
  std::int64_t begin = 0;
  for (std::size_t slot = 0; const char* name : {"q_proj", "k_proj", "v_proj"}) {
    Strings scope = attention.origin->scope;
    scope.emplace_back(name);
    const std::string key = fmt::format("{}.", fmt::join(scope, "."));
    Builder b(attention.graph(), &attention, with_scope(*packed->origin, scope));
    const std::int64_t end = begin + (size * (slot == 0 ? heads : kv_heads));
    Type type = packed->output()->type;
    type.shape->back() = end - begin;
    const Values inputs{packed->input(0), part_of(b, *weight, axis, begin, end, key + "weight"),
                        bias != nullptr ? part_of(b, *bias, 0, begin, end, key + "bias") : nullptr};
    attention.set_input(slot++, b.op("Gemm", inputs, packed->attributes, type));
    begin = end;
  }
}

/// The builder stores the last layer's weight, and transposes that for the embedding.
void tie_embedding(Node& transpose) {
  Value* weight = transpose.input(0);
  const Node* lookup = transpose.output()->sole_user();
  if (!is(lookup, "Gather") || !weight->constant || !weight->is_weight || weight->constant->rank() != 2) return;
  const std::optional<Quantized> stored = quantized_form(*weight->constant);
  const Tensor rows =
      stored ? view::dequantize(stored->transposed(), weight->type.dtype) : view::transpose(*weight->constant, {1, 0});
  Value* table = Builder(transpose).constant(rows, weight->name);
  table->is_weight = true;
  replace_node(transpose, {table});
  for (const Use& use : std::vector(weight->uses())) {
    if (!use.node->is("Gemm") || use.slot != 1) continue;
    use.node->set_input(1, table);
    use.node->attributes.set("transB", std::int64_t{use.node->attributes.integer("transB", 0) == 0 ? 1 : 0});
  }
}

/// The sum was part of the norm after it, which may be the next layer's.
void return_sum(Node& sum) {
  const Node* branch = sum.input(1)->producer();
  if (!sum.origin->op.starts_with("com.microsoft::Skip") || branch == nullptr) return;
  Strings scope = branch->origin->scope;
  const auto list = std::ranges::find(scope, "layers");
  if (scope.end() - list < 2) return;
  scope.erase(list + 2, scope.end());
  sum.origin = with_scope(*sum.origin, std::move(scope));
}

}  // namespace

void restore_builder_names(Model& model) {
  if (!model.provenance.is_genai) return;
  for (Value& value : model.graph->values()) {
    if (!value.constant || (!value.name.starts_with("model.") && !value.name.starts_with("lm_head."))) continue;
    value.name = fmt::format("{}", fmt::join(as_in_checkpoint(split(value.name, ".")), "."));
    value.role = Role::Unstated;
  }
  for (Node& node : model.graph->nodes()) node.origin = with_scope(*node.origin, as_in_checkpoint(node.origin->scope));
}

void restore_builder_layers(Model& model) {
  if (!model.provenance.is_genai) return;
  for_each_node(*model.graph, [](Node& node) {
    if (is(&node, "com.microsoft::GroupQueryAttention")) return unpack_projections(node);
    if (node.is("Transpose")) return tie_embedding(node);
    if (node.is("Add")) return_sum(node);
  });
  remove_dead_nodes(*model.graph);
}

}  // namespace nnferry::pytorch

#include "nnferry/passes/opset/steps.h"

#include <algorithm>
#include <utility>

#include "nnferry/build/builder.h"
#include "nnferry/graph/text.h"
#include "nnferry/schema/schema.h"
#include "nnferry/schema/signature.h"

namespace nnferry::opset {
namespace {

Value* as_input(Node& node, const AttributeValue& value, const MovedAttribute& moved) {
  Builder b(node);
  const bool is_real = std::holds_alternative<double>(value) || std::holds_alternative<Floats>(value);
  if (is_real && is_integer(moved.dtype)) fail("attribute {} has the wrong type", moved.name);
  if (const auto* list = std::get_if<Ints>(&value)) return b.ints(*list);
  if (const auto* list = std::get_if<Floats>(&value))
    return b.constant(Tensor::from_floats(moved.dtype, {std::ssize(*list)}, *list));
  if (const auto* number = std::get_if<std::int64_t>(&value)) {
    return b.constant(Tensor::from_ints(moved.dtype, node.is("TopK") ? Ints{1} : Ints{}, {*number}));
  }
  const auto number = node.attributes.require<double>(moved.name);
  return moved.dtype == DType::Undefined ? b.scalar_like(&node.required_input(0), number)
                                         : b.scalar(moved.dtype, number);
}

}  // namespace

Step& StepTable::at(std::string_view op, int version) {
  std::vector<Step>& list = steps_[std::string(op)];
  const auto step = std::ranges::lower_bound(list, version, {}, &Step::version);
  return step != list.end() && step->version == version ? *step : *list.insert(step, {version});
}

void StepTable::add(std::string_view op, int version, Rewrite up) { at(op, version).up = std::move(up); }

void StepTable::add(std::initializer_list<std::string_view> ops, int version, const Rewrite& up) {
  for (const std::string_view op : ops) add(op, version, up);
}

void StepTable::move_to_inputs(std::initializer_list<std::string_view> ops, int version,
                               const std::vector<MovedAttribute>& moved) {
  add(ops, version, [moved](Node& node) {
    for (const MovedAttribute& each : moved) {
      if (const AttributeValue* value = node.attributes.find(each.name))
        node.set_input(each.slot, as_input(node, *value, each));
      node.attributes.erase(each.name);
    }
  });
}

void StepTable::retire(std::string_view op, Rewrite replace) { add(op, Node::kNewest, std::move(replace)); }

void StepTable::down(std::initializer_list<std::string_view> ops, int version, const Rewrite& rewrite) {
  for (const std::string_view op : ops) at(op, version).down = rewrite;
}

void StepTable::widen(int version, std::string_view ops) {
  for (const std::string& op : split(ops, " ")) at(op, version).only_widens = true;
}

void StepTable::define(std::string_view op, Rewrite replace) { definitions_[std::string(op)] = std::move(replace); }

const Step* StepTable::find(const std::string& op, int version) const {
  const auto found = steps_.find(op);
  if (found == steps_.end()) return nullptr;
  const auto step = std::ranges::find(found->second, version, &Step::version);
  return step == found->second.end() ? nullptr : &*step;
}

const Rewrite* StepTable::definition(const std::string& op) const {
  const auto found = definitions_.find(op);
  return found == definitions_.end() ? nullptr : &found->second;
}

const Step* StepTable::next(const Node& node) const {
  const auto found = steps_.find(node.full_name());
  if (found == steps_.end()) return nullptr;
  const auto step =
      std::ranges::find_if(found->second, [&](const Step& each) { return each.version > node.version && each.up; });
  return step == found->second.end() ? nullptr : &*step;
}

const StepTable& steps() {
  static const StepTable kTable = [] {
    StepTable table;
    add_attention_steps(table);
    add_attribute_steps(table);
    add_down_arithmetic(table);
    add_down_indexing(table);
    add_down_resize(table);
    add_down_steps(table);
    add_einsum_definition(table);
    add_grid_sample_definition(table);
    add_meaning_steps(table);
    add_ml_steps(table);
    add_nchwc_steps(table);
    add_qonnx_steps(table);
    add_quantized_steps(table);
    add_microsoft_steps(table);
    add_resize_steps(table);
    add_retired_steps(table);
    add_scan_steps(table);
    add_widenings(table);
    return table;
  }();
  return kTable;
}

void drop_memory_hint(Node& node) {
  if (node.version < 6) node.attributes.erase("consumed_inputs");
}

bool step_up(Node& node) {
  if (node.version == Node::kNewest) return false;
  const std::optional<int> newest = schema::newest_opset(node.domain);
  if (newest && node.version > *newest)
    fail("opset {} is newer than {}, the newest that nnferry knows", node.version, *newest);
  drop_memory_hint(node);

  const Step* step = steps().next(node);
  if (step == nullptr) {
    if (newest) node.version = Node::kNewest;
    return false;
  }
  node.version = step->version;
  step->up(node);
  return true;
}

bool step_down(Node& node) {
  const int version = schema::since_version(node.domain, node.op, node.version).value_or(node.version);
  const Step* step = steps().find(node.op, version);
  if (step == nullptr || (!step->down && !step->only_widens)) fail("{} has no form before opset {}", node.op, version);
  schema::drop_new_defaults(node, version - 1);
  node.version = version - 1;
  if (step->down) step->down(node);
  return !step->only_widens;
}

}  // namespace nnferry::opset

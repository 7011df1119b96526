// Branches and loops, and PIR's lists of tensors.

#include <algorithm>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/ops/shared/placeholders.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/formats/paddle/read/translator.h"

namespace nnferry::paddle {
namespace {

const Block& block_of(const Op& op, std::size_t index, std::size_t count) {
  if (op.operation().blocks.size() != count) fail("it has {} blocks, not {}", op.operation().blocks.size(), count);
  return op.operation().blocks[index];
}

VariableIds joined(VariableIds first, const VariableIds& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

VariableIds operands_of(const Op& op) {
  VariableIds ids;
  for (const Slot& slot : op.operation().inputs) ids = joined(std::move(ids), slot.variables);
  return ids;
}

VariableIds slot_of(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.operation().inputs, name, &Slot::name);
  return found == op.operation().inputs.end() ? VariableIds() : found->variables;
}

Values computed(Values values) {
  if (std::ranges::count(values, nullptr) > 0) fail("it passes on a value that nothing computes");
  return values;
}

/// Stores the last of `values` in `variables`, and returns the others.
Values store_last(Translator& translator, const VariableIds& variables, Values values) {
  const std::size_t first = values.size() - variables.size();
  for (std::size_t i = 0; i < variables.size(); ++i) {
    translator.held(variables[i]) = {values[first + i]};
    if (values[first + i]->name.empty() && !values[first + i]->constant)
      values[first + i]->name = translator.variable(variables[i]).name;
  }
  values.resize(first);
  return values;
}

/// What a block writes in place, outside itself, is one more result.
Values branch(Op& op, Builder& b) {
  op.ignore({"fake_false_branch"});  // It notes that the branch was translated from the legacy format.
  Translator& translator = op.translator();
  VariableIds written = joined(translator.written_by(block_of(op, 0, 2)), translator.written_by(block_of(op, 1, 2)));
  const auto side = [&](std::size_t index) {
    const Block& block = block_of(op, index, 2);
    return computed(translator.call(block, {}, {}, joined(block.yields, written)));
  };
  return store_last(
      translator, written,
      branch_with_placeholders(b, op.input("condition"), [&] { return side(0); }, [&] { return side(1); }));
}

Values loop(Op& op, Builder& b) {
  Translator& translator = op.translator();
  const Block& body = block_of(op, 0, 1);
  const VariableIds operands = operands_of(op);
  if (operands.size() != body.arguments.size() + 1 || operands.size() != body.yields.size())
    fail("its body does not fit its operands");
  const VariableIds written = translator.written_by(body);
  Values initial;
  for (const VariableId id : joined(operands, written)) initial.push_back(translator.current(id));
  initial = computed(initial);
  const auto turn = [&](Value* /*counter*/, const Values& carried) {
    const Values results =
        computed(translator.call(body, joined(body.arguments, written), carried, joined(body.yields, written)));
    return Builder::Turn{{results.begin() + 1, results.end()}, results.front()};
  };
  return store_last(translator, written,
                    loop_with_placeholders(b, initial.front(), {initial.begin() + 1, initial.end()}, turn));
}

/// The legacy loop has no results: its body overwrites outer variables, the condition among them.
Results legacy_loop(Op& op, Builder& b) {
  op.ignore({"X"});
  Translator& translator = op.translator();
  const Block& body = block_of(op, 0, 1);
  Value* condition = op.input("Condition");
  VariableIds written = translator.written_by(body);
  std::erase_if(written, [&](VariableId id) {
    return translator.variable(id).types.front().kind == Type::Kind::Unknown && translator.held(id).empty();
  });
  Values before;
  for (const VariableId id : written) before.push_back(translator.current(id));
  Values initial = before;
  std::ranges::replace(initial, nullptr, b.scalar(DType::Float32, 0));
  const auto turn = [&](Value* /*counter*/, const Values& carried) {
    Values known = carried;
    for (std::size_t i = 0; i < known.size(); ++i) known[i] = before[i] != nullptr ? known[i] : nullptr;
    Values results = translator.call(body, written, known, joined(written, slot_of(op, "Condition")));
    for (std::size_t i = 0; i < known.size(); ++i) results[i] = results[i] != nullptr ? results[i] : carried[i];
    return Builder::Turn{{results.begin(), results.end() - 1}, results.back()};
  };
  store_last(translator, written, loop_with_placeholders(b, condition, initial, turn));
  return {};
}

/// What stands for a variable on the side that does not write it. `tidy` removes it when it joins the two sides.
Value* filler(Builder& b, const Type& type) {
  if (type.element) return b.op("SequenceEmpty", {}, {{"dtype", static_cast<std::int64_t>(type.element->dtype)}});
  return with_rank(b, b.scalar(type.dtype, 0), type.rank().value_or(0));
}

/// One side of a legacy branch.
Results conditional_block(Op& op, Builder& b) {
  op.ignore({"Input"});
  if (!op.flag("is_scalar_condition")) fail("it runs by whether its operands are empty, which has no converter");
  Translator& translator = op.translator();
  const Block& block = block_of(op, 0, 1);
  Value* condition = b.cast(op.input("Cond"), DType::Bool);
  if (const std::optional<Ints> known = constant_ints(condition)) {
    if (known != Ints{0}) translator.run(block);
    return {};
  }
  VariableIds written;
  std::vector<Type> types;
  const auto taken = [&] {
    const VariableIds candidates = translator.written_by(block);
    Values results;
    for (std::size_t i = 0; Value* value : translator.call(block, {}, {}, candidates)) {
      const VariableId id = candidates[i++];
      if (value == nullptr) continue;
      written.push_back(id);
      types.push_back(results.emplace_back(value)->type);
    }
    return results;
  };
  const auto skipped = [&] {
    Values results;
    for (const VariableId id : written)
      results.push_back(translator.held(id).empty() ? filler(b, types[results.size()]) : translator.current(id));
    return results;
  };
  const Values results = branch_with_placeholders(b, condition, taken, skipped);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (translator.held(written[i]).empty()) results[i]->type = types[i];
  }
  store_last(translator, written, results);
  return {};
}

Value* select_input(Op& op, Builder& b) {
  op.ignore({"X"});
  VariableIds choices = op.is_legacy() ? slot_of(op, "X") : operands_of(op);
  Value* mask = op.input("mask");
  if (!op.is_legacy()) choices.erase(choices.begin());
  if (choices.size() != 2) fail("it chooses among {} values, not two", choices.size());
  const auto choice = [&](std::size_t index) { return computed({op.translator().current(choices[index])}); };
  return branch_with_placeholders(b, mask, [&] { return choice(1); }, [&] { return choice(0); }).front();
}

Value* list_element(Op& op, Builder& /*b*/) {
  const Values list = op.inputs("list");
  return list[normalize_axis(op.integer("index"), std::ssize(list))];
}

}  // namespace

void add_control_flow_ops(Converters& r) {
  r.add("if: condition -> ...", branch);
  r.add("while: ... -> ...", loop);
  r.add_legacy("while: X Condition -> Out", legacy_loop);
  r.add_legacy("conditional_block: Cond Input -> Out", conditional_block);
  r.add_legacy("conditional_block_infer: Cond Input -> Out", conditional_block);
  r.add("select_input: mask ... -> out | =: Mask X -> Out", select_input);
  r.add("builtin.combine: ... -> list*", [](Op& op, Builder& /*b*/) { return op.translator().read(operands_of(op)); });
  r.add("builtin.split: list* -> ...", [](Op& op, Builder& /*b*/) { return op.inputs("list"); });
  r.add("builtin.slice: list* -> out", list_element);
  r.refuse({"py_func", "pylayer", "run_program"}, "it calls back into Python");
  r.refuse({"array_to_lod_tensor", "lod_tensor_to_array", "lod_rank_table", "max_sequence_len", "merge_lod_tensor",
            "split_lod_tensor", "reorder_lod_tensor_by_rank", "shrink_rnn_memory", "beam_search", "beam_search_decode"},
           "it is part of a loop whose batch of sequences changes from turn to turn, which has no converter");
}

}  // namespace nnferry::paddle

#include "nnferry/formats/paddle/read/ops/shared/placeholders.h"

#include <algorithm>
#include <cmath>

namespace nnferry::paddle {
namespace {

/// Paddle gives a variable that has no value yet a number of any type, which an outer loop may carry.
bool is_placeholder(const Value* value) { return value->producer() == nullptr && is_single(value); }

/// Whether it is the number by which Paddle marks such a variable.
bool is_unassigned(const Value* value) {
  constexpr double kMark = 1.77113e27;
  return is_single(value) && std::abs((constant_floats(value).value_or(Floats{0}).front() / kMark) - 1) < 1e-6;
}

/// Whether nothing computes with it: it only ends up among the results of its graph and of loops.
bool is_only_passed_on(const Value* value) {
  return std::ranges::all_of(value->uses(), [](const Use& use) {
    Node& node = *use.node;
    if (node.is("Loop")) return use.slot >= 2 && is_only_passed_on(node.subgraph("body").inputs[use.slot]);
    const auto is_end = [](const Use& next) {
      return next.node->is("Loop") || next.node == &next.node->graph().sink();
    };
    const bool is_adapter = (node.is("Cast") || node.is("Reshape")) && use.slot == 0;
    const Node* next = is_adapter ? node.output()->sole_user() : nullptr;
    const bool is_near_end = is_adapter && (std::ranges::all_of(node.output()->uses(), is_end) ||
                                            (node.is("Cast") && next != nullptr && next->is("Reshape")));
    return is_end(use) || (is_near_end && is_only_passed_on(node.output()));
  });
}

/// The placeholder with the element type and the rank of `type`.
Value* placeholder_like(Builder& b, Value* placeholder, const Type& type) {
  if (type.kind == Type::Kind::Sequence)
    return b.op("SequenceEmpty", {}, {{"dtype", static_cast<std::int64_t>(type.element->dtype)}});
  Value* number = is_unassigned(placeholder) ? b.scalar(type.dtype, 0) : b.cast(placeholder, type.dtype);
  return b.reshape(number, Ints(type.rank().value_or(0), 1));
}

/// Whether one side of a branch only fills the place of what the other side computes.
bool gives_way(const Value* own, const Value* other) {
  if (is_unassigned(own)) return !is_unassigned(other);
  return is_placeholder(own) && own->type.dtype != other->type.dtype && !is_unassigned(other) &&
         (!is_placeholder(other) || is_float(own->type.dtype));
}

}  // namespace

Values branch_with_placeholders(Builder& b, Value* condition, const std::function<Values()>& yes,
                                const std::function<Values()>& no) {
  return b.branch(condition, yes, no, [&](Value* own, const Value* other) {
    return gives_way(own, other) ? placeholder_like(b, own, other->type) : own;
  });
}

Values loop_with_placeholders(Builder& b, Value* condition, const Values& seeds, const Builder::Body& body) {
  const auto run_turn = [&](Value* counter, const Values& carried) {
    Builder::Turn turn = body(counter, carried);
    turn.condition = b.cast(b.as_scalar(turn.condition), DType::Bool);
    for (std::size_t i = 0; i < std::min(carried.size(), turn.carried.size()); ++i) {
      // Programs from before 0-D tensors start a counter with one axis.
      if (turn.carried[i]->type.rank() == 0 && carried[i]->type.static_dims() == Ints{1} &&
          !is_only_passed_on(carried[i]))
        turn.carried[i] = b.unsqueeze(turn.carried[i], {0});
    }
    return turn;
  };
  return b.loop(nullptr, condition, seeds, run_turn, [&](Value* seed, const Value* carried, const Type& result) {
    const Type& assumed = carried->type;
    const bool is_other_kind = result.dtype != assumed.dtype || (result.shape && result.rank() != assumed.rank());
    const bool is_filler = is_other_kind && is_placeholder(seed) && (is_unassigned(seed) || is_only_passed_on(carried));
    // An empty array's recorded type may be wrong.
    const bool is_mistyped = is(seed->producer(), "SequenceEmpty") && result.element && assumed.element &&
                             result.element->dtype != assumed.element->dtype;
    return is_filler || is_mistyped ? placeholder_like(b, seed, result) : nullptr;
  });
}

}  // namespace nnferry::paddle

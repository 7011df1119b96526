#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

Term lengths(Op& op) { return op.input(1).cast(DType::Int64); }

/// 0 or 1. The batch is the other of the two.
std::int64_t time_axis(Op& op) { return op.choice("axis", {"0", "1"}) == "0" ? 0 : 1; }

void convert_sequence_mask(Op& op) {
  const Term x = op.input();
  const std::int64_t time = time_axis(op);
  const double number = op.real("value", 0);
  if (!op.flag("use_sequence_length")) return op.result(x);
  const Term steps = range_of(op.builder(), x.size(time)).unsqueeze({1 - time});
  const Term is_inside = steps < lengths(op).unsqueeze({time});
  op.result(where(is_inside.with_trailing_axes(x.rank() - 2), x, x.scalar(number)));
}

void convert_sequence_last(Op& op) {
  const Term x = op.input();
  const std::int64_t time = time_axis(op);
  if (!op.flag("use_sequence_length")) return op.result(x.select(time, -1));
  op.result(call("GatherND", {x.move_axis(time, 1), (lengths(op) - 1).unsqueeze({1})}, {{"batch_dims", 1}}));
}

void convert_sequence_reverse(Op& op) {
  const Term x = op.input();
  Builder& b = op.builder();
  op.choice("axis", {"0"});
  if (op.flag("use_sequence_length")) return op.result(call("ReverseSequence", {x, lengths(op)}));
  op.result(call("Slice", {x, ints_of(b, {-1}), ints_of(b, {-kEnd}), ints_of(b, {0}), ints_of(b, {-1})}));
}

/// The data has `lost_axes` more than the result.
Relate relate_sequence(std::int64_t lost_axes) {
  return [lost_axes](Relations& node) {
    same_type(node);
    node.rank_differs(kResult, 0, lost_axes);
    node.has_dims(1, {-1});
  };
}

}  // namespace

void add_sequence_ops(Converters& registry) {
  registry.add("SequenceMask", convert_sequence_mask, relate_sequence(0));
  registry.add("SequenceLast", convert_sequence_last, relate_sequence(1));
  registry.add("SequenceReverse", convert_sequence_reverse, relate_sequence(0));
}

}  // namespace nnferry::mxnet::reading

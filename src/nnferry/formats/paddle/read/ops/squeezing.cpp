// Paddle's squeeze leaves an axis alone unless its size is 1. With a free size, the result's rank depends on the input.

#include <algorithm>
#include <set>

#include "nnferry/build/ranking.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/formats/paddle/read/translator.h"
#include "nnferry/graph/text.h"

namespace nnferry::paddle {
namespace {

/// What the operations after a squeeze make of its rank, from the most lenient up.
enum class Need : std::uint8_t {
  Any,    ///< They convert without knowing it.
  Known,  ///< Their converters need it, though Paddle might run them at several.
  Fixed,  ///< Paddle runs them at just one.
};

bool is_among(const Operation& operation, std::string_view names) {
  return std::ranges::count(split(names, " "), operation.type) > 0;
}

/// Whether it converts at any rank, and its result's rank follows from its operand's.
bool passes_rank_on(const Operation& operation) {
  if (is_among(operation, "elementwise_add elementwise_sub elementwise_mul elementwise_div"))
    return operation.attributes.integer("axis", -1) == -1;
  return is_among(operation,
                  "abs add assign cast clip divide exp log log_softmax multiply relu scale sigmoid softmax sqrt "
                  "squeeze squeeze2 subtract tanh");
}

Need need_of(const Op& op) {
  Need need = Need::Any;
  std::set<const Operation*> seen{&op.operation()};
  for (std::vector pending{&op.operation()}; !pending.empty() && need != Need::Fixed;) {
    const Operation& operation = *pending.back();
    pending.pop_back();
    for (const Slot& slot : operation.outputs) {
      for (const VariableId id : slot.variables) {
        const Variable& result = op.translator().variable(id);
        if (result.depth > 0) need = std::max(need, Need::Known);
        for (const Operation* reader : result.readers) {
          if (reader == nullptr || is_among(*reader, "reshape reshape2 shape shape64")) continue;
          if (passes_rank_on(*reader)) {
            if (seen.insert(reader).second) pending.push_back(reader);
            continue;
          }
          const bool fixes = is_among(*reader,
                                      "conv2d conv2d_transpose conv3d depthwise_conv2d pool2d pool3d rnn transpose "
                                      "transpose2 bmm");
          need = std::max(need, fixes ? Need::Fixed : Need::Known);
        }
      }
    }
  }
  return need;
}

/// Drops those of the axes that are 1 when the model runs.
Value* squeeze_at_run_time(Builder& b, Value* x, const Ints& axes) {
  const Type any_rank = Type::tensor(dtype_of(x));
  if (axes.empty()) return b.op("Squeeze", {x}, {}, any_rank);
  const Term sizes = Term(b, x).apply("Shape");
  if (x->type.shape) {
    Ints bounds(rank_of(x), -1);
    for (const std::int64_t axis : front_axes(axes, x)) bounds[axis] = 1;
    const Term kept = call("Compress", {sizes, sizes > ints_of(b, bounds)}, {{"axis", 0}});
    return b.op("Reshape", {x, kept.value()}, {}, any_rank);
  }
  const Term rank = sizes.apply("Shape");
  const Term listed = call("Mod", {ints_of(b, axes), rank}).unsqueeze({1});
  const Term is_listed = Term(b, count_truths(b, equal(listed, range_of(b, Size(rank))).value(), {0})) > 0;
  Value* kept = positions_of(b, (~(is_listed & equal(sizes, sizes.scalar(1)))).value());
  return b.op("Reshape", {x, b.gather(sizes.value(), kept)}, {}, any_rank);
}

Value* squeeze(Op& op, Builder& b) {
  Value* x = op.input("x");
  const Ints listed = op.ints("axis");
  if (!x->type.shape) return squeeze_at_run_time(b, x, listed);
  if (rank_of(x) == 0) return x;
  Ints axes = listed.empty() ? iota(rank_of(x)) : front_axes(listed, x);
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  std::erase_if(axes, [&](std::int64_t axis) { return fixed_size(x, axis).value_or(1) != 1; });
  if (std::ranges::all_of(axes, [&](std::int64_t axis) { return fixed_size(x, axis) == 1; })) return b.squeeze(x, axes);

  const Need need = need_of(op);
  if (need == Need::Any) return squeeze_at_run_time(b, x, listed);
  if (listed.empty()) {
    throw UnknownShape(
        "it drops every axis of size 1, and what follows needs to know its result's rank; fix the free sizes with "
        "--input");
  }
  if (need == Need::Fixed) return b.squeeze(x, axes);
  // The free sizes are taken to be 1. Where they are not, a reshape raises an error in every target.
  Sizes rest = Term(b, x).sizes();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) rest.erase(rest.begin() + *axis);
  return b.op("Reshape", {x, list_of(b, rest).value()});
}

}  // namespace

void add_squeezing_ops(Converters& r) { r.add("squeeze: x axis -> out | squeeze2: X @axes -> Out", squeeze); }

}  // namespace nnferry::paddle

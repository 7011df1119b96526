// Operators that gather and scatter.

#include <algorithm>
#include <limits>

#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/graph/quantized.h"

namespace nnferry::tflite {
namespace {

void convert_gather(Op& op) {
  const Term x = op.input(0);
  const Term indices = op.integers(1);
  const std::int64_t axis = x.axis(op.integer("axis", 0));
  std::int64_t shared = op.integer("batch_axes", 0);
  if (shared < 0) shared += indices.rank();
  if (shared == 0) return op.result(call("Gather", {x, indices}, {{"axis", axis}}));
  if (shared < 0 || shared > axis || shared > indices.rank()) fail("its batch axes do not fit its operands");
  const Term y = call("GatherND", {x.move_axis(axis, shared), indices.unsqueeze({-1})}, {{"batch_dims", shared}});
  // The axes between the batch's and `axis` go back before those of the indices.
  Ints order = iota(y.rank());
  std::rotate(order.begin() + shared, order.begin() + indices.rank(), order.begin() + indices.rank() + (axis - shared));
  op.result(y.transpose(order));
}

/// With its indices as rows of a matrix, which every runtime takes.
Term scattered(const Term& into, const Term& indices, const Term& updates, std::string_view reduction) {
  const std::int64_t depth = indices.known_size(-1);
  const Attributes attributes = reduction.empty() ? Attributes() : Attributes{{"reduction", std::string(reduction)}};
  const Term rows = indices.reshape({-1, depth});
  return call("ScatterND", {into, rows, updates.reshape(joined({rows.size(0)}, into.sizes(depth)))}, attributes);
}

void convert_scatter_nd(Op& op) {
  const Term updates = op.input(1);
  op.result(scattered(updates.filled(op.sizes(2), 0), op.integers(0), updates, "add"));
}

void convert_sparse_to_dense(Op& op) {
  op.ignore({"validates"});
  Builder& b = op.builder();
  const Term given = op.integers(0);
  const Term indices = given.rank() == 2 ? given : given.reshape({-1, 1});
  const Term dense = Term(b, b.as_scalar(op.input(3).value())).expand(op.sizes(1));
  op.result(scattered(dense, indices, op.input(2).expand({indices.size(0)}), {}));
}

/// A segment without rows has the reduction's neutral element. A negative number drops its row.
void reduce_segments(Op& op, std::string_view reduction) {
  const Term x = op.input(0);
  const Term ids = op.integers(1);
  const Size count = op.has(2) ? op.one_size(2) : Size(ids.reduce("ReduceMax", {0}, true)) + 1;
  std::pair<double, double> range{std::numeric_limits<float>::lowest(), std::numeric_limits<float>::max()};
  if (is_integer(x.dtype())) range = level_range(bit_width(x.dtype()) > 32 ? DType::Int32 : x.dtype());
  const double neutral = reduction == "max"   ? range.first
                         : reduction == "min" ? range.second
                         : reduction == "mul" ? 1
                                              : 0;
  const Term places = where(ids < 0, count.term(op.builder()), ids).unsqueeze({-1});
  op.result(
      scattered(x.filled(joined({count + 1}, x.sizes(ids.rank())), neutral), places, x, reduction).slice(0, 0, count));
}

void convert_one_hot(Op& op) {
  Builder& b = op.builder();
  const Term indices = op.integers(0);
  const std::int64_t axis = normalize_axis(op.integer("axis", 0), indices.rank() + 1);
  const Term classes = range_of(b, op.one_size(1)).with_trailing_axes(indices.rank() - axis);
  const Term is_hot = equal(indices.unsqueeze({axis}), classes);
  const auto number = [&](std::size_t slot) {
    const Term given(b, b.as_scalar(op.input(slot).value()));
    return is_float(given.dtype()) || bit_width(given.dtype()) > 16 ? given : given.cast(DType::Int32);
  };
  op.result(call("Where", {is_hot, number(2), number(3)}));
}

void convert_unique(Op& op) {
  const Term x = op.input();
  const Terms all = call_many("Unique", {is_integer(x.dtype()) ? x.cast(DType::Int64) : x}, {{"sorted", 0}}, 3);
  op.results({all[0], all[2]});
}

/// For each key, its row of the values and whether there is one.
void convert_hashtable_lookup(Op& op) {
  const Term keys = op.integers(1);
  const Term matches = equal(op.integers(0).unsqueeze({1}), keys).cast(DType::Int32);
  const Term hits = matches.reduce("ReduceMax", {1}, false);
  const Term rows = call("Gather", {op.input(2), matches.apply("ArgMax", {{"axis", 1}, {"keepdims", 0}})});
  op.results({where((hits > 0).with_trailing_axes(rows.rank() - 1), rows, rows.scalar(0)), hits});
}

/// `diagonal` on the diagonal of the last two axes of `others`, which has these sizes there.
Term on_diagonal(const Term& diagonal, const Term& others, const Size& rows, const Size& columns) {
  Builder& b = diagonal.builder();
  const Term places = range_of(b, rows);
  const Term spread = call("Gather", {diagonal, minimum(places, (diagonal.size(-1) - 1).term(b))}, {{"axis", -1}});
  return where(equal(places.unsqueeze({1}), range_of(b, columns)), spread.unsqueeze({-1}), others);
}

void convert_matrix_diag(Op& op) {
  const Term x = op.input();
  op.result(on_diagonal(x, x.scalar(0), x.size(-1), x.size(-1)));
}

void convert_matrix_set_diag(Op& op) {
  const Term x = op.input();
  op.result(on_diagonal(op.input(1), x, x.size(-2), x.size(-1)));
}

}  // namespace

void add_indexing_ops(Converters& r) {
  r.add("GATHER", convert_gather, Layout::Plain, Elements::Moved);
  r.add(
      "GATHER_ND", [](Op& op) { op.result(call("GatherND", {op.input(0), op.integers(1)})); }, Layout::Plain,
      Elements::Moved);
  r.add("SCATTER_ND", convert_scatter_nd);
  r.add("SPARSE_TO_DENSE", convert_sparse_to_dense);
  r.add("SEGMENT_SUM UNSORTED_SEGMENT_SUM", [](Op& op) { reduce_segments(op, "add"); });
  r.add("UNSORTED_SEGMENT_PROD", [](Op& op) { reduce_segments(op, "mul"); });
  r.add("UNSORTED_SEGMENT_MAX", [](Op& op) { reduce_segments(op, "max"); });
  r.add("UNSORTED_SEGMENT_MIN", [](Op& op) { reduce_segments(op, "min"); });
  r.add("ONE_HOT", convert_one_hot);
  r.add("WHERE", [](Op& op) { op.result(op.stored(0).apply("NonZero").transpose({1, 0})); });
  r.add("UNIQUE", convert_unique);
  r.add("HASHTABLE_LOOKUP", convert_hashtable_lookup);
  r.add("MATRIX_DIAG", convert_matrix_diag);
  r.add("MATRIX_SET_DIAG", convert_matrix_set_diag);
}

}  // namespace nnferry::tflite

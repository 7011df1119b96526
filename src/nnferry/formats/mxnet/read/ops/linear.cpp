#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

void convert_fully_connected(Op& op) {
  const bool flattens = op.flag("flatten", true);
  const Term x = flattens ? op.input().apply("Flatten") : op.input();
  const std::int64_t width = op.count("num_hidden");
  const Term weight = op.weight(1, {width, x.size(-1).known().value_or(-1)}, x.dtype());
  Term bias = op.flag("no_bias") ? Term() : op.input(2);
  // For the sake of sparse storage, a bias may be a column.
  if (bias)
    bias = bias.rank() == 2 ? op.weight(2, {width, 1}, x.dtype()).squeeze({1}) : op.weight(2, {width}, x.dtype());
  if (x.value()->type.rank() == 2) return op.result(call("Gemm", {x, weight, bias}, {{"transB", 1}}));
  const Term product = call("MatMul", {x, weight.transpose({1, 0})});
  op.result(bias ? product + bias : product);
}

void relate_fully_connected(Relations& node) {
  same_type(node);
  node.same_type(1, kResult);
  if (node.flag("flatten", true)) {
    node.has_dims(kResult, {-1, node.count("num_hidden")});
    node.likely_has_dims(0, {-1, node.stored_size(1, 1)});
  } else {
    same_rank(node);
  }
}

Term swapped_if(bool condition, const Term& x) { return condition ? x.move_axis(-1, -2) : x; }

/// Sums over the last axis of a and the first of b. A transpose takes the axis at the other end.
void convert_dot(Op& op) {
  op.choice("forward_stype", {"default"});
  const Term a = op.flag("transpose_a") ? op.input(0).move_axis(0, -1) : op.input(0);
  const Term b = op.flag("transpose_b") ? op.input(1).move_axis(-1, 0) : op.input(1);
  if (b.rank() <= 2) return op.result(call("MatMul", {a, b}).at_least_1d());
  op.result(call("MatMul", {a, b.apply("Flatten")}).reshape(joined(a.sizes(0, -1), b.sizes(1))));
}

void convert_batch_dot(Op& op) {
  op.choice("forward_stype", {"default"});
  const Term a = swapped_if(op.flag("transpose_a"), op.input(0));
  op.result(call("MatMul", {a, swapped_if(op.flag("transpose_b"), op.input(1))}));
}

/// `axis` holds the matrices' rows.
void convert_gemm(Op& op) {
  const std::int64_t axis = op.integer("axis", -2);
  const Term a = swapped_if(op.flag("transpose_a"), op.input(0).move_axis(axis, -2));
  const Term b = swapped_if(op.flag("transpose_b"), op.input(1).move_axis(axis, -2));
  const Term product = (call("MatMul", {a, b}) * op.real("alpha", 1)).move_axis(-2, axis);
  op.result(op.type().ends_with("gemm2") ? product : product + op.input(2) * op.real("beta", 1));
}

/// From (length, batch, heads * parts * width), part `part` as (batch * heads, length, width).
Term interleaved_part(Op& op, const Term& x, std::int64_t parts, std::int64_t part) {
  const std::int64_t heads = op.count("heads");
  const Term split = x.reshape({x.size(0), x.size(1) * heads, parts, x.size(2) / (heads * parts)});
  return (parts == 1 ? split.squeeze({2}) : split.select(2, part)).transpose({1, 0, 2});
}

void attention_scores(Op& op, const Term& queries, const Term& keys) {
  const Term scaled = queries / queries.size(2).scalar_like(queries).apply("Sqrt");
  op.result(call("MatMul", {scaled, keys.transpose({0, 2, 1})}));
}

void attend(Op& op, std::int64_t parts) {
  const Term x = op.input(0);
  const Term mixed = call("MatMul", {op.input(1), interleaved_part(op, x, parts, parts - 1)}).transpose({1, 0, 2});
  op.result(mixed.reshape({mixed.size(0), x.size(1), x.size(2) / parts}));
}

void relate_batches(Relations& node) {
  all_same_rank(node);
  node.likely_has_dims(0, Ints(3, -1));
}

void relate_interleaved(Relations& node) {
  all_same_rank(node);
  node.has_dims(0, Ints(3, -1));
}

void relate_dot(Relations& node) {
  for (const Slot input : node.inputs()) {
    node.same_type(input, kResult);
    node.likely_has_dims(input, {-1, -1});
  }
}

}  // namespace

void add_linear_ops(Converters& registry) {
  registry.add("FullyConnected", convert_fully_connected, relate_fully_connected, "rw");
  registry.add("dot", convert_dot, relate_dot);
  registry.add("batch_dot", convert_batch_dot, relate_batches);
  registry.add("_linalg_gemm linalg_gemm", convert_gemm, all_same_rank);
  registry.add("_linalg_gemm2 linalg_gemm2", convert_gemm, all_same_rank);
  registry.add(
      "_linalg_det linalg_det", [](Op& op) { op.result(op.input().apply("Det").at_least_1d(), "output0"); }, same_type);
  registry.add(
      "_contrib_interleaved_matmul_selfatt_qk",
      [](Op& op) {
        const Term queries = interleaved_part(op, op.input(), 3, 0);
        attention_scores(op, queries, interleaved_part(op, op.input(), 3, 1));
      },
      relate_interleaved);
  registry.add(
      "_contrib_interleaved_matmul_encdec_qk",
      [](Op& op) {
        const Term queries = interleaved_part(op, op.input(0), 1, 0);
        attention_scores(op, queries, interleaved_part(op, op.input(1), 2, 0));
      },
      relate_interleaved);
  registry.add("_contrib_interleaved_matmul_selfatt_valatt", [](Op& op) { attend(op, 3); }, relate_interleaved);
  registry.add("_contrib_interleaved_matmul_encdec_valatt", [](Op& op) { attend(op, 2); }, relate_interleaved);
}

}  // namespace nnferry::mxnet::reading

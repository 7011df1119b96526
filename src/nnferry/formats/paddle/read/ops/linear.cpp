// Matrix products and linear algebra.

#include <algorithm>
#include <numeric>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

Value* times(Builder& b, Value* x, Value* y) { return b.op("MatMul", promote(b, {x, y})); }
/// A vector stays as it is.
Value* transposed_if(bool condition, Builder& b, Value* x) {
  return condition && rank_of(x) > 1 ? b.move_axis(x, -1, -2) : x;
}

Value* matmul(Op& op, Builder& b) {
  if (op.integer("head_number", 1) != 1) fail("it splits its operands into heads, which has no converter");
  Value* product = times(b, transposed_if(op.flag("transpose_x"), b, op.input("x")),
                         transposed_if(op.flag("transpose_y"), b, op.input("y")));
  return b.mul(product, op.real("alpha", 1));
}

/// Both operands are flattened to matrices, and the result gets their outer axes back.
Value* flattening_matmul(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* y = op.input("y");
  const std::int64_t x_axes = op.integer("x_num_col_dims", 1);
  const std::int64_t y_axes = op.integer("y_num_col_dims", 1);
  Value* product = times(b, b.flatten(x, x_axes), rank_of(y) == 2 ? y : b.op("Flatten", {y}, {{"axis", y_axes}}));
  return rank_of(y) - 1 == y_axes ? product
                                  : b.reshape_exactly(product, b.concat({b.shape(x, 0, x_axes), b.shape(y, y_axes)}));
}

Value* add_product(Op& op, Builder& b) {
  return b.add(b.mul(times(b, op.input("x"), op.input("y")), op.real("alpha", 1)),
               b.mul(op.input("input"), op.real("beta", 1)));
}

Value* linear(Op& op, Builder& b) {
  return b.add(times(b, op.input("input"), transposed_if(op.flag("transpose_weight"), b, op.input("weight"))),
               op.input("bias"));
}

Value* bilinear(Op& op, Builder& b) {
  Value* result = b.op("Einsum", {op.input("x"), op.input("weight"), op.input("y")}, {{"equation", "bi,oij,bj->bo"}});
  return op.has("bias") ? b.add(result, op.input("bias")) : result;
}

Value* multi_dot(Op& op, Builder& b) {
  const Values factors = promote(b, op.inputs("x"));
  return std::accumulate(factors.begin() + 1, factors.end(), factors.front(),
                         [&](Value* x, Value* y) { return times(b, x, y); });
}

Value* cross(Op& op, Builder& b) {
  Value* x = op.input("x");
  std::int64_t axis = op.integer("axis", 9);
  if (axis == 9) {  // The first axis of size 3.
    const auto found = std::ranges::find_if(dims_of(x), [](const Dim& dim) { return dim == 3 || !dim.is_static(); });
    if (found == dims_of(x).end() || *found != 3) fail("its axis depends on free sizes; fix them with --input");
    axis = found - dims_of(x).begin();
  }
  const auto term = [&](const Ints& first, const Ints& second) {
    return b.mul(b.gather(x, b.ints(first), axis), b.gather(op.input("y"), b.ints(second), axis));
  };
  return b.sub(term({1, 2, 0}, {2, 0, 1}), term({2, 0, 1}, {1, 2, 0}));
}

Value* kronecker(Op& op, Builder& b) {
  Value* x = with_rank(b, op.input("x"), rank_of(op.input("y")));
  Value* y = with_rank(b, op.input("y"), rank_of(x));
  Ints even;
  Ints odd;
  for (const std::int64_t axis : iota(rank_of(x))) odd.push_back(even.emplace_back(2 * axis) + 1);
  return b.reshape_exactly(b.mul(b.unsqueeze(x, odd), b.unsqueeze(y, even)), b.mul(b.shape(x), b.shape(y)));
}

Value* triangle(Op& op, Builder& b) {
  const bool is_lower = op.is_legacy() ? op.flag("lower") : op.type() == "tril";
  const std::int64_t diagonal = op.integer("diagonal", 0);
  return b.op("Trilu", {op.input("x"), diagonal == 0 ? nullptr : b.integer(diagonal)},
              {{"upper", std::int64_t{!is_lower}}});
}

/// Where the diagonal at `offset` lies in a square matrix.
Value* on_diagonal(Builder& b, Value* size, std::int64_t offset) {
  return b.op("Equal", {b.unsqueeze(b.add(b.range(size), b.integer(offset)), {1}), b.range(size)});
}

std::int64_t offset_of(Op& op) { return std::clamp<std::int64_t>(op.integer("offset", 0), -kEnd, kEnd); }

/// The diagonal of two axes, as a last axis.
Value* diagonal(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t first = op.axis("axis1", x, 0);
  const std::int64_t second = op.axis("axis2", x, 1);
  const std::int64_t offset = offset_of(op);
  Value* matrices = b.move_axis(b.move_axis(x, first, -1), second > first ? second - 1 : second, -1);
  matrices = b.slice(matrices, offset < 0 ? -2 : -1, std::abs(offset), kEnd);
  Value* steps = b.range(b.op("Min", {b.size(matrices, -2), b.size(matrices, -1)}));
  return b.gather(b.flatten(matrices, -2), b.mul(steps, b.add(b.size(matrices, -1), 1)), -1);
}

/// Makes the last axis the diagonal of two.
Value* embed_diagonal(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t offset = offset_of(op);
  Value* rows = offset == 0
                    ? x
                    : b.op("Pad", {x, b.ints({std::max<std::int64_t>(-offset, 0), std::max<std::int64_t>(offset, 0)}),
                                   nullptr, b.ints({-1})});
  Value* matrices = b.where(on_diagonal(b, b.size(rows, -1), offset), b.unsqueeze(rows, {-1}),
                            b.scalar_like(x, op.real("padding_value", 0)));
  const std::int64_t first = op.axis("dim1", matrices, -2);
  const std::int64_t second = op.axis("dim2", matrices, -1);
  if (first == second) fail("its two axes are the same");
  Ints order;
  for (std::int64_t other = 0; const std::int64_t axis : iota(rank_of(matrices)))
    order.push_back(axis == first || axis == second ? rank_of(x) - static_cast<std::int64_t>(axis == first) : other++);
  return b.transpose(matrices, order);
}

Value* diag(Op& op, Builder& b) {
  op.ignore({"padding_value"});
  return rank_of(op.input("x")) == 2 ? diagonal(op, b) : embed_diagonal(op, b);
}

/// Solves `matrices @ x = sides` by Gauss-Jordan elimination with row pivoting, since ONNX has no operator for it.
Value* solve(Builder& b, Value* matrices, Value* sides) {
  Value* size = b.size(matrices, -1);
  Value* rows = b.unsqueeze(b.range(size), {1});
  const auto eliminate = [&](Value* step, const Values& carried) {
    Value* table = carried.front();
    const auto column_of = [&](Value* from) { return b.gather(from, b.int_list({step}), -1); };
    Value* candidates = b.where(b.op("Less", {rows, step}), b.scalar_like(table, -1), b.op("Abs", {column_of(table)}));
    Value* is_pivot = b.op("Equal", {rows, b.op("ArgMax", {candidates}, {{"axis", -2}})});
    Value* pivot_row = b.reduce("ReduceSum", b.where(is_pivot, table, b.scalar_like(table, 0)), {-2}, true);
    Value* swapped = b.where(is_pivot, b.gather(table, b.int_list({step}), -2), table);
    Value* unit_row = b.div(pivot_row, column_of(pivot_row));
    return Builder::Turn{
        {b.where(b.op("Equal", {rows, step}), unit_row, b.sub(swapped, b.mul(column_of(swapped), unit_row)))}};
  };
  Value* solved = b.loop(size, nullptr, {b.concat({matrices, sides}, -1)}, eliminate).front();
  return b.slice(solved, -1, size, b.integer(kEnd));
}

Value* inverse(Op& op, Builder& b) {
  Value* x = op.input("x");
  return solve(b, x, b.op("Expand", {b.cast(on_diagonal(b, b.size(x, -1), 0), dtype_of(x)), b.shape(x)}));
}

Value* linear_system(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* y = op.input("y");
  const bool is_vector = rank_of(y) == 1;
  if (!is_vector && rank_of(y) == rank_of(x) - 1)
    fail("its sizes decide whether its right side holds vectors or matrices; give both operands the same rank");
  if (is_vector) y = b.unsqueeze(y, {1});
  const auto batch_of = [&](Value* other) { return b.concat({b.shape(other, 0, -2), b.ints({1, 1})}); };
  Value* solution = solve(b, b.op("Expand", {x, batch_of(y)}), b.op("Expand", {y, batch_of(x)}));
  return is_vector ? b.squeeze(solution, {-1}) : solution;
}

}  // namespace

void add_linear_ops(Converters& r) {
  r.add("matmul: x y -> out | matmul_v2 {transpose_x=trans_x transpose_y=trans_y}", matmul);
  r.add("legacy_matmul: x y -> out | matmul {transpose_x=transpose_X transpose_y=transpose_Y}", matmul);
  r.add("bmm: x y -> out | =", matmul);
  r.add("mv: x y -> out | =: X Vec -> Out", matmul);
  r.add("matmul_with_flatten: x y -> out | mul", flattening_matmul);
  r.add("dot: x y -> out | =",
        [](Op& op, Builder& b) { return b.reduce("ReduceSum", b.mul(op.input("x"), op.input("y")), {-1}); });
  r.add("addmm: input x y -> out | =: Input X Y -> Out {alpha=Alpha beta=Beta}", add_product);
  r.add("baddbmm: input x y -> out", add_product);
  r.add("linear_v2: input weight bias -> out", linear);
  r.add("bilinear: x y weight bias? -> out | bilinear_tensor_product: X Y Weight Bias -> Out", bilinear);
  r.add("einsum: x* -> out inner_cache* xshape* | =: Operands -> Out InnerCache XShape", [](Op& op, Builder& b) {
    return b.op("Einsum", promote(b, op.inputs("x")), {{"equation", op.text("equation")}});
  });
  r.add("multi_dot: x* -> out | =", multi_dot);
  r.add("cross: x y -> out | = {axis=dim}", cross);
  r.add("kron: x y -> out | =", kronecker);
  r.add("tril: x -> out | tril_triu", triangle);
  r.add("triu: x -> out", triangle);
  r.add("diagonal: x -> out | =: Input -> Out", diagonal);
  r.add("trace: x -> out | =: Input -> Out",
        [](Op& op, Builder& b) { return b.reduce("ReduceSum", diagonal(op, b), {-1}); });
  r.add("diag_embed: x -> out | =: Input -> Out", embed_diagonal);
  r.add("diag: x -> out | diag_v2", diag);
  r.add("det: x -> out | determinant: Input -> Out", [](Op& op, Builder& b) { return b.op("Det", {op.input("x")}); });
  r.add("inverse: x -> out | =: Input -> Output", inverse);
  r.add("solve: x y -> out | =", linear_system);
}

}  // namespace nnferry::paddle

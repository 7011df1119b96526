// Operators that write parts of a tensor.

#include "nnferry/formats/mxnet/write/op.h"
#include "nnferry/formats/mxnet/write/window.h"

namespace nnferry::mxnet::writing {
namespace {

/// Combines the `updates`, [count, width], into those `rows` of `table` that they are for.
Sym scatter_rows(const Sym& table, const Sym& rows, const Sym& updates, std::string_view reduction) {
  Net& net = *table.net;
  const Sym where_to = unsqueeze(rows, 0);
  if (reduction == "none") {
    const Settings shape{{"shape", Ints{fixed(table.size(0))}}};
    const Sym writer =
        net.apply("scatter_nd", {positions(net, rows.size(0), 1), where_to}, shape, DType::Int64, {table.size(0)});
    return where(unsqueeze(greater(writer, 0), 1), take(updates, writer - 1, 0), table);
  }
  if (reduction == "add" || reduction == "mean") {
    if (reduction == "mean" && !is_float(table.dtype)) fail("MXNet has no such mean of integers");
    const DType wide = is_float(table.dtype) ? table.dtype : DType::Int64;
    const auto sums = [&](const Sym& terms) {
      const Shape shape{table.size(0), terms.size(1)};
      return net.apply("_backward_gather_nd", {terms, where_to}, {{"shape", fixed(shape)}}, wide, shape);
    };
    const Sym total = cast(table, wide) + sums(cast(updates, wide));
    return reduction == "add" ? total : total / (sums(expand(net.scalar(wide, 1), {rows.size(0), 1})) + 1);
  }
  // Every update is held against every row.
  constexpr std::int64_t kMostPairs = std::int64_t{1} << 26;
  if (fixed(product(table.shape) * rows.size(0)) > kMostPairs)
    fail("it is too large for MXNet's form of {}", reduction);
  const Sym is_hit = unsqueeze(equal(unsqueeze(rows, 1), positions(net, table.size(0))), 2);
  if (reduction == "mul") return table * reduce("prod", where(is_hit, unsqueeze(updates, 1), 1), {0}, false);
  const Sym best = reduce(reduction, where(is_hit, unsqueeze(updates, 1), table), {0}, false);
  return reduction == "max" ? maximum(table, best) : minimum(table, best);
}

std::string reduction_of(Op& op) {
  std::string name = op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (op.dtype() == DType::Bool && name == "mean") fail("truth values have no mean");
  return op.dtype() == DType::Bool && name == "add" ? "max" : name;
}

Sym scatter_elements(const Sym& x, const Sym& flat, const Sym& updates, std::string_view reduction) {
  return reshape(scatter_rows(reshape(x, {-1, 1}), flatten(flat), reshape(updates, {-1, 1}), reduction), x.shape);
}

void convert_scatter_elements(Op& op) {
  const Sym x = op.input(0);
  const std::int64_t axis = op.integer("axis", 0);
  const std::string reduction = reduction_of(op);
  if (!op.has(2)) return op.result(x);
  const Sym flat = flat_positions(x, op.input(1), axis);
  op.result(scatter_elements(x, flat, op.input(2), reduction));
}

void convert_scatter_nd(Op& op) {
  const Sym x = op.input(0);
  const std::string reduction = reduction_of(op);
  if (!op.has(2)) return op.result(x);
  const Sym tuples = op.input(1);
  const std::int64_t depth = fixed(tuples.size(-1));
  if (depth > x.rank()) fail("its indices do not fit its data");
  Sym rows = size_value(op.net(), 0);
  for (std::int64_t axis = 0; axis < depth; ++axis)
    rows = (rows * size_value(op.net(), x.size(axis))) + from_front(pick(tuples, -1, axis), x.size(axis));
  const Dim width = product({x.shape.begin() + depth, x.shape.end()});
  const Syms operands{reshape(x, {-1, width}), flatten(rows), reshape(op.input(2), {-1, width})};
  op.result(reshape(scatter_rows(operands[0], operands[1], operands[2], reduction), x.shape));
}

/// Each position of the cache looks up which position of the update lands on it.
void convert_tensor_scatter(Op& op) {
  const Sym cache = op.input(0);
  const Sym update = op.input(1);
  const std::int64_t axis = op.integer("axis", -2);
  Sym source = along(positions(op.net(), cache.size(axis)), axis, cache.rank());
  if (op.has(2)) source = source - along(op.input(2), 0, cache.rank());
  if (op.choice("mode", {"linear", "circular"}) == "circular")
    source = floored_mod(source, size_value(op.net(), cache.size(axis)));
  const Sym inside = clamp(source, 0, size_value(op.net(), update.size(axis)) - 1);
  const Sym moved = take_along(update, expand(inside, cache.shape), axis);
  op.result(where(equal(inside, source), moved, cache));
}

void convert_max_unpool(Op& op) {
  const Sym x = op.input(0);
  op.ignore({"kernel_shape", "strides", "pads"});  // They only give the shape.
  Shape shape = op.sizes(2, "output shape");
  if (shape.empty()) shape = op.result_shape();
  const Sym zeros = expand(as_tensor(0, x), shape);
  op.result(scatter_elements(zeros, op.input(1), x, "none"));
}

/// Adds each element of each block to its place in a padded image.
void convert_col2im(Op& op) {
  const Sym x = op.input(0);
  const Ints image = op.known_ints(1, "image shape");
  const Window window = read_explicit_window(op, op.known_ints(2, "block shape"));
  const std::int64_t rank = window.rank();
  if (std::ssize(image) != rank || x.rank() != 3) fail("its blocks do not fit its image");
  Shape shape{x.size(0), fixed(x.size(1)) / element_count(window.kernel)};
  Sym place = size_value(op.net(), 0);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    shape.push_back(Dim(image[axis]) + window.pads[axis] + window.pads[axis + rank]);
    const std::int64_t blocks = ((fixed(shape.back()) - window.span(axis)) / window.strides[axis]) + 1;
    const Sym within = along(positions(op.net(), window.kernel[axis], 0, window.dilations[axis]), axis, 2 * rank);
    const Sym corner = along(positions(op.net(), blocks, 0, window.strides[axis]), axis + rank, 2 * rank);
    place = (place * size_value(op.net(), shape.back())) + within + corner;
  }
  const Sym updates = transpose(reshape(x, {-1, product(place.shape)}), {1, 0});
  const Sym zeros = expand(as_tensor(0, x), {product({shape.begin() + 2, shape.end()}), updates.size(1)});
  Sym y = reshape(transpose(scatter_rows(zeros, flatten(place), updates, "add"), {1, 0}), shape);
  for (std::int64_t axis = 0; axis < rank; ++axis) y = crop(y, axis + 2, window.pads[axis], window.pads[axis + rank]);
  op.result(op.dtype() == DType::Bool ? unequal(y, 0) : y);
}

}  // namespace

void add_scattering_ops(Converters& registry) {
  registry.add("ScatterElements", convert_scatter_elements);
  registry.add("ScatterND", convert_scatter_nd);
  registry.add("TensorScatter", convert_tensor_scatter);
  registry.add("MaxUnpool", convert_max_unpool);
  registry.add("Col2Im", convert_col2im);
}

}  // namespace nnferry::mxnet::writing

#include <algorithm>
#include <cmath>

#include "nnferry/formats/mxnet/read/op.h"

namespace nnferry::mxnet::reading {
namespace {

DType result_type(Op& op) {
  return op.text("dtype") == "-1" ? DType::Float32 : op.dtype_setting("dtype", DType::Float32);
}

/// MXNet takes the sizes that the shape leaves unknown from the result's users, as for a recurrent layer's first state.
void convert_full(Op& op, double number) {
  Ints shape = op.ints("shape");
  if (shape.empty()) fail("it has no shape");
  Ints open;
  for (const std::int64_t axis : iota(std::ssize(shape))) {
    if (shape[axis] != op.unknown_size()) continue;
    open.push_back(axis);
    shape[axis] = 1;
  }
  element_count(shape);
  op.leave_open(open);
  op.result(numbers_of(op.builder(), result_type(op), {}, {0}).filled(sizes_of(shape), number));
}

void convert_full_like(Op& op, double number) {
  Builder& b = op.builder();
  op.result({b, b.full(b.shape(op.input().value()), op.input().scalar(number).value())});
}

/// `count` numbers from `start` on, each `repeat` times.
Term progression(Op& op, const Size& count, double start, DType dtype) {
  const Term steps = range_of(op.builder(), count) / static_cast<double>(op.count("repeat", 1));
  // In float16, the position itself would be rounded.
  const DType working = dtype == DType::Float16 ? DType::Float32 : is_float(dtype) ? dtype : DType::Int64;
  return (steps.cast(working) * op.real("step", 1) + start).cast(dtype);
}

void convert_arange(Op& op) {
  const std::optional<double> stop = op.optional_real("stop");
  if (op.flag("infer_range") && !stop) fail("infer_range takes its length from its users");
  const double start = stop ? op.real("start") : 0;
  const double step = op.real("step", 1);
  const double count = std::ceil((stop.value_or(op.real("start")) - start) / step);
  if (!(count >= 1 && count < 0x1p31)) fail("it would have {} elements", count);
  const Size length = Size(static_cast<std::int64_t>(count)) * op.count("repeat", 1);
  op.result(progression(op, length, start, result_type(op)));
}

void convert_arange_like(Op& op) {
  const Term x = op.input();
  const double start = op.real("start", 0);
  if (op.text("axis")) return op.result(progression(op, x.size(op.integer("axis")), start, x.dtype()));
  op.result(progression(op, product_of(x.sizes()), start, x.dtype()).reshape(x.sizes()));
}

void convert_linspace(Op& op) {
  const std::int64_t count = op.count("num");
  const double start = op.real("start");
  const std::int64_t gaps = op.flag("endpoint", true) ? count - 1 : count;
  const double step = gaps == 0 ? 0 : (op.real("stop") - start) / static_cast<double>(gaps);
  op.ignore({"stop"});
  op.result((range_of(op.builder(), count).cast(DType::Float64) * step + start).cast(result_type(op)));
}

void convert_eye(Op& op) {
  const std::int64_t rows = op.count("N");
  const std::int64_t columns = op.integer("M", 0) > 0 ? op.count("M") : rows;
  const Term diagonal = range_of(op.builder(), rows).unsqueeze({1}) + static_cast<double>(op.integer("k", 0));
  op.result(equal(diagonal, range_of(op.builder(), columns)).cast(result_type(op)));
}

}  // namespace

void add_creation_ops(Converters& registry) {
  registry.add("_zeros", [](Op& op) { convert_full(op, 0); });
  registry.add("_zeros_without_dtype", [](Op& op) { convert_full(op, 0); });
  registry.add("_ones", [](Op& op) { convert_full(op, 1); });
  registry.add("_full", [](Op& op) { convert_full(op, op.real("value")); });
  registry.add_elementwise("zeros_like", [](Op& op) { convert_full_like(op, 0); });
  registry.add_elementwise("ones_like", [](Op& op) { convert_full_like(op, 1); });
  registry.add("_arange", convert_arange);
  registry.add("_contrib_arange_like", convert_arange_like, same_type);
  registry.add("_linspace", convert_linspace);
  registry.add("_eye", convert_eye);
}

}  // namespace nnferry::mxnet::reading

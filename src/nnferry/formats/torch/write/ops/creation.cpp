#include <cmath>

#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

void convert_constant_of_shape(Op& op) {
  const Tensor value = op.attribute<Tensor>("value").value_or(Tensor::from_floats(DType::Float32, {1}, {0}));
  if (value.size() != 1) fail("its value has {} elements", value.size());
  const double number = value.floats()[0];
  const Expr shape = op.list(0);
  if ((number == 0 && !std::signbit(number)) || number == 1) {
    op.result(op.create(number == 0 ? "zeros" : "ones", {shape}, value.dtype()));
  } else {
    op.result(op.create("full", {shape, op.emitter().saturated(value, op.dtype_of(value.dtype()))}, value.dtype()));
  }
}

void convert_range(Op& op) {
  op.ignore({"stash_type"});  // Each element is computed from its index, so no error adds up.
  const Exprs bounds{op.scalar(0), op.scalar(1), op.scalar(2)};
  // `torch.arange` rejects a range that runs the wrong way, and counts a float range in doubles.
  const Shape limit = op.node().input(1)->elements.value_or(Shape{});
  const bool counts_up =
      bounds[0].as_int() == 0 && bounds[2].as_int() == 1 && !limit.empty() && limit.front().at_least(0);
  op.result(counts_up ? op.create("arange", {bounds[1]}, op.dtype())
                      : helper("arange", {bounds[0], bounds[1], bounds[2], op.dtype_of(op.dtype()), op.device()}));
}

void convert_eye_like(Op& op) {
  op.ignore({"dtype"});
  op.result(helper("eye_like", {op.input(), op.integer("k", 0), op.dtype_of(op.result_dtype())}));
}

}  // namespace

void add_creation_ops(Converters& registry) {
  registry.add("ConstantOfShape", convert_constant_of_shape);
  registry.add("Range", convert_range);
  registry.add("EyeLike", convert_eye_like);
}

}  // namespace nnferry::pytorch

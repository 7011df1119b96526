#include "nnferry/torch/op.h"

namespace nnferry::pytorch {
namespace {

bool is_ordinary(DType dtype) {
  return is_trainable(dtype) || dtype == DType::Bool || (is_integer(dtype) && !is_packed(dtype));
}

void convert_cast(Op& op) {
  op.ignore({"to", "saturate", "round_mode"});  // The last two matter only for float8.
  if (!is_ordinary(op.dtype()) || !is_ordinary(op.result_dtype())) {
    fail("a cast from {} to {} is not supported", name_of(op.dtype()), name_of(op.result_dtype()));
  }
  op.result(op.input().method("to", {op.dtype_of(op.result_dtype())}));
}

}  // namespace

void add_cast_ops(Registry& registry) { registry.add("Cast", convert_cast); }

}  // namespace nnferry::pytorch

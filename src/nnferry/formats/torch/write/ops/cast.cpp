#include "nnferry/formats/torch/write/ops/cast.h"

#include "nnferry/formats/torch/write/emit/dtypes.h"

namespace nnferry::pytorch {
namespace {

bool is_small_float(DType dtype) { return is_float(dtype) && !is_trainable(dtype); }

Expr to_small_integer(const Expr& x, DType dtype) {
  return helper("to_small_integer", {x, bit_width(dtype), kw("signed", !is_unsigned(dtype))});
}

void convert_cast(Op& op) {
  op.ignore({"to"});
  const bool saturate = op.flag("saturate", true);
  const std::string round_mode = op.choice("round_mode", {"up", "down", "nearest"});
  const DType to = op.result_dtype();
  DType from = op.dtype();
  Expr x = op.input();
  if (from == DType::String && to == DType::String) {
    op.result(x);
    return;
  }
  if (from == DType::String) {
    from = DType::Int64;
    if (is_float(to)) from = to == DType::Float64 ? to : DType::Float32;
    x = is_float(to) ? helper("parse_floats", {x, torch_dtype(from), op.device()})
                     : helper("parse_integers", {x, op.device()});
  }
  // PyTorch has few kernels for float8, and float32 holds all its values.
  const bool is_wide = from == DType::Float32 || from == DType::Float64;
  if (!is_wide && (is_small_float(to) || (is_small_float(from) && !is_trainable(to)))) x = x.method("float");

  if (to == DType::String) {
    op.result(helper("format_numbers", {x}));
  } else if (to == DType::Float8E8M0) {
    op.result(helper("to_power_of_two", {x, py::str(round_mode), kw_unless(saturate, "saturate", false)}));
  } else if (is_small_float(to)) {
    op.result(to_small_float(x, to, saturate));
  } else if (to == DType::Float32 && op.dtype_of(to).variable() == nullptr) {
    op.result(x.method("float"));
  } else {
    op.result(is_packed(to) ? to_small_integer(x, to) : x.method("to", {op.dtype_of(to)}));
  }
}

void convert_bit_cast(Op& op) {
  op.ignore({"to"});
  const DType from = op.dtype();
  const DType to = op.result_dtype();
  if (bit_width(from) != bit_width(to)) fail("{} and {} differ in width", name_of(from), name_of(to));
  if (from == to) {
    op.result(op.input());
  } else if (is_packed(to)) {
    const Expr bits = is_float(from) ? helper("float4_to_bits", {op.input()}) : op.input();
    op.result(is_float(to) ? helper("float4_from_bits", {bits}) : to_small_integer(bits, to));
  } else {
    // The bits are those of the source's types, whatever dtype the module was given.
    const Expr x = is_float(from) ? op.input().method("to", {torch_dtype(from)}) : op.input();
    const Expr y = x.method("view", {torch_dtype(to)});
    op.result(op.dtype_of(to).variable() != nullptr ? y.method("to", {op.dtype_of(to)}) : y);
  }
}

}  // namespace

Expr to_small_float(const Expr& x, DType dtype, bool saturate) {
  const auto emulated = [&](int mantissa_bits, double smallest_normal, double largest) {
    return helper("round_mantissa", {x, mantissa_bits, kw("smallest_normal", smallest_normal), kw("largest", largest)});
  };
  switch (dtype) {
    case DType::Float4E2M1: return emulated(1, 1, 6);
    case DType::Float6E2M3: return emulated(3, 1, 7.5);
    case DType::Float6E3M2: return emulated(2, 0.25, 28);
    default: return helper("to_float8", {x, torch_dtype(dtype), kw_unless(saturate, "saturate", false)});
  }
}

void add_cast_ops(Converters& registry) {
  registry.add("Cast", convert_cast);
  registry.add("BitCast", convert_bit_cast);
}

}  // namespace nnferry::pytorch

#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

// The operators of Gluon's numpy front end. Unlike the others, they have true booleans and results of rank 0.
namespace nnferry::mxnet::reading {
namespace {

/// They promote types, which the older operators do not.
void require_one_type(Op& op, bool takes_integers) {
  for (const Term& input : op.inputs()) {
    if (input.dtype() != op.input().dtype()) fail("its inputs differ in type");
    if (!is_float(input.dtype()) && !(takes_integers && is_integer(input.dtype()))) {
      fail("it is given {}", name_of(input.dtype()));
    }
  }
}

/// On inputs of one type, it is the older operator `twin`.
std::function<void(Op&)> same_as(std::string twin, bool takes_integers = false) {
  return [twin = std::move(twin), takes_integers](Op& op) {
    require_one_type(op, takes_integers);
    registered<Converters>().find(twin)->convert(op);
  };
}

void convert_comparison(Op& op, std::string_view function, bool negates) {
  const bool has_number = op.type().ends_with("_scalar");
  require_one_type(op, !has_number);
  op.ignore({"is_int"});
  const Term truth = call(function, {op.input(), has_number ? op.input().scalar(op.real("scalar")) : op.input(1)});
  op.result(negates ? ~truth : truth);
}

void convert_bitwise(Op& op, std::string_view function) {
  const char* kind = op.input().dtype() == DType::Bool ? "" : "Bitwise";
  op.result(call(fmt::format("{}{}", kind, function), {op.input(0), op.input(1)}));
}

void convert_reduction(Op& op, std::string_view function) {
  require_one_type(op, false);
  const Term x = op.input().cast(op.dtype_setting("dtype", op.input().dtype()));
  op.result(x.reduce(function, op.text("axis") ? op.ints("axis") : iota(x.rank()), op.flag("keepdims")));
}

void convert_arg_extreme(Op& op, std::string_view function) {
  const Term x = op.text("axis") ? op.input() : op.input().reshape({-1});
  if (op.flag("keepdims")) fail("keepdims is not supported");
  op.result(x.apply(function, {{"axis", op.integer("axis", 0)}, {"keepdims", 0}}));
}

void convert_cumsum(Op& op) {
  const Term x =
      (op.text("axis") ? op.input() : op.input().reshape({-1})).cast(op.dtype_setting("dtype", op.input().dtype()));
  op.result(
      call("CumSum", {x, numbers_of(op.builder(), DType::Int64, {}, {static_cast<double>(op.integer("axis", 0))})}));
}

void convert_around(Op& op) {
  op.choice("decimals", {"0"});
  op.result(is_float(op.input().dtype()) ? op.input().apply("Round") : op.input());
}

void convert_reshape(Op& op) {
  op.choice("order", {"C"});
  const Ints shape = op.ints("newshape");
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < -1 || size == 0; })) {
    fail("newshape holds a size that is neither positive nor -1");
  }
  op.result(op.input().reshape(sizes_of(shape)));
}

void convert_transpose(Op& op) {
  const Term x = op.input();
  Ints axes = op.ints("axes");
  for (std::int64_t& axis : axes) axis = x.axis(axis);
  op.result(axes.empty() ? x.apply("Transpose") : x.transpose(axes));
}

void convert_squeeze(Op& op) {
  const Term x = op.input();
  Ints axes = op.ints("axis");
  if (!op.text("axis")) {
    axes = iota(x.rank());
    std::erase_if(axes, [&](std::int64_t axis) { return x.known_size(axis) != 1; });
  }
  op.result(x.squeeze(axes));
}

void convert_concatenate(Op& op) {
  op.ignore({"num_args"});
  Terms parts = op.inputs();
  if (op.is_none("axis")) {
    for (Term& part : parts) part = part.reshape({-1});
  }
  op.result(concat(parts, op.integer("axis", 0)), "out");
}

void add_arithmetic(Converters& registry) {
  struct Twin {
    std::string_view name;
    std::string_view older;
    std::string_view older_scalar;
    bool takes_integers;
  };
  for (const auto& [name, older, scalar, takes_integers] : {Twin{"add", "add", "plus", true},
                                                            {"subtract", "sub", "minus", true},
                                                            {"multiply", "mul", "mul", true},
                                                            {"true_divide", "div", "div", false},
                                                            {"mod", "mod", "mod", true},
                                                            {"power", "power", "power", false}}) {
    registry.add(fmt::format("_npi_{}", name), same_as(fmt::format("broadcast_{}", older), takes_integers), broadcasts);
    registry.add_elementwise(fmt::format("_npi_{}_scalar", name), same_as(fmt::format("_{}_scalar", scalar)));
    if (name == "add" || name == "multiply") continue;
    registry.add_elementwise(fmt::format("_npi_r{}_scalar", name), same_as(fmt::format("_r{}_scalar", scalar)));
  }
  for (const char* name :
       {"negative", "reciprocal", "ceil",  "floor", "trunc", "square", "sqrt", "exp",  "expm1", "log",
        "log1p",    "log2",       "log10", "sin",   "cos",   "tan",    "sinh", "cosh", "tanh",  "arctan"}) {
    registry.add_elementwise(fmt::format("_npi_{}", name), same_as(name));
  }
  registry.add_elementwise("_npi_absolute", same_as("abs", true));
  registry.add_elementwise("_npx_relu", same_as("relu", true));
  registry.add_elementwise("_npx_sigmoid", same_as("sigmoid"));
  registry.add_elementwise("_npi_around", convert_around);
}

}  // namespace

void add_numpy_ops(Converters& registry) {
  add_arithmetic(registry);
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const Pair& pair : {Pair{"equal", "Equal"},
                           {"not_equal", "Equal"},
                           {"greater", "Greater"},
                           {"less", "Less"},
                           {"greater_equal", "GreaterOrEqual"},
                           {"less_equal", "LessOrEqual"}}) {
    const auto convert = [pair](Op& op) { convert_comparison(op, pair.second, pair.first == "not_equal"); };
    for (const char* suffix : {"", "_scalar"}) {
      registry.add(fmt::format("_npi_{}{}", pair.first, suffix), convert,
                   [](Relations& node) { node.likely_same_rank(0, kResult); });
    }
  }
  for (const Pair& pair : {Pair{"_np_sum", "ReduceSum"},
                           {"_npi_mean", "ReduceMean"},
                           {"_np_prod", "ReduceProd"},
                           {"_np_max", "ReduceMax"},
                           {"_np_min", "ReduceMin"}}) {
    registry.add(pair.first, [onnx = pair.second](Op& op) { convert_reduction(op, onnx); }, same_type);
  }
  for (const Pair& pair : {Pair{"_npi_bitwise_and", "And"}, {"_npi_bitwise_or", "Or"}, {"_npi_bitwise_xor", "Xor"}}) {
    registry.add(pair.first, [onnx = pair.second](Op& op) { convert_bitwise(op, onnx); }, broadcasts);
  }
  registry.add("_npi_argmax", [](Op& op) { convert_arg_extreme(op, "ArgMax"); });
  registry.add("_npi_argmin", [](Op& op) { convert_arg_extreme(op, "ArgMin"); });
  registry.add("_np_cumsum cumsum", convert_cumsum, same_type);
  registry.add("_npi_where", [](Op& op) { op.result(where(op.input(0).cast(DType::Bool), op.input(1), op.input(2))); });
  registry.add("_npi_matmul", [](Op& op) { op.result(call("MatMul", {op.input(0), op.input(1)}), "out"); }, same_type);
  registry.add("_np_reshape", convert_reshape, same_type);
  registry.add("_np_transpose", convert_transpose, same_rank);
  registry.add("_np_squeeze", convert_squeeze, same_type);
  registry.add("_npi_concatenate", convert_concatenate, broadcasts);
  registry.add("_npi_stack", same_as("stack", true), same_type);
  registry.add_elementwise("_np_copy", [](Op& op) { op.result(op.input()); });
}

}  // namespace nnferry::mxnet::reading

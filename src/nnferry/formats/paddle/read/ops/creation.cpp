// Constants, ranges, copies, casts and sizes.

#include <algorithm>
#include <charconv>
#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// Numbers pass through a double on their way to any type, as they do in Paddle.
Value* fill_value(Op& op, Builder& b, DType dtype) {
  const std::string text = op.text("str_value");
  const double given = op.optional_input("value") == nullptr ? op.real("value", 0) : 0;
  if (Value* tensor = op.optional_input("value")) return b.cast(b.as_scalar(tensor), dtype);
  if (text.empty()) return b.scalar(dtype, given);
  double number = text == "True" ? 1 : 0;
  if (text != "True" && text != "False" &&
      std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc())
    fail("its value '{}' is no number", printable(text));
  return b.scalar(dtype, number);
}

Value* full(Op& op, Builder& b) {
  Value* value = fill_value(op, b, op.dtype("dtype", DType::Float32));
  Value* sizes = op.int_list("shape");
  // A variable that a loop has yet to assign is filled with the sizes that it will have, free ones too.
  const bool is_placeholder = std::ranges::count(constant_ints(sizes).value_or(Ints()), -1) > 0;
  return is_placeholder ? value : b.full(sizes, value);
}

Value* full_like(Op& op, Builder& b) {
  Value* x = op.input("x");
  return b.full(b.shape(x), fill_value(op, b, op.dtype("dtype", dtype_of(x))));
}

Value* full_with_batch(Op& op, Builder& b) {
  return b.full(sizes_with_batch(op, b), fill_value(op, b, op.dtype("dtype", DType::Float32)));
}

Value* assign_value(Op& op, Builder& b) {
  op.ignore({"output"});
  return b.constant(listed_values(op, op.dtype("dtype", DType::Float32), op.ints("shape")));
}

Value* int_array(Op& op, Builder& b) {
  const Ints values = op.ints("value");
  return b.constant(Tensor::from_ints(op.dtype("dtype", DType::Int64), {std::ssize(values)}, values));
}

Value* eye(Op& op, Builder& b) {
  Value* rows = op.scalar("num_rows", DType::Int64);
  Value* columns = op.scalar("num_columns", DType::Int64, -1);
  if (constant_ints(columns) == Ints{-1}) columns = rows;
  return b.cast(b.op("Equal", {b.unsqueeze(b.range(rows), {1}), b.range(columns)}), op.dtype("dtype", DType::Float32));
}

Value* arange(Op& op, Builder& b) {
  const DType dtype = op.dtype("dtype", dtype_of(op.input("start")));
  // Paddle 3 counts an integer range with the floats that it is given.
  const bool is_counted_in_floats =
      !op.is_legacy() &&
      std::ranges::any_of(Values{op.input("start"), op.input("end"), op.input("step")}, [](const Value* bound) {
        const std::optional<Floats> known = constant_floats(bound);
        return is_float(dtype_of(bound)) &&
               (!known || std::ranges::any_of(*known, [](double each) { return each != std::trunc(each); }));
      });
  if (!is_float(dtype) && is_counted_in_floats) fail("it makes integers from fractional bounds");
  const DType inner = is_float(dtype) ? (dtype == DType::Float64 ? dtype : DType::Float32) : DType::Int64;
  return b.cast(b.op("Range", {op.scalar("start", inner), op.scalar("end", inner), op.scalar("step", inner)}), dtype);
}

/// Each half counts from its own end, so that both ends are exact.
Value* linspace(Op& op, Builder& b) {
  const DType dtype = op.dtype("dtype", dtype_of(op.input("start")));
  const DType inner = dtype == DType::Float64 || !is_float(dtype) ? DType::Float64 : DType::Float32;
  Value* start = b.cast(op.scalar("start", dtype), inner);
  Value* stop = b.cast(op.scalar("stop", dtype), inner);
  Value* count = op.scalar("number", DType::Int64);
  Value* last = b.cast(b.op("Max", {b.sub(count, 1), b.integer(1)}), inner);
  Value* step = b.div(b.sub(stop, start), last);
  Value* index = b.cast(b.range(count), inner);
  Value* half = b.cast(b.op("Max", {b.div(count, 2), b.integer(1)}), inner);
  return b.cast(b.where(b.op("Less", {index, half}), b.add(start, b.mul(step, index)),
                        b.sub(stop, b.mul(step, b.sub(last, index)))),
                dtype);
}

Value* one_hot(Op& op, Builder& b) {
  op.ignore({"allow_out_of_range"});  // Without it, such an index is an error.
  Value* indices = b.cast(op.input("x"), DType::Int64);

  Value* hot = b.op("OneHot", {indices, op.scalar("num_classes", DType::Int64),
                               b.constant(Tensor::from_floats(DType::Float32, {2}, {0, 1}))});
  return b.cast(hot, op.dtype("dtype", DType::Float32));
}

Value* sequence_mask(Op& op, Builder& b) {
  Value* lengths = b.cast(op.input("x"), DType::Int64);
  Value* longest = op.scalar("max_len", DType::Int64, -1);
  if (constant_ints(longest).value_or(Ints{0}).front() < 0)
    longest = b.reduce("ReduceMax", lengths, iota(rank_of(lengths)));
  return b.cast(b.op("Less", {b.range(longest), b.unsqueeze(lengths, {-1})}), op.dtype("out_dtype", DType::Int64));
}

Value* cast(Op& op, Builder& b) {
  op.ignore({"in_dtype"});
  return b.cast(op.input("x"), op.dtype("dtype"));
}

Value* copy(Op& op, Builder& /*b*/) {
  op.ignore({"output", "dst_place_type"});
  Value* parts = op.complex_input("x");
  return parts != nullptr ? parts : op.input("x");
}

Value* print(Op& op, Builder& /*b*/) {
  op.ignore({"first_n", "message", "summarize", "print_tensor_name", "print_tensor_type", "print_tensor_shape",
             "print_tensor_layout", "print_tensor_lod", "print_phase", "is_forward"});
  return op.input("in");
}

}  // namespace

void add_creation_ops(Converters& r) {
  r.add("full: -> out", full);
  r.add(
      "full_with_tensor: value shape -> out | fill_constant: ValueTensor/@value ShapeTensor/ShapeTensorList/@shape -> "
      "Out",
      full);
  r.add("empty: shape -> out | =: ShapeTensor/ShapeTensorList/@shape -> Out", full);
  r.add(
      "full_like: x value -> out | fill_any_like: X @value -> Out | fill_zeros_like: X - -> Out | fill_zeros_like2: X "
      "- -> Out",
      full_like);
  r.add("fill: x value -> out | fill_any: X @value -> Out", full_like);
  r.add("empty_like: x -> out", full_like);
  r.add("full_batch_size_like: input -> out | fill_constant_batch_size_like: Input -> Out", full_with_batch);
  r.add("full_int_array: -> out", int_array);
  r.add("assign_value: -> out | =: -> Out", assign_value);
  r.add("assign_value_: output -> out", assign_value);
  r.add("eye: num_rows num_columns -> out | =: @num_rows @num_columns -> Out", eye);
  r.add("arange: start end step -> out | range: Start End Step -> Out", arange);
  r.add("linspace: start stop number -> out | =: Start Stop Num -> Out", linspace);
  r.add("one_hot: x num_classes -> out | one_hot_v2: X depth_tensor/@depth -> Out", one_hot);
  r.add("sequence_mask: x max_len -> y | =: X MaxLenTensor/@maxlen -> Y", sequence_mask);
  r.add("cast: x -> out | = {dtype=out_dtype}", cast);
  for (const char* name : {"assign", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d"})
    r.add(fmt::format("{}: x -> out | =", name), copy);
  r.add("assign_array: x -> out", copy);
  r.add("assign_out: x output -> out", copy);

  r.add("print: in -> out | =: In -> Out", print);
  r.add("shape: input -> out | =: Input -> Out",
        [](Op& op, Builder& b) { return b.cast(b.shape(op.input("input")), DType::Int32); });
  r.add("shape64: input -> out", [](Op& op, Builder& b) { return b.shape(op.input("input")); });
  r.add("numel: x -> size | size: Input -> Out", [](Op& op, Builder& b) { return b.op("Size", {op.input("x")}); });
}

}  // namespace nnferry::paddle

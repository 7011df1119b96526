// Paddle keeps quantized numbers as whole floats, and a scale as the largest magnitude. Those of 8 bits become ONNX's
// QuantizeLinear and DequantizeLinear on int8. Other widths are spelled out in arithmetic.

#include <algorithm>
#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/graph/views.h"

namespace nnferry::paddle {
namespace {

constexpr double kTopOfInt8 = 127;

struct Grid {
  Value* largest;     ///< 0-D, or one for each channel.
  std::int64_t axis;  ///< Of the channels.
  double top;         ///< The level that `largest` gets.

  Value* against(Builder& b, const Value* x) const {
    return rank_of(largest) == 0 ? largest : b.along_axis(largest, axis, rank_of(x));
  }
};

double top_level(std::int64_t bits) {
  if (bits < 2 || bits > 24) fail("it has {} bits", bits);
  return std::exp2(bits - 1) - 1;
}

Grid grid_of(Builder& b, Value* largest, std::int64_t axis, double top) {
  return {axis < 0 ? b.as_scalar(largest) : b.flatten(largest), axis, top};
}

/// Visits the elements of a stored tensor in blocks, with the place of each block's first.
void scan(const Tensor& tensor, const std::function<void(std::int64_t, const Floats&)>& visit) {
  constexpr std::int64_t kBlock = 1 << 15;
  const Tensor flat = tensor.reshaped({tensor.size()});
  for (std::int64_t begin = 0; begin < flat.size(); begin += kBlock)
    visit(begin, view::slice(flat, 0, begin, std::min(begin + kBlock, flat.size())).floats());
}

/// Whole floats, read as int8.
class Narrowed : public ByteSource {
 public:
  explicit Narrowed(const Tensor& source)
      : ByteSource(source.size(), source.bytes()->depth() + 1), source_(source.reshaped({source.size()})) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override {
    scan(view::slice(source_, 0, offset, offset + std::ssize(out)), [&](std::int64_t first, const Floats& block) {
      std::ranges::transform(block, out.begin() + first,
                             [](double level) { return static_cast<std::byte>(static_cast<std::int8_t>(level)); });
    });
  }

 private:
  Tensor source_;
};

/// Null unless every element of `x` provably is an int8.
Value* as_int8(Builder& b, Value* x) {
  if (const Node* source = x->producer(); source != nullptr && source->is("Cast")) x = source->input(0);
  if (dtype_of(x) == DType::Int8) return x;
  if (!x->constant || !is_trainable(dtype_of(x))) return nullptr;
  bool fits = true;
  scan(*x->constant, [&](std::int64_t /*first*/, const Floats& block) {
    fits = fits && std::ranges::all_of(block, [](double level) {
             return level >= -kTopOfInt8 - 1 && level <= kTopOfInt8 && level == std::trunc(level);
           });
  });
  if (!fits) return nullptr;
  Value* levels = b.constant({DType::Int8, x->constant->dims(), std::make_shared<Narrowed>(*x->constant)});
  levels->name = x->name;
  return levels;
}

/// `name` is QuantizeLinear or DequantizeLinear.
Value* convert_on(Builder& b, std::string_view name, Value* x, const Grid& grid) {
  Value* step = b.div(grid.largest, grid.top);
  if (const std::optional<Floats> known = constant_floats(grid.largest)) {
    Floats steps = *known;
    // Paddle divides by this where the scale is zero.
    constexpr double kLeastScale = 1e-6;
    for (double& each : steps) each = (each == 0 && name == "QuantizeLinear" ? kLeastScale : each) / grid.top;
    step = b.constant(Tensor::from_floats(dtype_of(step), step->type.static_dims().value_or(Ints{}), steps));
  }
  const std::optional<Ints> dims = step->type.static_dims();
  constexpr std::int64_t kMostListed = 1 << 20;
  const bool is_listed = dims && (step->constant || element_count(*dims) <= kMostListed);
  Value* zero = is_listed ? b.constant(Tensor::from_ints(DType::Int8, *dims, Ints(element_count(*dims))))
                          : b.full(b.shape(step), b.scalar(DType::Int8, 0));
  return b.op(name, {x, step, zero}, rank_of(step) == 0 ? Attributes{} : Attributes{{"axis", grid.axis}});
}

/// Round type 0 takes halves to even and reaches one level below `-top`. Type 1 takes them away from zero.
Value* quantize(Op& op, Builder& b, Value* x, const Grid& grid, std::int64_t default_rounding, bool may_exceed = true) {
  const bool is_symmetric = op.integer("round_type", default_rounding) != 0;
  Value* largest = grid.against(b, x);
  if (is_symmetric && may_exceed) x = b.op("Max", {x, b.op("Neg", {largest})});
  if (grid.top == kTopOfInt8 && dtype_of(x) == DType::Float32) {
    // QuantizeLinear takes halves to even. A factor of two last bits puts them on the far side.
    if (is_symmetric) x = b.mul(x, 1 + 0x1p-22);
    return b.cast(convert_on(b, "QuantizeLinear", x, grid), DType::Float32);
  }
  constexpr double kLeastScale = 1e-30;
  Value* level = b.mul(b.div(x, b.op("Max", {largest, b.scalar_like(x, kLeastScale)})), grid.top);
  level = is_symmetric ? b.mul(b.op("Sign", {level}), b.op("Floor", {b.add(b.op("Abs", {level}), 0.5)}))
                       : b.op("Round", {level});
  return b.op("Clip", {level, b.scalar_like(x, -grid.top - 1), b.scalar_like(x, grid.top)});
}

Value* dequantize(Builder& b, Value* x, const Grid& grid) {
  Value* levels = dtype_of(grid.largest) == DType::Float32 ? as_int8(b, x) : nullptr;
  if (levels != nullptr) return convert_on(b, "DequantizeLinear", levels, grid);
  return b.mul(b.cast(x, dtype_of(grid.largest)), b.div(grid.against(b, x), grid.top));
}

/// The largest magnitude in `x`, or in each of its channels. That of a weight becomes a constant.
Value* largest_in(Builder& b, Value* x, std::int64_t axis) {
  Ints others = iota(rank_of(x));
  if (axis >= 0) others.erase(others.begin() + normalize_axis(axis, rank_of(x)));
  if (!x->constant || x->constant->size() == 0) return b.reduce("ReduceMax", b.op("Abs", {x}), others);
  const Ints& dims = x->constant->dims();
  const std::int64_t channels = axis < 0 ? 1 : dims[axis];
  const std::int64_t run = element_count({dims.begin() + axis + 1, dims.end()});
  Floats largest(channels);
  scan(*x->constant, [&](std::int64_t place, const Floats& block) {
    for (const double number : block) {
      double& own = largest[place++ / run % channels];
      own = std::max(own, std::abs(number));
    }
  });
  return numbers_like(b, x, largest);
}

/// Paddle's kernels ignore the zero point.
Grid linear_grid(Op& op, Builder& b) {
  op.ignore({"zero_point", "in_accum", "in_state", "qmin", "moving_rate"});
  const double top = op.has("qmax") ? op.real("qmax") : top_level(op.integer("bit_length", 8));
  return grid_of(b, op.input("scale"), op.integer("quant_axis", 0), top);
}

void require_stored_scale(Op& op) {
  if (!op.flag("is_test", true))
    fail("it still learns its scale, since the model was saved in training mode: call eval() before saving it");
}

Results convert_quantize_linear(Op& op, Builder& b) {
  const Grid grid = linear_grid(op, b);
  op.ignore({"round_type"});
  if (op.flag("only_observer")) return op.input("x");
  require_stored_scale(op);
  return quantize(op, b, op.input("x"), grid, 0);
}

Results convert_dequantize_linear(Op& op, Builder& b) {
  const Grid grid = linear_grid(op, b);
  op.ignore({"round_type"});
  return op.flag("only_observer") ? op.input("x") : dequantize(b, op.input("x"), grid);
}

/// The family's names say whether the scale is stored or measured, for each channel, and whether it also dequantizes.
Results convert_fake_quantize(Op& op, Builder& b) {
  op.ignore({"in_accum", "in_state", "iter", "moving_rate", "window_size"});
  Value* x = op.input("x");
  Value* stored = op.optional_input("in_scale");
  if (stored != nullptr) {
    require_stored_scale(op);
    stored->is_weight = false;  // Paddle stores it as a parameter, but it is a running statistic.
  }
  const std::int64_t axis = op.type().starts_with("fake_channel_wise") ? op.axis("quant_axis", x, 0) : -1;
  const Grid grid =
      grid_of(b, stored != nullptr ? stored : largest_in(b, x, axis), axis, top_level(op.integer("bit_length", 8)));
  Value* y = quantize(op, b, x, grid, 1, stored != nullptr);
  if (op.type().find("dequantize") != std::string::npos) y = dequantize(b, y, grid);
  return {y, stored != nullptr ? stored : b.flatten(grid.largest)};
}

/// With two scales it follows a layer: the first is the weight's for each channel, and the second the input's.
Results convert_channel_wise_dequantize(Op& op, Builder& b) {
  const Values scales = op.inputs("scales");
  const Ints bits = op.ints("quant_bits", {8});
  const std::int64_t leading = op.integer("x_num_col_dims", 1);
  const std::int64_t axis = op.axis("quant_axis", op.input("x"), 0);
  if (scales.empty() || scales.size() > 2 || bits.size() < scales.size()) fail("its scales do not fit its quant_bits");
  if (scales.size() == 1) return dequantize(b, op.input("x"), grid_of(b, scales[0], axis, top_level(bits[0])));
  Value* both = b.mul(b.flatten(scales[0]), b.as_scalar(scales[1]));
  return dequantize(b, op.input("x"), grid_of(b, both, leading, top_level(bits[0]) * top_level(bits[1])));
}

Results convert_observer(Op& op, Builder& /*b*/) {
  op.ignore({"in_accum", "in_state", "moving_rate"});
  return op.input("x");
}

}  // namespace

void add_quantization_ops(Converters& r) {
  constexpr std::string_view kLinear =
      ": x scale? zero_point in_accum? in_state? -> y out_state out_accum out_scale"
      " | =: X Scale ZeroPoint InAccum InState -> Y OutState OutAccum OutScale";
  r.add(fmt::format("quantize_linear{}", kLinear), convert_quantize_linear);
  r.add(fmt::format("dequantize_linear{}", kLinear), convert_dequantize_linear);
  for (const std::string_view kind : {"quantize", "quantize_dequantize"}) {
    for (const std::string_view prefix : {"fake", "fake_channel_wise"})
      r.add(fmt::format("{}_{}_abs_max: x -> out out_scale | =: X -> Out OutScale", prefix, kind),
            convert_fake_quantize);
    r.add(fmt::format("fake_{}_moving_average_abs_max: x in_scale in_accum? in_state? -> out out_scale out_state "
                      "out_accum | =: X InScale InAccum InState -> Out OutScale OutState OutAccum",
                      kind),
          convert_fake_quantize);
  }
  r.add(
      "fake_quantize_range_abs_max: x in_scale iter? -> out out_scale out_scales | =: X InScale Iter -> Out OutScale "
      "OutScales",
      convert_fake_quantize);
  r.add("fake_dequantize_max_abs: x scale -> out | =: X Scale -> Out", [](Op& op, Builder& b) {
    return dequantize(b, op.input("x"), grid_of(b, op.input("scale"), -1, op.real("max_range")));
  });
  r.add("fake_channel_wise_dequantize_max_abs: x scales* -> out | =: X Scales -> Out", convert_channel_wise_dequantize);
  r.add(
      "moving_average_abs_max_scale: x in_accum? in_state? -> out out_scale out_state out_accum"
      " | =: X InAccum InState -> Out OutScale OutState OutAccum",
      convert_observer);
}

}  // namespace nnferry::paddle

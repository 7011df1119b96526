// The way back for elementwise operators and reductions, and the definitions of those that old opsets lack.

#include <algorithm>
#include <limits>

#include "nnferry/graph/clone.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// Computes a node's one output from its first input and, through the node, the rest.
using Formula = Value* (*)(Builder&, Node&, Value*);

Rewrite by(Formula formula) {
  return [=](Node& node) {
    Builder b(node);
    replace_node(node, {formula(b, node, &node.required_input(0))});
  };
}

Rewrite by_if(bool (*applies)(DType), Formula formula) {
  return [=](Node& node) {
    if (applies(node.required_input(0).type.dtype)) by(formula)(node);
  };
}

/// Narrower integers fit float32.
bool is_wide_integer(DType dtype) { return is_integer(dtype) && bit_width(dtype) >= 32; }

Value* extreme_by_where(Builder& b, Node& node, Value* best) {
  for (std::size_t slot = 1; slot < node.inputs().size(); ++slot) {
    Value* other = node.input(slot);
    best = b.where(b.op(node.is("Max") ? "Greater" : "Less", {other, best}), other, best);
  }
  return best;
}

Value* clip_by_extremes(Builder& b, Node& node, Value* x) {
  if (node.input(1) != nullptr) x = b.op("Max", {x, node.input(1)});
  return node.input(2) != nullptr ? b.op("Min", {x, node.input(2)}) : x;
}

void clip_11(Node& node) {
  Attributes bounds;
  for (const auto& [slot, name] : {std::pair(1, "min"), std::pair(2, "max")}) {
    const std::optional<Floats> bound = constant_floats(node.input(slot));
    // An omitted bound would become the end of float32.
    if (node.input(slot) == nullptr && node.required_input(0).type.dtype != DType::Float64) continue;
    if (!bound || bound->size() != 1 || !fits_float32(bound->front())) return by(clip_by_extremes)(node);
    bounds.set(name, bound->front());
  }
  // The older version does not say what bounds in the wrong order mean.
  if (bounds.has("min") && bounds.has("max") && bounds.real("min", 0) > bounds.real("max", 0))
    return by(clip_by_extremes)(node);
  node.attributes = std::move(bounds);
  node.set_inputs({node.input(0)});
}

void variadic_8(Node& node) {
  const auto is_full = [&](const Value* x) { return x->type.shape && x->type.shape == node.output()->type.shape; };
  if (node.inputs().size() == 1 || std::ranges::all_of(node.inputs(), is_full)) return;
  Builder b(node);
  Value* sum = &node.required_input(0);
  for (std::size_t slot = 1; slot < node.inputs().size(); ++slot) sum = b.add(sum, node.input(slot));
  if (node.is("Sum")) return replace_node(node, {sum});
  if (node.is("Mean"))
    return replace_node(node, {b.div(sum, b.scalar_like(sum, static_cast<double>(node.inputs().size())))});
  Value* shape = b.op("Shape", {sum});
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot)
    node.set_input(slot, b.op("Expand", {node.input(slot), shape}));
}

/// The base and the exponent had one type, and it was a float.
void pow_12(Node& node) {
  const DType base = dtype_of(&node.required_input(0));
  Value* exponent = &node.required_input(1);
  if (base == dtype_of(exponent) && base != DType::Int32) return;
  const bool is_known = exponent->constant && exponent->constant->size() == 1;
  const double number = is_known ? exponent->constant->floats().front() : 0;
  Builder before(node);
  if (base == DType::Int64) return;  // No float holds every result, so it is up to the casts.
  if (is_known && is_float(base) && Tensor::from_floats(base, {}, {number}).floats().front() == number)
    return node.set_input(1, before.cast(exponent, base));
  node.set_inputs({before.cast(node.input(0), DType::Float64), before.cast(exponent, DType::Float64)});
  postprocess(node, 0, [&](Builder& b, Value* power) { return b.cast(power, base); });
}

Value* equal_floats(Builder& b, Node& node, Value* x) {
  Value* y = node.input(1);
  Value* differ = b.op("Or", {b.op("Less", {x, y}), b.op("Greater", {x, y})});
  return b.op("Not", {b.op("Or", {differ, b.op("Or", {b.op("IsNaN", {x}), b.op("IsNaN", {y})})})});
}

/// Shifting by the whole width or more gives zero. It was undefined.
void bit_shift_28(Node& node) {
  const DType dtype = dtype_of(&node.required_input(0));
  const std::optional<Ints> amounts = constant_ints(node.input(1));
  const auto is_inside = [&](std::int64_t amount) { return amount >= 0 && amount < bit_width(dtype); };
  if (!is_unsigned(dtype) || (amounts && std::ranges::all_of(*amounts, is_inside))) return;
  Builder before(node);
  Value* width = before.scalar(DType::Float32, bit_width(dtype));
  Value* keep = before.cast(before.op("Less", {before.cast(node.input(1), DType::Float32), width}), dtype);
  node.set_input(1, before.mul(node.input(1), keep));
  postprocess(node, 0, [&](Builder& b, Value* shifted) { return b.mul(shifted, keep); });
}

/// Gives a remainder that has the dividend's sign the divisor's.
Value* with_divisors_sign(Builder& b, Value* rest, Value* divisor) {
  Value* zero = b.scalar_like(divisor, 0);
  const auto opposes = [&](Value* low, Value* high) {
    return b.op("And", {b.op("Less", {low, zero}), b.op("Greater", {high, zero})});
  };
  Value* is_opposite = b.op("Or", {opposes(rest, divisor), opposes(divisor, rest)});
  return b.where(is_opposite, b.add(rest, divisor), rest);
}

void mod_28(Node& node) {
  if (node.attributes.integer("fmod", 0) != 0 || !is_float(dtype_of(&node.required_input(0)))) return;
  node.attributes.set("fmod", 1);
  postprocess(node, 0, [&](Builder& b, Value* rest) {
    Value* divisor = node.input(1);
    Value* zero = b.scalar_like(divisor, 0);
    Value* signed_zero = b.mul(b.op("Sign", {divisor}), zero);
    return b.where(b.op("Equal", {rest, zero}), signed_zero, with_divisors_sign(b, rest, divisor));
  });
}

Value* mod(Builder& b, Node& node, Value* x) {
  if (!is_integer(dtype_of(x))) fail("before opset 10, there is no exact remainder of floats");
  Value* y = node.input(1);
  Value* rest = b.sub(x, b.mul(b.div(x, y), y));
  return node.attributes.integer("fmod", 0) != 0 || is_unsigned(x->type.dtype) ? rest : with_divisors_sign(b, rest, y);
}

Value* is_nan(Builder& b, Node& /*node*/, Value* x) {
  return b.op("Not", {b.op("Or", {b.op("Greater", {x, b.scalar_like(x, 0)}), b.op("Less", {x, b.scalar_like(x, 1)})})});
}

Value* is_inf(Builder& b, Node& node, Value* x) {
  const bool is_double = dtype_of(x) == DType::Float64;
  const DType dtype = is_double ? DType::Float64 : DType::Float32;
  const auto bound = [&](std::string_view detects) {
    if (node.attributes.integer(detects, 1) == 0) return std::numeric_limits<double>::infinity();
    return is_double ? std::numeric_limits<double>::max() : double{std::numeric_limits<float>::max()};
  };
  x = b.cast(x, dtype);
  return b.op("Or", {b.op("Greater", {x, b.scalar(dtype, bound("detect_positive"))}),
                     b.op("Less", {x, b.scalar(dtype, -bound("detect_negative"))})});
}

Value* round_to_even(Builder& b, Node& /*node*/, Value* x) {
  Value* half = b.scalar_like(x, 0.5);
  Value* size = b.op("Abs", {x});
  Value* floor = b.op("Floor", {size});
  Value* rest = b.sub(size, floor);
  Value* halved = b.mul(floor, half);
  Value* is_odd = b.op("Greater", {halved, b.op("Floor", {halved})});
  Value* is_tie_or_more = b.op("Not", {b.op("Less", {rest, half})});
  Value* goes_up = b.op("Or", {b.op("Greater", {rest, half}), b.op("And", {is_odd, is_tie_or_more})});
  Value* is_negative = b.op("CastLike", {b.op("Less", {x, b.scalar_like(x, 0)}), x});
  Value* sign = b.sub(b.scalar_like(x, 1), b.add(is_negative, is_negative));
  return b.mul(b.add(floor, b.op("CastLike", {goes_up, x})), sign);
}

/// Runs a formula that needs the digits of float32.
template <Formula kFormula>
Value* in_single_precision(Builder& b, Node& node, Value* x) {
  const DType dtype = dtype_of(x);
  return b.cast(kFormula(b, node, bit_width(dtype) < 32 ? b.cast(x, DType::Float32) : x), dtype);
}

/// Dividing by what was really added to one cancels the rounding of that sum.
Value* log1p(Builder& b, Node& /*node*/, Value* x) {
  Value* one = b.scalar_like(x, 1);
  Value* sum = b.add(x, one);
  Value* log = b.op("Log", {sum});
  Value* corrected = b.mul(log, b.div(x, b.sub(sum, one)));
  return b.where(b.op("Equal", {sum, one}), x, b.where(b.op("Greater", {x, one}), log, corrected));
}

/// Near zero, it is tanh(x/2) (exp(x) + 1), in which nothing cancels.
Value* expm1(Builder& b, Node& /*node*/, Value* x) {
  Value* one = b.scalar_like(x, 1);
  Value* exp = b.op("Exp", {x});
  Value* tanh = b.op("Tanh", {b.mul(x, b.scalar_like(x, 0.5))});
  Value* size = b.op("Abs", {x});
  Value* is_tiny = b.op("Less", {size, b.scalar_like(x, 1e-17)});
  Value* near_zero = b.where(is_tiny, x, b.mul(tanh, b.add(exp, one)));
  return b.where(b.op("Less", {size, one}), near_zero, b.sub(exp, one));
}

Value* mish(Builder& b, Node& /*node*/, Value* x) { return b.mul(x, b.op("Tanh", {b.op("Softplus", {x})})); }

Value* celu(Builder& b, Node& node, Value* x) {
  Value* alpha = b.scalar_like(x, node.attributes.real("alpha", 1));
  return b.mul(b.op("Elu", {b.div(x, alpha)}), alpha);
}

/// The function body gives 1 with the probability of 0.
Value* bernoulli(Builder& b, Node& node, Value* x) {
  const DType dtype = dtype_of(x);
  Value* chance = dtype == DType::Float64 ? x : b.cast(x, DType::Float32);
  Attributes seed;
  if (const std::optional<double> given = node.attributes.get<double>("seed")) seed.set("seed", *given);
  Value* hit = b.op("Less", {b.op("RandomUniformLike", {chance}, std::move(seed)), chance});
  return b.cast(hit, dtype_from_code(node.attributes.integer("dtype", static_cast<std::int64_t>(dtype))));
}

/// The function body subtracts the squared mean from the mean square, which loses the variance of offset data.
void layer_normalization(Node& node) {
  Builder b(node);
  Value* x = &node.required_input(0);
  const std::int64_t axis = node.attributes.integer("axis", -1);
  Ints axes = iota(axis == -1 ? 1 : rank_of(x) - normalize_axis(axis, rank_of(x)));
  for (std::int64_t& each : axes) each -= std::ssize(axes);
  const DType stash = dtype_from_code(node.attributes.integer("stash_type", 1));
  const DType dtype = dtype_of(x) == DType::Float64 ? DType::Float64 : DType::Float32;
  Value* wide = b.cast(x, dtype);
  Value* mean = b.op("ReduceMean", {wide, b.ints(axes)});
  Value* centred = b.sub(wide, mean);
  Value* variance = b.op("ReduceMean", {b.mul(centred, centred), b.ints(axes)});
  Value* deviation = b.op("Sqrt", {b.add(variance, b.scalar(dtype, node.attributes.real("epsilon", 1e-5F)))});
  Value* y = b.mul(b.cast(b.div(centred, deviation), x->type.dtype), &node.required_input(1));
  if (node.input(2) != nullptr) y = b.add(y, node.input(2));
  replace_node(node, {y, is_used(node.output(1)) ? b.cast(mean, stash) : nullptr,
                      is_used(node.output(2)) ? b.cast(b.op("Reciprocal", {deviation}), stash) : nullptr});
}

/// What is left of a reduction over no axes.
Value* without_reducing(Builder& b, Node& node, Value* x) {
  if (node.is("ReduceL1") || node.is("ReduceL2")) return b.op("Abs", {x});
  if (node.is("ReduceSumSquare")) return b.mul(x, x);
  return b.op(node.is("ReduceLogSum") ? "Log" : "Identity", {x});
}

void reduction_axes(Node& node) {
  const Ints axes = known_ints(node, 1, "axes");
  const bool is_no_op = node.attributes.take<std::int64_t>("noop_with_empty_axes").value_or(0) != 0;
  if (axes.empty() && is_no_op) return by(without_reducing)(node);
  if (!axes.empty()) node.attributes.set("axes", axes);
  node.set_inputs({node.input(0)});
}

void arg_extreme_12(Node& node) {
  if (node.attributes.take<std::int64_t>("select_last_index").value_or(0) == 0) return;
  Builder before(node);
  Value* x = &node.required_input(0);
  const std::int64_t axis = node.attributes.integer("axis", 0);
  Value* end = before.ints({std::numeric_limits<std::int64_t>::min()});
  node.set_input(0, before.op("Slice", {x, before.ints({-1}), end, before.ints({axis}), before.ints({-1})}));
  postprocess(node, 0, [&](Builder& b, Value* index) { return b.sub(b.sub(b.size(x, axis), b.integer(1)), index); });
}

}  // namespace

void add_down_arithmetic(StepTable& table) {
  table.down({"ArgMax", "ArgMin"}, 12, arg_extreme_12);
  table.down({"BitShift"}, 28, bit_shift_28);
  table.down({"Clip"}, 11, clip_11);
  table.down({"Clip"}, 12, by_if(is_wide_integer, clip_by_extremes));
  table.down({"Equal"}, 11, by_if(is_float, equal_floats));
  table.down({"Max", "Min"}, 12, by_if(is_wide_integer, extreme_by_where));
  table.down({"Max", "Min", "Sum", "Mean"}, 8, variadic_8);
  table.down({"Mod"}, 28, mod_28);
  table.down({"Pow"}, 12, pow_12);
  table.down({"ReduceSum"}, 13, reduction_axes);
  table.down({"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
              "ReduceProd", "ReduceSumSquare"},
             18, reduction_axes);
  table.down({"Relu"}, 14, by_if(is_wide_integer, [](Builder& b, Node& /*node*/, Value* x) {
               return b.op("Max", {x, b.scalar_like(x, 0)});
             }));

  table.define("Bernoulli", by(bernoulli));
  table.define("Celu", by(in_single_precision<celu>));
  table.define("Expm1", by(in_single_precision<expm1>));
  table.define("IsInf", by(is_inf));
  table.define("IsNaN", by(is_nan));
  table.define("LayerNormalization", layer_normalization);
  table.define("Log1p", by(in_single_precision<log1p>));
  table.define("Mish", by(mish));
  table.define("Mod", by(mod));
  table.define("Round", by(in_single_precision<round_to_even>));
}

}  // namespace nnferry::opset

// Elementwise operators and reductions, and the activations and norms that exporters spell out in them.

#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "nnferry/cases/sweep/graphs/drawing.h"

namespace nnferry::cases::sweep::graphs {
namespace {

using enum Motif::Takes;

Term unary(Drawing& d, const Term& x) {
  return op(d.pick({"Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Softsign", "Elu", "LeakyRelu", "Erf", "Sin", "Identity"}),
            {x});
}

Term with_number(Drawing& d, const Term& x) {
  const double number = d.pick({0.0, 1.0, -1.0, 0.5, 2.0, -0.25, 3.0});
  const std::string name = d.pick({"Add", "Sub", "Mul", "Max", "Min"});
  if (d.percent(15)) return op("Clip", {x, -std::abs(number), d.percent(50) ? Term(6) : Term()});
  if (number != 0 && d.percent(15)) return x / number;
  return d.percent(70) ? each(name, {x, nearly(number)}) : each(name, {nearly(number), x});
}

Term with_tensor(Drawing& d, const Term& x) {
  const Term other = d.percent(10) ? x : d.partner(x);
  const std::string name = d.pick({"Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"});
  return d.percent(50) ? each(name, {x, other}) : each(name, {other, x});
}

/// The other operand may be the larger one.
Term widened(Drawing& d, const Term& x) {
  Sizes sizes;
  for (const Size& size : x.sizes) sizes.push_back(size == Size(1) ? d.size() : d.broadcastable(size));
  if (x.rank() < 4 && d.percent(30)) sizes.insert(sizes.begin(), d.size());
  return each(d.pick({"Add", "Mul", "Sub"}), {x, input(sizes)});
}

Term choice(Drawing& d, const Term& x) {
  Term flags = input(d.partner(x).sizes, DType::Bool, whole(0, 1));
  for (std::int64_t left = d.between(0, 2); left > 0; --left) {
    const Term truth = table({}, {d.pick({0.0, 1.0})}, DType::Bool);
    flags = d.percent(50) ? op("Not", {flags}) : each(d.pick({"And", "Or"}), {flags, truth});
  }
  const Term other = d.percent(50) ? d.partner(x) : Term(d.pick({0.0, -1.0, 5.0}));
  return d.percent(50) ? each("Where", {flags, x, other}) : each("Where", {flags, other, x});
}

Term filled_both_ways(Drawing& d, const Term& x) {
  const Term mask = input(d.partner(x).sizes, DType::Float32, whole(-1, 2));
  const Term unequal = op("Not", {compare("Equal", mask, nearly(0))});
  return x + each("Where", {compare("Equal", mask, nearly(0)), nearly(3), each("Where", {unequal, nearly(-2), mask})});
}

Term casts(Drawing& d, const Term& x) {
  using enum DType;
  const DType start = d.pick({Int64, Int32, Int8, UInt8});
  Term y = input(d.partner(x).sizes, start, whole(start == UInt8 ? 0 : -100, start == UInt8 ? 255 : 127));
  if (start == Int64 && d.percent(50)) y = y * integer(d.pick<std::int64_t>({3, 1 << 20, 1103515245}));
  for (std::int64_t left = d.between(1, 3); left > 0; --left) y = cast(y, d.pick({Int64, Int32, Int8, UInt8, Bool}));
  d.expose(y);
  return x + op("Sin", {cast(cast(y, Int8), Float32)});
}

Term through_double(Drawing& d, const Term& x) {
  const Term wide = cast(x, DType::Float64);
  return cast(d.percent(50) ? wide : wide * table({}, {0.1}, DType::Float64), DType::Float32);
}

Term reduction(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  const Term y = reduce(d.pick({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"}), x, {axis});
  return d.percent(50) ? x - y : y;
}

Term softmax(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  if (d.percent(40)) return op(d.pick({"Softmax", "LogSoftmax"}), {x}, fmt::format("axis = {}", axis));
  const Term shifted = x - reduce("ReduceMax", x, {axis});
  const Term powers = op("Exp", {shifted});
  const Term total = reduce("ReduceSum", powers, {d.percent(85) ? axis : d.axis(x)});
  return d.percent(60) ? powers / total : shifted - op("Log", {total});
}

Term activation(Drawing& d, const Term& x) {
  const Term same = d.percent(90) ? x : op("Neg", {x});
  const Term ramp = op("Clip", {same + nearly(3), Term(0), d.percent(90) ? Term(6) : Term(5)});
  const double root = std::sqrt(2 / std::numbers::pi);
  const Term cube = d.percent(50) ? each("Pow", {same, 3.0}) : same * same * same;
  switch (d.between(0, 8)) {
    case 0: return x * (op("Erf", {same / nearly(std::numbers::sqrt2)}) + nearly(1)) * nearly(0.5);
    case 1: return (nearly(0.5) * x) * (nearly(1) + op("Erf", {same * nearly(1 / std::numbers::sqrt2)}));
    case 2: return nearly(0.5) * x * (nearly(1) + op("Tanh", {nearly(root) * (x + (nearly(0.044715) * cube))}));
    case 3: return x * op("Sigmoid", {same});
    case 4: return x * op("Tanh", {op("Softplus", {same})});
    case 5: return x * ramp / nearly(6);
    case 6: return ramp * nearly(1.0 / 6);
    case 7: return x * op("HardSigmoid", {same}, d.pick({"alpha = 0.16666667", "alpha = 0.2"}));
    default: return each("Max", {x, same * nearly(d.pick({0.25, 0.1, 1.5, -0.5}))});
  }
}

/// The weights may be wider than a free size that turns out to be 1.
Term spelled_norm(Drawing& d, const Term& given) {
  Term x = given;
  const std::int64_t width = x.size(-1).is_free ? d.between(2, 5) : x.size(-1).fixed();
  if (x.size(-1).is_free) {
    Size size = width;
    size.is_free = true;
    size.at[d.between(0, kDataSets - 1)] = 1;
    d.expose(given);
    x = input(x.sized(-1, size).sizes);
  }
  const Ints axes = d.percent(85) ? Ints{d.pick({std::int64_t{-1}, x.rank() - 1})} : Ints{d.axis(x)};
  const Term mean = reduce("ReduceMean", x, axes);
  const Term centred = d.percent(60) ? x - mean : x;
  const Term square = d.percent(50) ? centred * centred : each("Pow", {centred, 2.0});
  const Term variance = reduce("ReduceMean", square, d.percent(90) ? axes : Ints{0}) + nearly(d.pick({1e-5, 1e-2}));
  const Term deviation = op("Sqrt", {variance});
  const Term gain = d.percent(85) ? weight({width}, "gain") : weight({1}, "gain");
  const Term bias = weight({width}, "bias");
  switch (d.between(0, 4)) {
    case 0: return centred / deviation;
    case 1: return (centred / deviation * gain) + bias;
    case 2: return gain * (centred * op("Reciprocal", {deviation}));
    case 3: return centred * gain / deviation;
    default: {
      const Term factor = each("Pow", {variance, -0.5}) * gain;
      return (x * factor) + (bias - (mean * factor));
    }
  }
}

}  // namespace

void add_arithmetic_motifs(Motifs& motifs) {
  motifs.insert(motifs.end(), {{unary, Anything, 6, true},
                               {with_number, Anything, 4, true},
                               {with_tensor, Anything, 6, true},
                               {widened, Anything, 3},
                               {choice, Anything, 2, true},
                               {filled_both_ways, Anything, 1, true},
                               {casts, Anything, 1, true},
                               {through_double, Anything, 1, true},
                               {reduction, Anything, 2},
                               {softmax, Anything, 2, true},
                               {activation, Anything, 4, true},
                               {spelled_norm, Anything, 3},
                               {spelled_norm, Rows, 3, true}});
}

}  // namespace nnferry::cases::sweep::graphs

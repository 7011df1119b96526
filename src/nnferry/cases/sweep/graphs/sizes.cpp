// Arithmetic on sizes, and the operators that move elements.

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/cases/sweep/graphs/drawing.h"
#include "nnferry/graph/type.h"

namespace nnferry::cases::sweep::graphs {
namespace {

using enum Motif::Takes;

Term shape_of(const Term& x) { return op("Shape", {x}).typed(DType::Int64).sized({x.rank()}); }

Term integer_arithmetic(Drawing& d, const Term& x) {
  const DType dtype = d.pick({DType::Int64, DType::Int32});
  const auto size = [&] { return cast(size_of(x, d.axis(x)), dtype); };
  const std::int64_t huge = dtype == DType::Int32 ? 1103515245 : 6364136223846793005;
  Term n = d.percent(20) ? cast(op("ReduceProd", {shape_of(x)}).sized({1}), dtype) : size();
  for (std::int64_t left = d.between(1, 4); left > 0; --left) {
    const Term number = ints({d.pick<std::int64_t>({2, 3, -2, 7, -5, 1000, huge})}, dtype);
    const std::string name = d.pick({"Add", "Sub", "Mul", "Mul", "Max", "Min"});
    switch (d.between(0, 5)) {
      case 0: n = n / number; break;
      case 1: n = each("Mod", {n, number}); break;
      case 2: n = each(name, {size(), n}); break;
      case 3:
        n = each("Where", {compare(d.pick({"Less", "Equal", "GreaterOrEqual"}), n, ints({2}, dtype)), number, n});
        break;
      default: n = each(name, {n, number});
    }
  }
  if (d.percent(25)) n = cast(n, dtype == DType::Int32 ? DType::Int64 : DType::Int32);
  d.expose(n);
  return x + cast(each("Mod", {n, ints({5}, n.dtype)}), DType::Float32);
}

Term float_arithmetic(Drawing& d, const Term& x) {
  Term n = cast(size_of(x, d.axis(x)), DType::Float32);
  switch (d.between(0, 4)) {
    case 0: return x * (Term(1) / op("Sqrt", {n + 1.0}));
    case 1: return x * ((n + 16777216.0) - 16777216.0);
    case 2: return x * each("Min", {n * 1e38 / 1e38, 9.0});
    case 3:
      n = n * d.pick({0.1, 0.7, 1.0 / 3});
      n = n * d.pick({10.0, 30.0});
      break;
    default: n = n / d.pick({0.1, 0.3, 3.0, -2.0});
  }
  const Term count = cast(op(d.pick({"Floor", "Ceil", "Identity"}), {n}), DType::Int64);
  d.expose(count);
  return x + (cast(count, DType::Float32) * 0.125);
}

Term float_range(Drawing& d, const Term& x) {
  const double step = d.pick({0.01, 0.1, 0.3, 0.7, 0.25});
  const Term size = op("Squeeze", {cast(size_of(x, d.axis(x)), DType::Float32)}).sized({});
  const Term limit = d.percent(50) ? size : Term(d.pick({1.0, 2.1, 0.9, 3.0}));
  const Term range = op("Range", {d.pick({0.0, 0.0, 0.1}), limit, step}).sized({1});
  d.expose(range);
  return x + (op("ReduceSum", {range}) * 0.001);
}

/// A result that is made of constants alone, or is one.
Term constant_result(Drawing& d, const Term& x) {
  const Term stored = weight({2, 3});
  switch (d.between(0, 4)) {
    case 0: d.expose(op("Identity", {stored})); break;
    case 1: d.expose(op("ConstantOfShape", {ints({2})}).typed(DType::Float32)); break;
    case 2: d.expose(op("Expand", {stored, concat({size_of(x, 0), ints({1, 1})}, 0)})); break;
    case 3: d.expose(op("Slice", {stored, ints({0}), size_of(x, -1), ints({1})})); break;
    default: d.expose(op("Gather", {stored, input({}, DType::Int64, whole(0, 1))}));
  }
  return x + op("ReduceSum", {stored}, "keepdims = 0").sized({});
}

Term reshaped_to_sizes(Drawing& d, const Term& x) {
  const Ints order = d.percent(60) ? d.permutation(x.rank()) : iota(x.rank());
  Sizes sizes;
  for (const std::int64_t axis : order) sizes.push_back(x.size(axis));
  const Term target = op("Gather", {shape_of(x), ints(order)});
  return op("Reshape", {x, target}, d.pick({"", "", "allowzero = 1"})).sized(sizes);
}

/// Merges two axes, works on that, and may split them again.
Term merged(Drawing& d, const Term& x) {
  if (x.rank() < 2) return unsqueeze(x, d.between(0, 1));
  const std::int64_t first = d.between(0, x.rank() - 2);
  const std::int64_t guessed = d.between(0, x.rank());
  Terms parts;
  Sizes sizes;
  for (std::int64_t axis = 0; axis < x.rank(); axis += axis == first ? 2 : 1) {
    sizes.push_back(axis == first ? x.size(axis) * x.size(axis + 1) : x.size(axis));
    const Term size = axis == first ? size_of(x, axis) * size_of(x, axis + 1) : size_of(x, axis);
    parts.push_back(axis == guessed ? ints({-1}) : (axis < first && d.percent(30) ? ints({0}) : size));
  }
  Term y = op("Reshape", {x, concat(parts, 0)}).sized(sizes);
  if (d.percent(30)) return y;
  if (d.percent(60)) y = d.keeping_sizes(y, 1);
  return op("Reshape", {y, shape_of(x)}).sized(x.sizes);
}

Term flattened(Drawing& d, const Term& x) {
  const std::int64_t axis = d.between(0, x.rank());
  const auto middle = x.sizes.begin() + axis;
  return op("Flatten", {x}, fmt::format("axis = {}", axis))
      .sized({count_of({x.sizes.begin(), middle}), count_of({middle, x.sizes.end()})});
}

Term transposed(Drawing& d, const Term& x) {
  const Term y = transpose(x, d.permutation(x.rank()));
  return d.percent(50) ? y : transpose(y, d.permutation(x.rank()));
}

/// As the dynamo exporter swaps the last two axes.
Term matrices_transposed(Drawing& d, const Term& x) {
  const Term stack = op("Reshape", {x, concat({ints({-1}), size_of(x, 2), size_of(x, 3)}, 0)});
  const Term target = concat({size_of(x, 0), size_of(x, 1), size_of(x, 3), size_of(x, 2)}, 0);
  const Term y = op("Reshape", {op("Transpose", {stack}, "perm = [0, 2, 1]"), target}, d.pick({"", "allowzero = 1"}));
  return y.sized({x.size(0), x.size(1), x.size(3), x.size(2)});
}

Term without_axis(const Term& x, std::int64_t axis) {
  Sizes sizes = x.sizes;
  sizes.erase(sizes.begin() + normalize_axis(axis, x.rank()));
  return x.sized(sizes);
}

Term subscripts(Drawing& d, const Term& given) {
  Term x = given;
  for (std::int64_t left = d.between(1, 3); left > 0; --left) {
    const std::int64_t axis = d.axis(x);
    const std::int64_t start = d.pick({0, 0, 1, -1, -2, -9});
    const std::int64_t way = d.between(0, x.rank() > 1 ? 5 : 3);
    if (way == 4) {
      x = without_axis(op("Gather", {x, integer(start < 0 ? -1 : 0)}, fmt::format("axis = {}", axis)), axis);
    } else if (way == 5) {
      x = without_axis(
          op("Squeeze", {slice(x, axis, start, start < 0 ? d.pick<std::int64_t>({kEnd, 1}) : start + 1), ints({axis})}),
          axis);
    } else if (way == 3) {
      x = slice(x, axis, d.pick<std::int64_t>({-1, kEnd, 1}), -kEnd, -1);
    } else {
      const std::int64_t end = d.pick<std::int64_t>({kEnd, kEnd, -1, 2, 3, 100});
      x = slice(x, axis, start, end, d.pick({1, 1, 2}));
    }
  }
  return x;
}

Term sliced_by_size(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  if (d.percent(50)) {
    // A table of positions, cut to the length.
    const Term cut = op("Slice", {weight({d.pick({1, 4, 8})}), ints({0}), size_of(x, -1)});
    return x + cut.sized({1});
  }
  const std::int64_t less = d.between(1, 2);
  const Size left = x.size(axis).map([&](std::int64_t size) { return size >= less ? size - less : (2 * size) - less; });
  return op("Slice", {x, ints({0}), size_of(x, axis) - ints({less}), ints({axis})}).sized(axis, left);
}

Term rolled(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  const std::int64_t cut = d.pick({1, 2, -1, -2});
  const Term front = slice(x, axis, 0, cut);
  const Term back = slice(x, axis, cut, kEnd);
  const Term other = d.percent(20) ? op("Neg", {back}) : back;
  return (d.percent(75) ? concat({other, front}, axis) : concat({front, other}, axis)).sized(x.sizes);
}

Term joined(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  if (d.percent(50)) return concat({x, input(x.sized(axis, d.size()).sizes)}, axis);
  const Term other = d.keeping_sizes(x, 1);
  const std::int64_t along = d.percent(80) ? normalize_axis(axis, x.rank()) : 0;
  return concat({unsqueeze(x, normalize_axis(axis, x.rank())), unsqueeze(other, normalize_axis(axis, x.rank()))},
                along);
}

Term split(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  const Term halves =
      op("Split", {concat({x, op("Tanh", {x})}, axis)}, fmt::format("axis = {}, num_outputs = 2", axis), 2);
  return (halves * halves.sibling(1)).sized(x.sizes);
}

/// Pads by a number, or up to a size of another input that may have the same name.
Term padded(Drawing& d, const Term& x) {
  const std::int64_t axis = d.axis(x);
  if (d.percent(50)) {
    const Ints pads{d.between(0, 2), d.between(0, 1)};
    const std::string mode = d.pick({"", "", R"(mode = "edge")"});
    return op("Pad", {x, ints(pads), Term(), ints({axis})}, mode).sized(axis, x.size(axis) + (pads[0] + pads[1]));
  }
  Size longer = x.size(axis);
  longer.is_free = true;
  for (std::int64_t& size : longer.at) size += d.between(0, 2);
  const Term more = size_of(input({longer}), 0) - size_of(x, axis);
  return op("Pad", {x, concat({ints({0}), more}, 0), Term(), ints({axis})}).sized(axis, longer);
}

Term expanded(Drawing& d, const Term& x) {
  const Term other = d.partner(x);
  switch (d.between(0, 3)) {
    case 0: return x + op("Expand", {other, shape_of(x)}).sized(x.sizes);
    case 1: return other.rank() > 0 ? op("Expand", {x, shape_of(other)}) : x;
    case 2: return x * op("ConstantOfShape", {shape_of(x)}, "value = float[1] {1.5}").typed(x.dtype).sized(x.sizes);
    default: return x + op("Sin", {cast(positions(x, -1), DType::Float32)});
  }
}

Term tiled(Drawing& d, const Term& x) {
  Ints repeats(x.rank(), 1);
  const std::int64_t axis = d.between(0, x.rank() - 1);
  repeats[axis] = d.between(1, 2);
  return op("Tile", {x, ints(repeats)}).sized(axis, x.size(axis) * repeats[axis]);
}

}  // namespace

void add_size_motifs(Motifs& motifs) {
  motifs.insert(motifs.end(), {{integer_arithmetic, Anything, 3, true},
                               {float_arithmetic, Anything, 2, true},
                               {float_range, Anything, 1, true},
                               {constant_result, Anything, 1, true},
                               {reshaped_to_sizes, Anything, 3},
                               {merged, Anything, 5},
                               {flattened, Anything, 1},
                               {transposed, Anything, 3},
                               {matrices_transposed, Image, 1},
                               {subscripts, Anything, 4},
                               {sliced_by_size, Anything, 2},
                               {rolled, Anything, 2, true},
                               {joined, Anything, 2},
                               {split, Anything, 1, true},
                               {padded, Anything, 2},
                               {expanded, Anything, 3, true},
                               {tiled, Anything, 1}});
}

}  // namespace nnferry::cases::sweep::graphs

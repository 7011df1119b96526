#include "nnferry/cases/sweep/graphs/term.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/type.h"

namespace nnferry::cases::sweep::graphs {
namespace {

Term leaf(Step step) {
  Term term;
  term.dtype = step.dtype;
  term.sizes = step.sizes;
  term.step = std::make_shared<Step>(std::move(step));
  return term;
}

Sizes broadcast(const Sizes& a, const Sizes& b) {
  Sizes result = a.size() > b.size() ? a : b;
  for (std::int64_t back = 1; back <= std::min(std::ssize(a), std::ssize(b)); ++back) {
    const Size& first = a.end()[-back];
    const Size& second = b.end()[-back];
    const Size both = first.with(second, [](std::int64_t x, std::int64_t y) { return x == 1 ? y : x; });
    result.end()[-back] =
        both == second && (!second.is_free || both != first) ? second : (both == first ? first : both);
  }
  return result;
}

}  // namespace

Size Size::map(const std::function<std::int64_t(std::int64_t)>& change) const {
  return with(0, [&](std::int64_t size, std::int64_t) { return change(size); });
}

Size Size::with(const Size& other, const std::function<std::int64_t(std::int64_t, std::int64_t)>& join) const {
  Size result;
  result.is_free = is_free || other.is_free;
  for (std::size_t set = 0; set < kDataSets; ++set)
    result.at[set] = std::max<std::int64_t>(0, join(at[set], other.at[set]));
  return result;
}

Size operator*(const Size& a, const Size& b) { return a.with(b, std::multiplies()); }
Size operator+(const Size& a, const Size& b) { return a.with(b, std::plus()); }

Size count_of(const Sizes& sizes) {
  Size count = 1;
  for (const Size& size : sizes) count = count * size;
  return count;
}

Filler uniform(double low, double high) {
  return [=](Random& random, std::size_t, std::int64_t) { return random.uniform(low, high); };
}

Filler whole(std::int64_t low, std::int64_t high) {
  return [=](Random& random, std::size_t, std::int64_t) { return static_cast<double>(random.between(low, high)); };
}

Term::Term(double number) : Term(table({}, {number})) {}

Term Term::sized(Sizes all) const {
  Term result = *this;
  result.sizes = std::move(all);
  return result;
}

Term Term::sized(std::int64_t axis, const Size& one) const {
  Term result = *this;
  result.sizes[normalize_axis(axis, rank())] = one;
  return result;
}

Term Term::typed(DType type) const {
  Term result = *this;
  result.dtype = type;
  return result;
}

Term Term::sibling(std::size_t other) const {
  Term result = *this;
  result.slot = other;
  return result;
}

Term input(Sizes sizes, DType dtype, Filler fill) {
  return leaf({.kind = Step::Kind::Input, .dtype = dtype, .sizes = std::move(sizes), .fill = std::move(fill)});
}

Term body_input(Sizes sizes, DType dtype) {
  return leaf({.kind = Step::Kind::BodyInput, .dtype = dtype, .sizes = std::move(sizes)});
}

Term weight(const Ints& dims, std::string use, Filler fill) {
  return leaf(
      {.kind = Step::Kind::Weight, .op = std::move(use), .sizes = {dims.begin(), dims.end()}, .fill = std::move(fill)});
}

Term table(const Ints& dims, Floats numbers, DType dtype) {
  return leaf({.kind = Step::Kind::Constant,
               .dtype = dtype,
               .sizes = {dims.begin(), dims.end()},
               .numbers = std::move(numbers)});
}

Term ints(Ints numbers, DType dtype) {
  const Sizes sizes{std::ssize(numbers)};
  return leaf({.kind = Step::Kind::Constant, .dtype = dtype, .sizes = sizes, .integers = std::move(numbers)});
}

Term integer(std::int64_t number, DType dtype) {
  return leaf({.kind = Step::Kind::Constant, .dtype = dtype, .integers = {number}});
}

Term nearly(double number) { return leaf({.kind = Step::Kind::Constant, .numbers = {number}, .may_miss = true}); }

Term op(std::string name, Terms inputs, std::string attributes, std::size_t outputs) {
  Term result = inputs.at(0).sibling(0);
  result.step = std::make_shared<Step>(Step{
      .op = std::move(name), .attributes = std::move(attributes), .inputs = std::move(inputs), .outputs = outputs});
  return result;
}

Term each(std::string name, Terms inputs, std::string attributes) {
  Sizes sizes;
  for (const Term& operand : inputs) sizes = broadcast(sizes, operand.sizes);
  const DType dtype = inputs.back().dtype;
  return op(std::move(name), std::move(inputs), std::move(attributes)).sized(sizes).typed(dtype);
}

Term operator+(const Term& a, const Term& b) { return each("Add", {a, b}); }
Term operator-(const Term& a, const Term& b) { return each("Sub", {a, b}); }
Term operator*(const Term& a, const Term& b) { return each("Mul", {a, b}); }
Term operator/(const Term& a, const Term& b) { return each("Div", {a, b}); }

Term compare(std::string name, const Term& a, const Term& b) {
  return each(std::move(name), {a, b}).typed(DType::Bool);
}

Term cast(const Term& x, DType to) { return op("Cast", {x}, fmt::format("to = {}", static_cast<int>(to))).typed(to); }

Term matmul(const Term& a, const Term& b) {
  Sizes sizes = broadcast({a.sizes.begin(), a.sizes.end() - 2}, {b.sizes.begin(), b.sizes.end() - 2});
  sizes.insert(sizes.end(), {a.size(-2), b.size(-1)});
  return op("MatMul", {a, b}).sized(sizes);
}

Term transpose(const Term& x, const Ints& order) {
  Sizes sizes;
  for (const std::int64_t axis : order) sizes.push_back(x.size(axis));
  return op("Transpose", {x}, "perm = " + list(order)).sized(sizes);
}

Term unsqueeze(const Term& x, std::int64_t axis) {
  Sizes sizes = x.sizes;
  sizes.insert(sizes.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return op("Unsqueeze", {x, ints({axis})}).sized(sizes);
}

Term concat(const Terms& parts, std::int64_t axis) {
  Size total = 0;
  for (const Term& part : parts) total = total + part.size(axis);
  return op("Concat", parts, fmt::format("axis = {}", axis)).sized(axis, total);
}

Term slice(const Term& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  const Size left =
      x.size(axis).map([&](std::int64_t size) { return SliceRange::clamp(start, end, step, size).count; });
  return op("Slice", {x, ints({start}), ints({end}), ints({axis}), ints({step})}).sized(axis, left);
}

Term reduce(std::string name, const Term& x, const Ints& axes) {
  Term result = op(std::move(name), {x, ints(axes)});
  for (const std::int64_t axis : axes) result = result.sized(axis, 1);
  return result;
}

Term size_of(const Term& x, std::int64_t axis) {
  axis = normalize_axis(axis, x.rank());
  return op("Shape", {x}, fmt::format("start = {}, end = {}", axis, axis + 1)).sized({1}).typed(DType::Int64);
}

Term positions(const Term& x, std::int64_t axis) {
  const Term count = op("Gather", {op("Shape", {x}).typed(DType::Int64), integer(axis)}).sized({});
  return op("Range", {integer(0), count, integer(1)}).sized({x.size(axis)});
}

std::string list(const Ints& numbers) { return fmt::format("[{}]", fmt::join(numbers, ", ")); }

}  // namespace nnferry::cases::sweep::graphs

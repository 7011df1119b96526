#include "nnferry/mxnet/read/term.h"

#include <algorithm>

#include "nnferry/mxnet/read/emitter.h"

namespace nnferry::mxnet::reading {

std::int64_t Term::known_size(std::int64_t axis) const {
  if (const std::optional<std::int64_t> known = size(axis).known()) return *known;
  throw UnknownShape(fmt::format("it needs the size of axis {} of its input", axis));
}

Size Term::size(std::int64_t axis) const {
  if (const std::optional<Shape>& shape = value_->type.shape) {
    axis = this->axis(axis);
    if (const std::optional<std::int64_t> known = (*shape)[axis].value()) return *known;
  }
  return Size(call("Gather", {apply("Shape"), emitter_->ints({axis})}));
}

Sizes Term::sizes(std::int64_t begin, std::int64_t end) const {
  end = end < 0 ? rank() + end : std::min(end, rank());
  Sizes result;
  for (std::int64_t axis = begin; axis < end; ++axis) result.push_back(size(axis));
  return result;
}

Term Term::apply(std::string_view op, Attributes attributes) const { return call(op, {*this}, std::move(attributes)); }

Term Term::scalar(double number) const { return emitter_->numbers(dtype(), {}, {number}); }

Term Term::vector(const Floats& numbers) const { return emitter_->numbers(dtype(), {std::ssize(numbers)}, numbers); }

Term Term::filled(const Sizes& shape, double number) const {
  return emitter_->filled(emitter_->list(shape), dtype(), number);
}

Term Term::cast(DType to) const {
  return dtype() == to ? *this : apply("Cast", {{"to", static_cast<std::int64_t>(to)}});
}

Term Term::reshape(const Sizes& shape) const {
  // ONNX's 0 and -1 often say the same as a size that is computed.
  Sizes plain = shape;
  const std::optional<Shape>& from = value_->type.shape;
  for (std::size_t axis = 0; from && axis < std::min(shape.size(), from->size()); ++axis) {
    if (shape[axis].known()) continue;
    const auto& elements = shape[axis].term(*emitter_).value()->elements;
    if (elements && elements->front() == (*from)[axis]) plain[axis] = 0;
  }
  const auto is_open = [](const Size& size) { return size.known().value_or(-1) == -1; };
  if (std::ranges::count_if(plain, is_open) == 1) *std::ranges::find_if(plain, is_open) = -1;
  return call("Reshape", {*this, emitter_->list(plain)});
}

Term Term::expand(const Sizes& shape) const { return call("Expand", {*this, emitter_->list(shape)}); }

Term Term::transpose(const Ints& permutation) const { return apply("Transpose", {{"perm", permutation}}); }

Term Term::move_axis(std::int64_t from, std::int64_t to) const {
  if (from == to || axis(from) == axis(to)) return *this;
  Ints permutation = iota(rank());
  permutation.erase(permutation.begin() + axis(from));
  permutation.insert(permutation.begin() + axis(to), axis(from));
  return transpose(permutation);
}

Term Term::unsqueeze(const Ints& axes) const {
  return axes.empty() ? *this : call("Unsqueeze", {*this, emitter_->ints(axes)});
}

Term Term::squeeze(const Ints& axes) const {
  return axes.empty() ? *this : call("Squeeze", {*this, emitter_->ints(axes)});
}

Term Term::with_trailing_axes(std::int64_t count) const {
  if (count <= 0) return *this;
  const Ints axes = iota(rank() + count);
  return unsqueeze({axes.end() - count, axes.end()});
}

Term Term::at_least_1d() const { return rank() == 0 ? unsqueeze({0}) : *this; }

Term Term::slice(std::int64_t axis, const Size& begin, const Size& end) const {
  if (begin.known() == 0 && end.known() && (end.known() == kEnd || end.known() == size(axis).known())) return *this;
  return call("Slice", {*this, begin.term(*emitter_), end.term(*emitter_), emitter_->ints({axis})});
}

Term Term::select(std::int64_t axis, std::int64_t index) const {
  return call("Gather", {*this, emitter_->constant(Tensor::from_ints(DType::Int64, {}, {index}))}, {{"axis", axis}});
}

Term Term::reduce(std::string_view op, const Ints& axes, bool keep_axes) const {
  return axes.empty() ? *this : call(op, {*this, emitter_->ints(axes)}, {{"keepdims", std::int64_t{keep_axes}}});
}

Term Term::clip(const Term& low, const Term& high) const { return call("Clip", {*this, low, high}); }

Size::Size(const Term& term) {
  const std::optional<Ints> numbers = constant_ints(term.value());
  if (numbers && numbers->size() == 1) {
    number_ = numbers->front();
  } else {
    term_ = term;
  }
}

std::optional<std::int64_t> Size::known() const { return term_ ? std::nullopt : std::optional(number_); }

Term Size::term(Emitter& emitter) const { return term_ ? term_ : emitter.ints({number_}); }

Term Size::scalar_like(const Term& like) const {
  return term_ ? term_.squeeze({0}).cast(like.dtype()) : like.scalar(static_cast<double>(number_));
}

Size Size::combine(std::string_view op, const Size& a, const Size& b) {
  if (op == "Div" && b.known() == 0) fail("it divides a size by zero");
  if (op != "Min" && b.known() == (op == "Add" || op == "Sub" ? 0 : 1)) return a;
  if ((op == "Add" && a.known() == 0) || (op == "Mul" && a.known() == 1)) return b;
  if (a.term_ || b.term_) {
    Emitter& emitter = (a.term_ ? a : b).term_.emitter();
    return Size(call(op, {a.term(emitter), b.term(emitter)}));
  }
  if (op == "Min") return std::min(a.number_, b.number_);
  if (op == "Div" && b.number_ != -1) return a.number_ / b.number_;
  const Dim x(a.number_);
  const Dim y(b.number_);
  const std::optional<std::int64_t> result = (op == "Add" ? x + y : op == "Sub" ? x - y : x * y).value();
  if (!result) fail("a size is too large");
  return *result;
}

Size product_of(const Sizes& sizes) {
  Size result = 1;
  for (const Size& size : sizes) result = result * size;
  return result;
}

Sizes joined(Sizes front, const Sizes& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Sizes sizes_of(const Ints& numbers) { return {numbers.begin(), numbers.end()}; }

Terms call_many(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count) {
  return inputs.at(0).emitter().node(op, inputs, std::move(attributes), output_count);
}

Term call(std::string_view op, const Terms& inputs, Attributes attributes) {
  return call_many(op, inputs, std::move(attributes), 1).front();
}

Term concat(const Terms& parts, std::int64_t axis) { return call("Concat", parts, {{"axis", axis}}); }
Term where(const Term& condition, const Term& yes, const Term& no) { return call("Where", {condition, yes, no}); }
Term maximum(const Term& a, const Term& b) { return call("Max", {a, b}); }
Term minimum(const Term& a, const Term& b) { return call("Min", {a, b}); }
Term equal(const Term& a, const Term& b) { return call("Equal", {a, b}); }

Term operator+(const Term& a, const Term& b) { return call("Add", {a, b}); }
Term operator-(const Term& a, const Term& b) { return call("Sub", {a, b}); }
Term operator*(const Term& a, const Term& b) { return call("Mul", {a, b}); }
Term operator/(const Term& a, const Term& b) { return call("Div", {a, b}); }
Term operator<(const Term& a, const Term& b) { return call("Less", {a, b}); }
Term operator>(const Term& a, const Term& b) { return call("Greater", {a, b}); }
Term operator>=(const Term& a, const Term& b) { return call("GreaterOrEqual", {a, b}); }
Term operator&(const Term& a, const Term& b) { return call("And", {a, b}); }
Term operator|(const Term& a, const Term& b) { return call("Or", {a, b}); }
Term operator~(const Term& a) { return a.apply("Not"); }
Term operator+(const Term& a, double b) { return b == 0 ? a : a + a.scalar(b); }
Term operator-(const Term& a, double b) { return b == 0 ? a : a - a.scalar(b); }
Term operator*(const Term& a, double b) { return b == 1 ? a : a * a.scalar(b); }
Term operator/(const Term& a, double b) { return b == 1 ? a : a / a.scalar(b); }
Term operator<(const Term& a, double b) { return a < a.scalar(b); }
Term operator>(const Term& a, double b) { return a > a.scalar(b); }
Term operator>=(const Term& a, double b) { return a >= a.scalar(b); }

}  // namespace nnferry::mxnet::reading

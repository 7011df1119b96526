#include "nnferry/build/term.h"

#include <algorithm>

namespace nnferry {

std::int64_t Term::known_size(std::int64_t axis) const {
  if (const std::optional<std::int64_t> known = size(axis).known()) return *known;
  throw UnknownShape(fmt::format("it needs the size of axis {} of its input", axis));
}

Size Term::size(std::int64_t axis) const {
  if (const std::optional<std::int64_t> known = fixed_size(value_, axis)) return *known;
  return Size(call("Gather", {apply("Shape"), ints_of(*builder_, {value_->type.shape ? this->axis(axis) : axis})}));
}

Sizes Term::sizes(std::int64_t begin, std::int64_t end) const {
  end = end < 0 ? rank() + end : std::min(end, rank());
  Sizes result;
  for (std::int64_t axis = begin; axis < end; ++axis) result.push_back(size(axis));
  return result;
}

Term Term::apply(std::string_view op, Attributes attributes) const { return call(op, {*this}, std::move(attributes)); }

Term Term::scalar(double number) const { return with(builder_->scalar(dtype(), number)); }
Term Term::vector(const Floats& numbers) const {
  return numbers_of(*builder_, dtype(), {std::ssize(numbers)}, numbers);
}

Term Term::filled(const Sizes& shape, double number) const {
  return with(builder_->full(list_of(*builder_, shape).value(), scalar(number).value()));
}

Term Term::cast(DType to) const { return with(builder_->cast(value_, to)); }
Term Term::reshape(const Sizes& shape) const {
  return with(builder_->reshape(value_, list_of(*builder_, shape).value()));
}
Term Term::expand(const Sizes& shape) const { return call("Expand", {*this, list_of(*builder_, shape)}); }
Term Term::transpose(const Ints& permutation) const { return with(builder_->transpose(value_, permutation)); }
Term Term::move_axis(std::int64_t from, std::int64_t to) const { return with(builder_->move_axis(value_, from, to)); }
Term Term::unsqueeze(const Ints& axes) const { return with(builder_->unsqueeze(value_, axes)); }
Term Term::squeeze(const Ints& axes) const { return with(builder_->squeeze(value_, axes)); }
Term Term::with_trailing_axes(std::int64_t count) const { return with(builder_->with_trailing_axes(value_, count)); }
Term Term::at_least_1d() const { return rank() == 0 ? unsqueeze({0}) : *this; }

Term Term::slice(std::int64_t axis, const Size& begin, const Size& end) const {
  if (begin.known() && end.known()) return with(builder_->slice(value_, axis, *begin.known(), *end.known()));
  return with(builder_->slice(value_, axis, begin.term(*builder_).value(), end.term(*builder_).value()));
}

Term Term::select(std::int64_t axis, std::int64_t index) const {
  return with(builder_->gather(value_, builder_->integer(index), axis));
}

Term Term::reduce(std::string_view op, const Ints& axes, bool keep_axes) const {
  return with(builder_->reduce(op, value_, axes, keep_axes));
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

Term Size::term(Builder& builder) const { return term_ ? term_ : ints_of(builder, {number_}); }

Term Size::scalar_like(const Term& like) const {
  return term_ ? term_.squeeze({0}).cast(like.dtype()) : like.scalar(static_cast<double>(number_));
}

Size Size::combine(std::string_view op, const Size& a, const Size& b) {
  if (op == "Div" && b.known() == 0) fail("it divides a size by zero");
  if (op != "Min" && b.known() == (op == "Add" || op == "Sub" ? 0 : 1)) return a;
  if ((op == "Add" && a.known() == 0) || (op == "Mul" && a.known() == 1)) return b;
  if (a.term_ || b.term_) {
    Builder& builder = (a.term_ ? a : b).term_.builder();
    return Size(call(op, {a.term(builder), b.term(builder)}));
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

Term list_of(Builder& b, const Sizes& sizes) {
  Ints known;
  for (const Size& size : sizes) {
    if (size.known()) known.push_back(*size.known());
  }
  if (known.size() == sizes.size()) return ints_of(b, known);
  Terms parts;
  for (const Size& size : sizes) parts.push_back(size.term(b));
  return concat(parts, 0);
}

Term ints_of(Builder& b, const Ints& values) { return {b, b.ints(values)}; }

Term numbers_of(Builder& b, DType dtype, Ints dims, const Floats& values) {
  return {b, b.numbers(dtype, std::move(dims), values)};
}

Term range_of(Builder& b, const Size& count) { return {b, b.range(count.term(b).squeeze({0}).value())}; }

Terms terms_of(Builder& b, const Values& values) {
  Terms terms;
  for (Value* value : values) terms.emplace_back(b, value);
  return terms;
}

Values values_of(const Terms& terms) {
  Values values;
  for (const Term& term : terms) values.push_back(term.value());
  return values;
}

Terms call_many(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count) {
  Builder& b = inputs.at(0).builder();
  return terms_of(b, b.ops(op, values_of(inputs), std::move(attributes), output_count));
}

Term call(std::string_view op, const Terms& inputs, Attributes attributes) {
  Builder& b = inputs.at(0).builder();
  return {b, b.op(op, values_of(inputs), std::move(attributes))};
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

}  // namespace nnferry

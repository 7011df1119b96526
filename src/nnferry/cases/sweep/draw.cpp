#include "nnferry/cases/sweep/draw.h"

#include <algorithm>

namespace nnferry::cases::sweep {
namespace {

constexpr int kOpsetOfNegativeAxes = 11;

/// How often a type is drawn. Those that the judges can run come first, since only their cases get an answer.
int weight_of(DType dtype, bool evenly) {
  switch (dtype) {
    case DType::Float32: return evenly ? 16 : 160;
    case DType::Int64: return evenly ? 10 : 28;
    case DType::Int32:
    case DType::Float16:
    case DType::Float64: return evenly ? 8 : 18;
    case DType::UInt8:
    case DType::Int8:
    case DType::Bool: return 8;
    case DType::Complex64:
    case DType::Complex128: return 1;
    default: return is_narrow(dtype) && !evenly ? 1 : 3;
  }
}

}  // namespace

Draw::Draw(const Definition& definition, int opset, Random random, std::uint64_t variant)
    : Random(random),
      definition_(&definition),
      variant_(variant),
      elements_(random.branch(1)),
      growth_(random.branch(2).branch(variant)),
      sketch_{definition.op, opset} {
  // The operands are all run-time inputs, or all but the first are constants, or some are, or all are.
  const std::int64_t form = between(0, 99);
  constant_share_ = form < 30 ? 0 : form < 75 || form >= 96 ? 100 : 50;
  first_constant_share_ = form < 75 ? 0 : form < 96 ? 20 : 100;
  has_empties_ = percent(8);
}

std::int64_t Draw::size(std::int64_t low, std::int64_t high) {
  const std::int64_t growth = variant_ > 0 && growth_.percent(50) ? growth_.between(1, 2) : 0;
  return between(low, high) + growth;
}

std::int64_t Draw::extent(std::int64_t high) { return has_empties_ && percent(40) ? size(0, 0) : size(1, high); }

Ints Draw::shape(std::int64_t least_rank, std::int64_t most_rank) {
  Ints dims(between(least_rank, most_rank));
  for (std::int64_t& dim : dims) dim = extent(dims.size() > 2 ? 4 : 6);
  return dims;
}

Ints Draw::full_shape(std::int64_t least_rank, std::int64_t most_rank) {
  Ints dims(between(least_rank, most_rank));
  for (std::int64_t& dim : dims) dim = size(1, dims.size() > 2 ? 4 : 6);
  return dims;
}

Ints Draw::broadcastable(Ints dims) {
  if (percent(35)) return dims;
  if (percent(50)) dims = part(dims, between(0, std::ssize(dims)));
  for (std::int64_t& dim : dims) dim = percent(35) ? 1 : dim;
  return dims;
}

std::int64_t Draw::either_end(std::int64_t axis, std::int64_t rank) {
  return opset() >= kOpsetOfNegativeAxes && percent(35) && axis < rank ? axis - rank : axis;
}

Ints Draw::either_end(Ints axes, std::int64_t rank) {
  for (std::int64_t& axis : axes) axis = either_end(axis, rank);
  return axes;
}

Ints Draw::some_axes(std::int64_t rank, std::int64_t least) {
  Ints axes = distinct(rank, between(least, rank));
  if (percent(60)) std::ranges::sort(axes);
  return axes;
}

const FormalAttribute* Draw::find(std::string_view attribute) const {
  const auto found = std::ranges::find(definition_->attributes, attribute, &FormalAttribute::name);
  return found == definition_->attributes.end() ? nullptr : &*found;
}

const AttributeValue* Draw::effective(std::string_view attribute) const {
  if (const AttributeValue* value = sketch_.attributes.find(attribute)) return value;
  const FormalAttribute* found = find(attribute);
  return found != nullptr && found->fallback ? &*found->fallback : nullptr;
}

void Draw::set(std::string_view attribute, AttributeValue value) {
  if (has(attribute)) sketch_.attributes.set(attribute, std::move(value));
}

bool Draw::maybe(std::string_view attribute, AttributeValue value, int share) {
  if (!has(attribute) || (!find(attribute)->is_required && !percent(share))) return false;
  set(attribute, std::move(value));
  return true;
}

std::int64_t Draw::number(std::string_view attribute, std::int64_t low, std::int64_t high) {
  maybe(attribute, between(low, high), 75);
  const auto* value = std::get_if<std::int64_t>(effective(attribute));
  return value != nullptr ? *value : 0;
}

double Draw::real(std::string_view attribute, const Floats& options) {
  maybe(attribute, pick(options));
  const auto* value = std::get_if<double>(effective(attribute));
  return value != nullptr ? *value : 0;
}

std::string Draw::choice(std::string_view attribute, std::initializer_list<const char*> options) {
  maybe(attribute, std::string(pick(options)), 85);
  const auto* value = std::get_if<std::string>(effective(attribute));
  return value != nullptr ? *value : "";
}

std::int64_t Draw::axis(std::int64_t rank, std::int64_t least) {
  const std::int64_t drawn = between(least, rank - 1);
  const auto* fallback = std::get_if<std::int64_t>(effective("axis"));
  const std::int64_t usual = fallback == nullptr ? -1 : *fallback < 0 ? *fallback + rank : *fallback;
  if (percent(20) && usual >= least && usual < rank) return usual;
  set("axis", either_end(drawn, rank));
  return drawn;
}

void Draw::coefficients(const Floats& options) {
  for (const FormalAttribute& attribute : definition_->attributes) {
    if (attribute.is_real) real(attribute.name, options);
  }
}

void Draw::graph(std::string attribute, std::string text) {
  sketch_.graphs.emplace_back(std::move(attribute), std::move(text));
}

const Formal* Draw::formal(std::size_t slot) const {
  const std::vector<Formal>& formals = definition_->inputs;
  if (slot < formals.size()) return &formals[slot];
  return !formals.empty() && formals.back().is_variadic ? &formals.back() : nullptr;
}

DType Draw::dtype_of(const Formal& formal, bool evenly) {
  const auto [entry, is_new] = dtypes_.try_emplace(formal.type_name);
  if (!is_new) return entry->second;
  std::int64_t total = 0;
  for (const DType dtype : formal.dtypes) {
    total += weight_of(dtype, evenly);
    if (between(1, total) <= weight_of(dtype, evenly)) entry->second = dtype;
  }
  return entry->second;
}

DType Draw::dtype(std::size_t slot, bool evenly) {
  return formal(slot) != nullptr ? dtype_of(*formal(slot), evenly) : DType::Undefined;
}

DType Draw::output_dtype(std::size_t slot, bool evenly) {
  return dtype_of(definition_->outputs.at(std::min(slot, definition_->outputs.size() - 1)), evenly);
}

void Draw::set_dtype(std::size_t slot, DType dtype) {
  if (formal(slot) != nullptr && std::ranges::count(formal(slot)->dtypes, dtype) > 0)
    dtypes_.try_emplace(formal(slot)->type_name, dtype);
}

bool Draw::wants(std::size_t slot, int share) {
  return formal(slot) != nullptr && (!formal(slot)->is_optional || percent(share));
}

Operand& Draw::add(std::string name, DType dtype, bool may_be_constant) {
  const bool is_constant = percent(sketch_.operands.empty() ? first_constant_share_ : constant_share_);
  return sketch_.operands.emplace_back(
      Operand{.name = std::move(name), .dtype = dtype, .is_constant = is_constant && may_be_constant});
}

Operand& Draw::add_input(std::size_t slot, DType dtype, bool may_be_constant) {
  if (sketch_.inputs.size() <= slot) sketch_.inputs.resize(slot + 1);
  sketch_.inputs[slot] = fmt::format("x{}", slot);
  return add(sketch_.inputs[slot], dtype, may_be_constant);
}

void Draw::fill_in(Operand& operand, const Ints& dims, const Fill& fill) {
  Random random =
      elements_.branch(sketch_.operands.size()).branch(operand.items.size()).branch(operand.is_constant ? 0 : variant_);
  operand.items.push_back(random_tensor(random, operand.dtype, dims, fill));
}

Operand& Draw::typed_input(std::size_t slot, DType dtype, const Ints& dims, const Fill& fill) {
  Operand& operand = add_input(slot, dtype);
  fill_in(operand, dims, fill);
  return operand;
}

void Draw::input(std::size_t slot, const Ints& dims, const Fill& fill) {
  if (formal(slot) != nullptr) typed_input(slot, dtype(slot), dims, fill);
}

void Draw::input(std::size_t slot, Tensor tensor) {
  if (formal(slot) == nullptr) return;
  Operand& operand = add_input(slot, tensor.dtype());
  operand.items.push_back(std::move(tensor));
}

bool Draw::maybe_input(std::size_t slot, const Ints& dims, const Fill& fill) {
  const bool is_wanted = wants(slot);
  if (is_wanted) input(slot, dims, fill);
  return is_wanted;
}

void Draw::ints(std::size_t slot, const Ints& dims, const Ints& values) {
  if (formal(slot) != nullptr) input(slot, Tensor::from_ints(dtype(slot), dims, values));
}

void Draw::reals(std::size_t slot, const Ints& dims, const Floats& values) {
  if (formal(slot) != nullptr) input(slot, Tensor::from_floats(dtype(slot), dims, values));
}

void Draw::list_operand(std::string_view name, const Ints& values) {
  const auto found = std::ranges::find(definition_->inputs, name, &Formal::name);
  if (has(name)) {
    set(name, values);
  } else if (found != definition_->inputs.end()) {
    ints(found - definition_->inputs.begin(), {std::ssize(values)}, values);
  }
}

Operand& Draw::sequence(std::size_t slot, DType dtype, const std::vector<Ints>& shapes) {
  Operand& operand = add_input(slot, dtype, false);
  operand.is_sequence = true;
  for (const Ints& dims : shapes) fill_in(operand, dims, {});
  return operand;
}

void Draw::outer(const std::string& name, DType dtype, const Ints& dims) { fill_in(add(name, dtype, true), dims, {}); }

std::optional<Sketch> Draw::finish() {
  const std::size_t count = output_count_ > 0 ? output_count_ : definition_->outputs.size();
  for (std::size_t slot = 0; slot < count; ++slot) {
    const bool is_wanted = output_count_ > 0 || !definition_->outputs[slot].is_optional || percent(slot == 0 ? 85 : 55);
    sketch_.outputs.push_back(is_wanted ? fmt::format("y{}", slot) : "");
    sketch_.output_dtypes.push_back(output_dtype(slot));
  }
  while (!sketch_.outputs.empty() && sketch_.outputs.back().empty()) sketch_.outputs.pop_back();
  if (!is_valid_ || sketch_.outputs.empty()) return std::nullopt;
  std::ranges::sort(sketch_.operands, {}, &Operand::name);
  return std::move(sketch_);
}

Ints joined(Ints front, const Ints& back) {
  for (const std::int64_t dim : back) front.push_back(dim);
  return front;
}

Ints part(const Ints& dims, std::int64_t start, std::int64_t end) {
  return {dims.begin() + start, dims.begin() + std::min<std::int64_t>(end, std::ssize(dims))};
}

Ints with(Ints dims, std::int64_t axis, std::int64_t size) {
  dims.at(axis) = size;
  return dims;
}

}  // namespace nnferry::cases::sweep

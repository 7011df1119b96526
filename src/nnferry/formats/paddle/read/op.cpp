#include "nnferry/formats/paddle/read/op.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "nnferry/formats/paddle/read/signature.h"
#include "nnferry/formats/paddle/read/translator.h"

namespace nnferry::paddle {
namespace {

const Slot* given_slot(const std::vector<Slot>& slots, std::string_view name) {
  const auto found = std::ranges::find(slots, name, &Slot::name);
  return found == slots.end() || found->variables.empty() ? nullptr : &*found;
}

std::size_t position_of(const std::vector<Signature::Entry>& entries, std::string_view name) {
  return std::ranges::find(entries, name, &Signature::Entry::name) - entries.begin();
}

/// Operands that are written as `...` are any number, which the converter reads by position.
bool is_variadic(const Signature& signature) {
  return !signature.operands.empty() && signature.operands.back().name == "...";
}

std::int64_t saturated(double number) {
  constexpr double kBound = 0x1p63;
  if (number >= kBound) return std::numeric_limits<std::int64_t>::max();
  return number > -kBound ? static_cast<std::int64_t>(number) : std::numeric_limits<std::int64_t>::min();
}

template <typename Number>
std::vector<Number> numbers_in(const AttributeValue& value, std::string_view name) {
  if (const auto* number = std::get_if<std::int64_t>(&value)) return {static_cast<Number>(*number)};
  if (const auto* list = std::get_if<Ints>(&value)) return {list->begin(), list->end()};
  const auto* number = std::get_if<double>(&value);
  if (number == nullptr && !std::holds_alternative<Floats>(value)) fail("its {} is not a real number", name);
  Floats floats = number != nullptr ? Floats{*number} : std::get<Floats>(value);
  if constexpr (std::is_integral_v<Number>) {
    Ints ints(floats.size());
    std::ranges::transform(floats, ints.begin(), saturated);
    return ints;
  } else {
    return floats;
  }
}

template <typename Number>
std::vector<Number> numbers_in(const Values& tensors, std::string_view name) {
  std::vector<Number> numbers;
  for (const Value* tensor : tensors) {
    std::optional<AttributeValue> known = constant_ints(tensor);
    if (!known) known = constant_floats(tensor);
    if (!known) fail("its {} is computed at run time, but must be a constant", name);
    std::ranges::copy(numbers_in<Number>(*known, name), std::back_inserter(numbers));
  }
  return numbers;
}

template <typename Number>
Number only_one(const std::vector<Number>& numbers, std::optional<Number> fallback, std::string_view name) {
  if (numbers.size() > 1) fail("its {} has {} elements, not one", name, numbers.size());
  if (!numbers.empty()) return numbers.front();
  if (!fallback) fail("its {} is missing", name);
  return *fallback;
}

}  // namespace

struct Op::Found {
  const Slot* slot = nullptr;
  const AttributeValue* attribute = nullptr;
  Strings keys;  ///< Every slot and `@attribute` that could have held it.
};

Op::Op(Translator& translator, const Operation& operation, const Signature& signature)
    : translator_(&translator),
      operation_(&operation),
      signature_(&signature),
      attributes_(operation.attributes),
      results_(operation.outputs.size()) {
  if (signature.is_legacy || is_variadic(signature)) return;
  // Older PIR versions keep some of the last operands as attributes. Any other difference could shift their meaning.
  bool fits = operation.inputs.size() <= signature.operands.size();
  for (std::size_t i = operation.inputs.size(); i < signature.operands.size(); ++i)
    fits = fits && operation.attributes.has(signature.operands[i].name);
  if (!fits) fail("it has {} operands, not {}", operation.inputs.size(), signature.operands.size());
}

const std::string& Op::type() const { return signature_->type; }
bool Op::is_legacy() const { return signature_->is_legacy; }

Op::Found Op::locate(std::string_view name) const {
  Found found;
  const std::size_t position = position_of(signature_->operands, name);
  if (position == signature_->operands.size()) {
    const auto renamed = signature_->renamed.find(name);
    const std::string own(renamed == signature_->renamed.end() ? name : renamed->second);
    found.keys = {own, '@' + own};
  } else if (is_legacy()) {
    found.keys = signature_->operands[position].sources;
  } else {
    found.keys = {std::to_string(position), fmt::format("@{}", name)};
    if (position < operation_->inputs.size() && !operation_->inputs[position].variables.empty())
      found.slot = &operation_->inputs[position];
  }
  for (const std::string& key : found.keys) {
    if (found.slot != nullptr || found.attribute != nullptr) break;
    found.slot = given_slot(operation_->inputs, key);
    if (found.slot == nullptr && key.starts_with('@')) found.attribute = operation_->attributes.find(key.substr(1));
  }
  return found;
}

Op::Found Op::read(std::string_view name) {
  Found found = locate(name);
  for (const std::string& key : found.keys) {
    read_operands_.insert(key);
    if (key.starts_with('@')) attributes_.ignore({key.substr(1)});
  }
  return found;
}

bool Op::has(std::string_view name) {
  const Found found = read(name);
  return found.slot != nullptr || found.attribute != nullptr;
}

Value* Op::input(std::string_view name) {
  Value* value = optional_input(name);
  if (value == nullptr) fail("its operand {} is missing", name);
  return value;
}

Value* Op::optional_input(std::string_view name) {
  const Values values = inputs(name);
  if (values.size() > 1) fail("its operand {} has {} tensors, not one", name, values.size());
  return values.empty() ? nullptr : values.front();
}

Values Op::inputs(std::string_view name) {
  const Slot* slot = read(name).slot;
  if (slot == nullptr) return {};
  if (std::ranges::any_of(translator_->declared(*slot), is_complex))
    fail("it has no converter for complex numbers; export the model with paddle.as_real before it");
  return translator_->read(slot->variables);
}

Value* Op::complex_input(std::string_view name) {
  const Slot* slot = read(name).slot;
  const std::vector<Type> types = slot != nullptr ? translator_->declared(*slot) : std::vector<Type>();
  if (types.size() != 1 || !is_complex(types.front())) return nullptr;
  Value* parts = translator_->read(slot->variables).front();
  if (is_complex(parts->type))
    fail("it reads a complex input or weight; give the model the real and imaginary parts instead");
  return parts;
}

Lod Op::lod(std::string_view name, std::size_t index) {
  const Slot* slot = read(name).slot;
  return slot != nullptr && index < slot->variables.size() ? translator_->lod(slot->variables[index]) : Lod();
}

Sequences Op::sequences(std::string_view name, std::size_t index) {
  if (const Lod levels = lod(name, index); !levels.empty()) return levels.back();
  const Values tensors = inputs(name);
  if (index >= tensors.size()) fail("its operand {} is missing", name);
  // A file need not record that an input has a LoD.
  Builder& b = translator_->builder();
  if (translator_->has_lone_sequences()) return Sequences::alike(b, 1, Term(b, tensors[index]).size(0));
  throw UnknownShape(fmt::format("the lengths of the sequences in its operand {} are not known", name));
}

void Op::set_lod(std::string_view result, Lod lod, std::size_t index) {
  const std::optional<std::size_t> slot = output_slot(result);
  if (slot && is_legacy() && index < count(result)) lods_[operation_->outputs[*slot].variables[index]] = std::move(lod);
}

Ints Op::ints(std::string_view name, Ints fallback) {
  const Found found = read(name);
  if (found.attribute != nullptr) return numbers_in<std::int64_t>(*found.attribute, name);
  return found.slot != nullptr ? numbers_in<std::int64_t>(inputs(name), name) : std::move(fallback);
}

Floats Op::reals(std::string_view name, Floats fallback) {
  const Found found = read(name);
  if (found.attribute != nullptr) return numbers_in<double>(*found.attribute, name);
  return found.slot != nullptr ? numbers_in<double>(inputs(name), name) : std::move(fallback);
}

std::int64_t Op::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  return only_one(ints(name), fallback, name);
}

double Op::real(std::string_view name, std::optional<double> fallback) { return only_one(reals(name), fallback, name); }

std::string Op::text(std::string_view name, std::string_view fallback) {
  const AttributeValue* value = read(name).attribute;
  if (value == nullptr) return std::string(fallback);
  if (!std::holds_alternative<std::string>(*value)) fail("its {} is not a string", name);
  return std::get<std::string>(*value);
}

DType Op::dtype(std::string_view name, DType fallback) {
  if (const auto* word = std::get_if<std::string>(read(name).attribute)) {
    if (*word == "undefined" || word->starts_with("Undefined")) return fallback;
    if (const std::optional<DType> known = dtype_from_name(*word == "float8_e4m3fn" ? "float8e4m3fn" : *word))
      return *known;
    fail("its type {} has no ONNX form", printable(*word));
  }
  const std::int64_t code = integer(name, -1);
  if (code != -1 && dtype_from_legacy(code) == DType::Undefined) fail("its type number {} has no ONNX form", code);
  return code == -1 ? fallback : dtype_from_legacy(code);
}

std::int64_t Op::axis(std::string_view name, const Value* x, std::int64_t fallback) {
  return normalize_axis(integer(name, fallback), std::max<std::int64_t>(rank_of(x), 1));
}

Value* Op::int_list(std::string_view name) {
  Builder& b = translator_->builder();
  return locate(name).slot != nullptr ? b.int_list(inputs(name)) : b.ints(ints(name));
}

Value* Op::scalar(std::string_view name, DType dtype, std::optional<double> fallback) {
  Builder& b = translator_->builder();
  const Found found = locate(name);
  if (found.slot != nullptr) return b.cast(b.as_scalar(input(name)), dtype);
  if (found.attribute != nullptr && is_integer(dtype)) return b.constant(Tensor::from_ints(dtype, {}, {integer(name)}));
  return b.scalar(dtype, real(name, fallback));
}

void Op::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read(name);
}

std::optional<std::size_t> Op::output_slot(std::string_view result) const {
  const std::vector<Slot>& outputs = operation_->outputs;
  const std::size_t position = position_of(signature_->results, result);
  const bool is_listed = position < signature_->results.size();
  if (!is_legacy()) return is_listed && position < outputs.size() ? std::optional(position) : std::nullopt;
  for (const std::string& name : is_listed ? signature_->results[position].sources : Strings{std::string(result)}) {
    if (const Slot* slot = given_slot(outputs, name)) return slot - outputs.data();
  }
  return std::nullopt;
}

bool Op::wants(std::string_view result) const {
  const std::optional<std::size_t> slot = output_slot(result);
  return slot && std::ranges::any_of(operation_->outputs[*slot].variables,
                                     [this](VariableId id) { return translator_->variable(id).is_read(); });
}

std::size_t Op::count(std::string_view result) const {
  const std::optional<std::size_t> slot = output_slot(result);
  return slot ? translator_->declared(operation_->outputs[*slot]).size() : 0;
}

Type Op::declared(std::string_view result, std::size_t index) const {
  const std::optional<std::size_t> slot = output_slot(result);
  return slot && index < count(result) ? translator_->declared(operation_->outputs[*slot])[index] : Type();
}

void Op::set(std::string_view result, const Values& values) {
  const std::optional<std::size_t> slot = output_slot(result);
  if (!slot || std::ranges::count(values, nullptr) > 0) return;
  if (values.size() != count(result) && wants(result))
    fail("it gives {} tensors, but the program expects {}", values.size(), count(result));
  if (values.size() == count(result)) results_[*slot] = values;
}

std::vector<Values> Op::finish(const Values& returned) {
  const std::vector<Signature::Entry>& results = signature_->results;
  if (!results.empty() && results.front().name == "...") {
    if (returned.size() != results_.size())
      fail("it gives {} results, but the program expects {}", returned.size(), results_.size());
    for (std::size_t i = 0; i < returned.size(); ++i) {
      if (translator_->declared(operation_->outputs[i]).size() != 1) fail("a list of tensors passes through it");
      results_[i] = {returned[i]};
    }
  } else if (!returned.empty() && !results.empty() && results.front().is_list) {
    set(results.front().name, returned);
  } else {
    for (std::size_t i = 0; i < std::min(returned.size(), results.size()); ++i) set(results[i].name, {returned[i]});
  }
  for (std::size_t position = 0; const Slot& slot : operation_->inputs) {
    const std::string key = is_legacy() ? slot.name : std::to_string(position);
    const bool is_named = !is_legacy() && position < signature_->operands.size();
    if (!is_variadic(*signature_) && !slot.variables.empty() && !read_operands_.contains(key))
      fail("its operand {} has no converter", printable(is_named ? signature_->operands[position].name : key));
    ++position;
  }
  attributes_.check_all_read(is_harmless);
  return std::move(results_);
}

}  // namespace nnferry::paddle

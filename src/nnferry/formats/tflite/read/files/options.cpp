// An operator's options as attributes.

#include "nnferry/formats/tflite/read/files/wire.h"

// They need the setting in that header.
#include <flatbuffers/flexbuffers.h>
#include <flatbuffers/minireflect.h>

namespace nnferry::tflite {
namespace {

/// The options' tables hold only numbers, strings and lists of numbers.
class Collector final : public flatbuffers::IterationVisitor {
 public:
  Attributes attributes;

  void Field(std::size_t /*index*/, std::size_t /*count*/, flatbuffers::ElementaryType type, bool is_list,
             const flatbuffers::TypeTable* /*table*/, const char* name, const std::uint8_t* /*value*/) override {
    name_ = name;
    is_list_ = is_list;
    floats_.clear();
    ints_.clear();
    is_float_ = type == flatbuffers::ET_FLOAT;
  }
  void Bool(bool value) override { Long(value ? 1 : 0); }
  void Char(std::int8_t value, const char* /*name*/) override { Long(value); }
  void Int(std::int32_t value, const char* /*name*/) override { Long(value); }
  void Long(std::int64_t value) override { is_list_ ? ints_.push_back(value) : attributes.set(name_, value); }
  void Float(float value) override { is_list_ ? floats_.push_back(value) : attributes.set(name_, double{value}); }
  void String(const flatbuffers::String* value) override { attributes.set(name_, value->str()); }
  void EndVector() override { attributes.set(name_, is_float_ ? AttributeValue(floats_) : ints_); }

 private:
  std::string_view name_;
  bool is_list_ = false;
  bool is_float_ = false;
  Ints ints_;
  Floats floats_;
};

/// The table of the union's member with this number. Null if the schema has none.
const flatbuffers::TypeTable* member_of(const flatbuffers::TypeTable& members, int number) {
  const std::int64_t place = flatbuffers::LookupEnum(number, members.values, members.num_elems);
  if (place <= 0 || std::cmp_greater_equal(place, members.num_elems)) return nullptr;
  return members.type_refs[members.type_codes[place].sequence_ref]();
}

AttributeValue value_of(const flexbuffers::Reference& value) {
  if (value.IsFloat()) return value.AsDouble();
  if (value.IsString()) return value.AsString().str();
  if (!value.IsAnyVector() || value.IsMap()) return value.IsBool() || value.IsIntOrUint() ? value.AsInt64() : 0;
  Ints ints;
  Floats floats;
  const auto add_all = [&](const auto& list) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      floats.push_back(list[i].IsNumeric() ? list[i].AsDouble() : 0);
      if (list[i].IsIntOrUint()) ints.push_back(list[i].AsInt64());
    }
  };
  add_all(value.AsVector());
  add_all(value.AsTypedVector());
  add_all(value.AsFixedTypedVector());
  return ints.size() == floats.size() ? AttributeValue(ints) : floats;
}

}  // namespace

Attributes builtin_options(const wire::Operator& op) {
  const bool is_later = op.later_options_type() != wire::LaterOptions_NONE;
  const void* options = is_later ? op.later_options() : op.options();
  const flatbuffers::TypeTable* fields = is_later ? member_of(*wire::LaterOptionsTypeTable(), op.later_options_type())
                                                  : member_of(*wire::OptionsTypeTable(), op.options_type());
  // The verifier has not looked at a table of another type. No operator that converts has fields in one.
  if (options == nullptr || fields == nullptr) return {};
  constexpr std::size_t kMostFields = 64;
  Collector collector;
  const auto* table = static_cast<const flatbuffers::Table*>(options);
  flatbuffers::IterateObject(static_cast<const std::uint8_t*>(options), fields, &collector);
  const auto end = flatbuffers::ReadScalar<flatbuffers::voffset_t>(table->GetVTable());
  for (std::size_t field = fields->num_elems; !is_later && field < kMostFields && 4 + (2 * field) < end; ++field) {
    if (table->CheckField(flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field))))
      collector.attributes.set(fmt::format("number {}", field), std::int64_t{1});
  }
  return collector.attributes;
}

std::optional<Attributes> flexible_options(std::span<const std::uint8_t> bytes) {
  // The verifier wants its numbers aligned.
  const std::vector<std::uint8_t> copy(bytes.begin(), bytes.end());
  std::vector<std::uint8_t> seen;
  if (copy.empty() || !flexbuffers::VerifyBuffer(copy.data(), copy.size(), &seen) ||
      !flexbuffers::GetRoot(copy).IsMap())
    return std::nullopt;
  const flexbuffers::Map map = flexbuffers::GetRoot(copy).AsMap();
  Attributes attributes;
  for (std::size_t i = 0; i < std::min(map.size(), map.Keys().size()); ++i)
    attributes.set(map.Keys()[i].AsKey(), value_of(map.Values()[i]));
  return attributes;
}

}  // namespace nnferry::tflite

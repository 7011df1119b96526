// Reads the JSON form of PIR, which Paddle 3 writes.

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "nnferry/formats/paddle/read/files/program.h"
#include "nnferry/graph/limits.h"

namespace nnferry::paddle {
namespace {

using Json = nlohmann::json;

constexpr std::int64_t kNewestVersion = 4;

const Json& member(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end()) fail("it is damaged: an entry lacks the key '{}'", key);
  return *found;
}

const Json::array_t& items(const Json& list) { return list.get_ref<const Json::array_t&>(); }

const Json::array_t& items(const Json& object, const char* key) {
  static const Json::array_t kNone;
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? kNone : items(*found);
}

const std::string& text_of(const Json& text) { return text.get_ref<const std::string&>(); }
const std::string& tag_of(const Json& entry) { return text_of(member(entry, "#")); }

std::int64_t integer_of(const Json& number) {
  if (number.is_boolean()) return number.get<bool>() ? 1 : 0;
  if (!number.is_number_integer()) fail("it is damaged: it has a {} where an integer belongs", number.type_name());
  return number.get<std::int64_t>();
}

Ints integers_of(const Json& list) {
  Ints values;
  for (const Json& each : items(list)) values.push_back(integer_of(each));
  return values;
}

DType element_type(const Json& type) {
  static const std::unordered_map<std::string_view, DType> kTypes{
      {"0.t_bool", DType::Bool},        {"0.t_i8", DType::Int8},
      {"0.t_ui8", DType::UInt8},        {"0.t_i16", DType::Int16},
      {"0.t_i32", DType::Int32},        {"0.t_i64", DType::Int64},
      {"0.t_index", DType::Int64},      {"0.t_f16", DType::Float16},
      {"0.t_bf16", DType::BFloat16},    {"0.t_f32", DType::Float32},
      {"0.t_f64", DType::Float64},      {"0.t_c64", DType::Complex64},
      {"0.t_c128", DType::Complex128},  {"0.t_f8e4m3fn", DType::Float8E4M3FN},
      {"0.t_f8e5m2", DType::Float8E5M2}};
  const auto found = kTypes.find(tag_of(type));
  return found == kTypes.end() ? DType::Undefined : found->second;
}

Type single_type(const Json& type) {
  const bool is_array = tag_of(type) == "1.t_dense_tensor_array";
  if (!is_array && tag_of(type) != "0.t_dtensor") return {};
  const Json& parts = member(type, "D");
  const Type tensor = recorded_type(element_type(parts.at(0)), integers_of(parts.at(1)));
  return is_array ? Type::container(Type::Kind::Sequence, tensor) : tensor;
}

/// The value of anything but an array of tagged values.
AttributeValue plain_value(const Json& entry) {
  if (const auto special = entry.find("VD"); special != entry.end()) {
    const std::string& text = text_of(*special);
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (text == "INF" || text == "-INF") return text == "INF" ? kInfinity : -kInfinity;
    if (text != "NaN" && text != "NAN") fail("it is damaged: '{}' is no number", printable(text));
    return std::numeric_limits<double>::quiet_NaN();
  }
  const std::string& tag = tag_of(entry);
  if (tag == "1.a_intarray") return integers_of(member(entry, "D"));
  if (!entry.contains("D")) return Strings{};
  const Json& data = tag == "1.a_scalar" ? member(entry, "D").at(1) : member(entry, "D");
  if (data.is_string()) return text_of(data);
  if (data.is_number_float() || (data.is_number() && tag.starts_with("0.a_f"))) return data.get<double>();
  if (data.is_number() || data.is_boolean()) return integer_of(data);
  return Strings{tag};  // Places, types and complex numbers: no converter takes them.
}

AttributeValue attribute_value(const Json& entry) {
  if (tag_of(entry) != "0.a_array") return plain_value(entry);
  Ints ints;
  Floats floats;
  Strings strings;
  for (const Json& each : items(entry, "D")) {
    const AttributeValue value = plain_value(each);
    if (const auto* integer = std::get_if<std::int64_t>(&value)) {
      floats.push_back(static_cast<double>(ints.emplace_back(*integer)));
    } else if (const auto* real = std::get_if<double>(&value)) {
      floats.push_back(*real);
    } else {
      strings.push_back(std::holds_alternative<std::string>(value) ? std::get<std::string>(value) : tag_of(each));
    }
  }
  if (!strings.empty()) return strings;
  return ints.size() == floats.size() ? AttributeValue(ints) : floats;
}

/// Only Paddle's own operators go without their dialect.
std::string operator_name(const std::string& tag) {
  constexpr auto kDialects = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"0.", "builtin."}, {"1.", ""}, {"pd_op.", ""}, {"2.", "cf."}, {"3.", "custom_op."}, {"4.", "dist_op."}});
  for (const auto& [prefix, name] : kDialects) {
    if (tag.starts_with(prefix)) return std::string(name) + tag.substr(prefix.size());
  }
  return tag;
}

/// Which operand an in-place operator overwrites with its first result.
std::optional<std::size_t> overwritten_operand(std::string_view type) {
  if (type == "array_pop") return 0;
  if (!type.ends_with('_') || type.ends_with("batch_norm_") || type == "rnn_") return std::nullopt;
  return type == "assign_out_" || type == "where_" ? 1 : 0;
}

class PirReader {
 public:
  Program read(const Json& root) {
    const Json& base = member(root, "base_code");
    if (text_of(member(base, "magic")) != "pir") fail("it is not a PIR program");
    const std::int64_t version = integer_of(member(base, "version"));
    if (version < 0 || version > kNewestVersion)
      fail("its PIR format version is {}, and nnferry knows those up to {}", version, kNewestVersion);
    program_.main = read_region(member(member(root, "program"), "regions").at(0), 0);
    return std::move(program_);
  }

 private:
  VariableId declare(const Json& entry, const char* id_key, std::string_view stem, int depth) {
    const std::int64_t id = integer_of(member(entry, id_key));
    Variable variable{.name = fmt::format("{}_{}", stem, id), .depth = depth};
    const Json& type = member(entry, "TT");
    if (tag_of(type) == "0.t_vec") {
      for (const Json& each : items(type, "D")) variable.types.push_back(single_type(each));
    } else {
      variable.types.push_back(single_type(type));
    }
    program_.variables.push_back(std::move(variable));
    return ids_[id] = program_.variables.size() - 1;
  }

  Block read_region(const Json& region, int depth) {
    if (depth > limits::kNesting) fail("its blocks nest deeper than {}", limits::kNesting);
    if (items(region, "blocks").size() != 1) fail("a region has {} blocks, not one", items(region, "blocks").size());
    const Json& source = items(region, "blocks").front();
    Block block{.depth = depth};
    for (const Json& argument : items(source, "args"))
      block.arguments.push_back(declare(argument, "#", "carried", depth));
    for (const Json& argument : items(source, "kwargs"))
      add_input(text_of(member(argument, "key")), declare(argument, "#", "", depth), {});
    for (const Json& entry : items(source, "ops")) {
      if (tag_of(entry) == "p") {
        const Json::array_t& flags = items(entry, "OA");
        add_parameter(text_of(member(entry, "A").at(3)), declare(member(entry, "O"), "%", "", 0),
                      flags.empty() || integer_of(flags[0]) != 0);
      } else if (Operation operation = read_operation(entry, depth); !take_structural(entry, operation, block)) {
        block.operations.push_back(std::move(operation));
      }
    }
    return block;
  }

  Operation read_operation(const Json& entry, int depth) {
    Operation operation{.type = operator_name(tag_of(entry))};
    for (const Json& operand : items(entry, "I")) {
      const std::int64_t id = integer_of(member(operand, "%"));
      if (id != 0 && !ids_.contains(id))
        fail("a {} operator reads value {}, which nothing computes", printable(operation.type), id);
      operation.inputs.push_back({.variables = id == 0 ? VariableIds() : VariableIds{ids_[id]}});
    }
    for (const Json& attribute : items(entry, "A"))
      operation.attributes.set(text_of(member(attribute, "N")), attribute_value(member(attribute, "AT")));
    operation.scope = operation.attributes.take<std::string>("struct_name").value_or("");
    for (const Json& region : items(entry, "regions")) operation.blocks.push_back(read_region(region, depth + 1));

    const std::optional<std::size_t> target = overwritten_operand(operation.type);
    std::string_view stem = operation.type;
    if (stem.ends_with('_')) stem.remove_suffix(1);
    stem.remove_prefix(stem.rfind('.') + 1);
    for (const Json& result : items(entry, "O")) {
      // Later readers of the operand see the new value, so the result is the same variable.
      const bool is_alias = operation.outputs.empty() && target && *target < operation.inputs.size() &&
                            !operation.inputs[*target].variables.empty();
      if (is_alias) ids_[integer_of(member(result, "%"))] = operation.inputs[*target].variables.front();
      operation.outputs.push_back(is_alias ? operation.inputs[*target]
                                           : Slot{.variables = {declare(result, "%", stem, depth)}});
    }
    return operation;
  }

  /// Takes in the operators that only declare something.
  bool take_structural(const Json& entry, const Operation& operation, Block& block) {
    const auto only = [&](const std::vector<Slot>& slots) {
      if (slots.size() != 1 || slots.front().variables.empty()) fail("a {} operator names no value", operation.type);
      return slots.front().variables.front();
    };
    const Attributes& attributes = operation.attributes;
    if (operation.type == "cf.yield") {
      for (const Slot& slot : operation.inputs) block.yields.push_back(only({slot}));
    } else if (operation.type == "builtin.parameter") {
      add_parameter(attributes.require<std::string>("parameter_name"), only(operation.outputs), true);
    } else if (operation.type == "data" && is_persistable(entry)) {
      add_parameter(attributes.require<std::string>("name"), only(operation.outputs), true);
    } else if (operation.type == "data" || operation.type == "feed") {
      add_input(attributes.require<std::string>("name"), only(operation.outputs), attributes.get<std::int64_t>("col"));
    } else if (operation.type == "fetch") {
      const VariableId id = only(operation.inputs);
      program_.outputs.push_back(
          {attributes.require<std::string>("name"), id, attributes.integer("col", std::ssize(program_.outputs))});
      if (!operation.outputs.empty()) ids_[integer_of(member(items(entry, "O").front(), "%"))] = id;
    } else {
      return operation.type == "builtin.shadow_output";
    }
    return true;
  }

  static bool is_persistable(const Json& entry) {
    return std::ranges::any_of(items(entry, "OA"), [](const Json& flag) {
      return text_of(member(flag, "N")) == "persistable" &&
             std::ranges::any_of(items(member(flag, "AT"), "D"),
                                 [](const Json& each) { return integer_of(member(each, "D")) != 0; });
    });
  }

  void add_input(const std::string& name, VariableId id, std::optional<std::int64_t> column) {
    program_.variables[id].name = name;
    program_.inputs.push_back({name, id, column.value_or(std::ssize(program_.inputs))});
  }

  void add_parameter(const std::string& name, VariableId id, bool is_stored) {
    program_.variables[id].name = name;
    (is_stored ? program_.parameters : program_.scratch).push_back(id);
  }

  Program program_;
  std::unordered_map<std::int64_t, VariableId> ids_;
};

}  // namespace

Program parse_pir(std::string_view text) {
  try {
    return PirReader().read(Json::parse(text));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    constexpr std::size_t kLongest = 200;
    fail("it is truncated or damaged: {}", printable(message.substr(message.find(']') + 2, kLongest)));
  }
}

}  // namespace nnferry::paddle

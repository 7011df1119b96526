// Reads the protobuf ProgramDesc of Paddle 1 and 2.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "nnferry/graph/limits.h"
#include "nnferry/paddle/program.h"
#include "nnferry/paddle/wire.h"

namespace nnferry::paddle {
namespace {

enum VariableKind : std::uint8_t { kDenseTensor = 7, kSelectedRows = 8, kTensorArray = 13 };

enum AttributeKind : std::uint8_t {
  kInt,
  kFloat,
  kString,
  kInts,
  kFloats,
  kStrings,
  kBoolean,
  kBooleans,
  kBlock,
  kLong,
  kBlocks,
  kLongs,
  kFloat64s,
  kVar,
  kVars,
  kFloat64,
  kScalar,
  kScalars,
};

struct Declaration {
  Variable variable;
  bool is_stored = false;
};

Declaration parse_variable(std::string_view message) {
  Declaration result{.variable = {.types = {Type()}}};
  Type& type = result.variable.types.front();
  std::int64_t kind = kDenseTensor;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) result.variable.name = field.bytes();
    if (field.number() == 3) result.is_stored = field.integer() != 0;
    if (field.number() != 2) continue;
    for (Fields part(field.bytes()); part.next();) {
      if (part.number() == 1) kind = part.integer();
      if (part.number() != 3 && part.number() != 4) continue;
      for (Fields tensor(part.bytes()); tensor.next();) {
        if (tensor.number() == 1) type = parse_tensor_description(tensor.bytes());
      }
    }
  }
  if (kind == kTensorArray) type = Type::container(Type::Kind::Sequence, type);
  result.is_stored = result.is_stored && (kind == kDenseTensor || kind == kSelectedRows);
  return result;
}

/// Whichever of an Attr's many value fields are there.
struct RawAttribute {
  std::string name;
  std::int64_t kind = kInt;
  Ints ints;
  Floats floats;
  Strings strings;

  explicit RawAttribute(std::string_view message) {
    for (Fields field(message); field.next() && name != "op_callstack";) {
      switch (field.number()) {
        case 1: name = field.bytes(); break;
        case 2: kind = field.integer(); break;
        case 3:
        case 6:
        case 10:
        case 11:
        case 12:
        case 13:
        case 14:
        case 15: field.append_integers(ints); break;
        case 4:
        case 7: field.append_floats<float>(floats); break;
        case 16:
        case 19: field.append_floats<double>(floats); break;
        case 5:
        case 8:
        case 17:
        case 18: strings.emplace_back(field.bytes()); break;
        case 20:
        case 21: add_scalar(field.bytes()); break;
        default: break;
      }
    }
  }

  /// Each real number goes to `floats`, and to `ints` too if it is an integer.
  void add_scalar(std::string_view message) {
    for (Fields field(message); field.next();) {
      if (field.number() == 2 || field.number() == 3)
        floats.push_back(static_cast<double>(ints.emplace_back(field.integer())));
      if (field.number() == 4) field.append_floats<double>(floats);
      if (field.number() == 5) strings.emplace_back("complex");
    }
  }

  [[nodiscard]] AttributeValue value() const {
    switch (kind) {
      case kInt:
      case kBoolean:
      case kLong: return ints.empty() ? 0 : ints.back();
      case kFloat:
      case kFloat64: return floats.empty() ? 0.0 : floats.back();
      case kString: return strings.empty() ? std::string() : strings.back();
      case kInts:
      case kBooleans:
      case kLongs:
      case kBlocks: return ints;
      case kFloats:
      case kFloat64s: return floats;
      case kScalar:
      case kScalars:
        if (!strings.empty()) return strings;
        return ints.size() == floats.size() ? AttributeValue(ints) : floats;
      default: return strings;
    }
  }
};

class LegacyReader {
 public:
  Program read(std::string_view bytes) {
    program_.is_legacy = true;
    for (Fields field(bytes); field.next();) {
      if (field.number() == 1) blocks_.emplace_back(field.bytes());
      if (field.number() == 4) read_version(field.bytes());
    }
    program_.main = read_block(0);
    // Paddle saves what any block declares, even one that no operator runs.
    for (const std::optional<std::string_view>& unused : blocks_) {
      if (unused) declare_variables(*unused);
    }
    return std::move(program_);
  }

 private:
  using Scope = std::unordered_map<std::string, VariableId>;

  void read_version(std::string_view message) {
    for (Fields field(message); field.next();) {
      const std::int64_t number = field.number() == 1 ? field.integer() : 0;
      if (number > 0) program_.version = fmt::format("{}.{}.{}", number / 1000000, number / 1000 % 1000, number % 1000);
    }
  }

  VariableId add(Variable variable) {
    program_.variables.push_back(std::move(variable));
    return program_.variables.size() - 1;
  }

  Scope declare_variables(std::string_view block) {
    Scope scope;
    for (Fields field(block); field.next();) {
      if (field.number() != 3) continue;
      auto [variable, is_stored] = parse_variable(field.bytes());
      const std::string name = variable.name;
      if (scope.contains(name)) continue;
      variable.depth = is_stored ? 0 : static_cast<int>(scopes_.size());
      if (is_stored && !stored_.contains(name)) program_.parameters.push_back(stored_[name] = add(variable));
      scope[name] = is_stored ? stored_[name] : add(std::move(variable));
    }
    return scope;
  }

  /// A name that nothing declares is a variable of unknown type.
  VariableId resolve(std::string_view text) {
    const std::string name(text);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return scopes_.front()[name] = add({.name = name, .types = {Type()}});
  }

  Block read_block(std::int64_t index) {
    if (index < 0 || index >= std::ssize(blocks_)) fail("it refers to block {}, but has {}", index, blocks_.size());
    const std::optional<std::string_view> message = std::exchange(blocks_[index], std::nullopt);
    if (!message) fail("it uses block {} twice", index);
    if (std::ssize(scopes_) > limits::kNesting) fail("its blocks nest deeper than {}", limits::kNesting);
    Block block{.depth = static_cast<int>(scopes_.size())};
    scopes_.push_back(declare_variables(*message));
    for (Fields field(*message); field.next();) {
      if (field.number() != 4) continue;
      Operation operation = read_operation(field.bytes());
      if (operation.type == "feed" && index == 0) {
        add_terminal(operation, operation.outputs, program_.inputs);
      } else if (operation.type == "fetch" && index == 0) {
        add_terminal(operation, operation.inputs, program_.outputs);
      } else {
        block.operations.push_back(std::move(operation));
      }
    }
    scopes_.pop_back();
    return block;
  }

  void add_terminal(const Operation& operation, const std::vector<Slot>& slots, std::vector<Terminal>& terminals) {
    if (slots.empty() || slots.front().variables.size() != 1) fail("a {} operator names no variable", operation.type);
    const VariableId id = slots.front().variables.front();
    terminals.push_back({program_.variables[id].name, id, operation.attributes.integer("col", std::ssize(terminals))});
  }

  Slot read_slot(std::string_view message) {
    Slot slot;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) slot.name = field.bytes();
      if (field.number() == 2 && field.bytes() != "@EMPTY@") slot.variables.push_back(resolve(field.bytes()));
    }
    return slot;
  }

  Operation read_operation(std::string_view message) {
    Operation operation;
    for (Fields field(message); field.next();) {
      if (field.number() == 1) operation.inputs.push_back(read_slot(field.bytes()));
      if (field.number() == 2) operation.outputs.push_back(read_slot(field.bytes()));
      if (field.number() == 3) operation.type = field.bytes();
      if (field.number() == 4) add_attribute(RawAttribute(field.bytes()), operation);
    }
    return operation;
  }

  void add_attribute(const RawAttribute& raw, Operation& operation) {
    if (raw.name == "op_namescope" || raw.name == "struct_name") {
      if (!raw.strings.empty() && raw.strings.back().size() > operation.scope.size())
        operation.scope = raw.strings.back();
    } else if (raw.kind == kBlock) {
      operation.blocks.push_back(read_block(raw.ints.empty() ? 0 : raw.ints.back()));
    } else if (raw.kind == kVar || raw.kind == kVars) {
      Slot& slot = operation.inputs.emplace_back(Slot{.name = '@' + raw.name});
      for (const std::string& name : raw.strings) slot.variables.push_back(resolve(name));
    } else if (!raw.name.starts_with("op_")) {
      operation.attributes.set(raw.name, raw.value());
    }
  }

  Program program_;
  std::vector<std::optional<std::string_view>> blocks_;  ///< Empty once it is read.
  std::vector<Scope> scopes_;
  Scope stored_;
};

}  // namespace

Program parse_legacy(std::string_view bytes) { return LegacyReader().read(bytes); }

DType dtype_from_legacy(std::int64_t code) {
  switch (code) {
    case 0: return DType::Bool;
    case 1: return DType::Int16;
    case 2: return DType::Int32;
    case 3: return DType::Int64;
    case 4: return DType::Float16;
    case 5: return DType::Float32;
    case 6: return DType::Float64;
    case 19:
    case 38: return DType::UInt64;
    case 20: return DType::UInt8;
    case 21: return DType::Int8;
    case 22: return DType::BFloat16;
    case 23: return DType::Complex64;
    case 24: return DType::Complex128;
    case 32: return DType::Float8E4M3FN;
    case 33: return DType::Float8E5M2;
    case 37: return DType::UInt32;
    default: return DType::Undefined;
  }
}

Type parse_tensor_description(std::string_view bytes) {
  DType dtype = DType::Undefined;
  Ints dims;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) dtype = dtype_from_legacy(field.integer());
    if (field.number() == 2) field.append_integers(dims);
  }
  return recorded_type(dtype, dims);
}

Type recorded_type(DType dtype, const Ints& dims) {
  if (dims.size() > limits::kRank) fail("a rank of {} is above the limit of {}", dims.size(), limits::kRank);
  Shape shape;
  for (const std::int64_t dim : dims) shape.push_back(dim < 0 ? Dim::size() : dim);
  return Type::tensor(dtype, std::move(shape));
}

}  // namespace nnferry::paddle

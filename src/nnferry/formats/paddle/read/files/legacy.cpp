// Reads the protobuf ProgramDesc of Paddle 1 and 2.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "nnferry/formats/paddle/read/files/legacy.pb.h"
#include "nnferry/formats/paddle/read/files/program.h"
#include "nnferry/graph/limits.h"
#include "nnferry/io/wire.h"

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

Type type_of(const legacy::Tensor& tensor) {
  return recorded_type(dtype_from_legacy(tensor.dtype()), {tensor.dims().begin(), tensor.dims().end()});
}

Type type_of(const legacy::Variable::Type& declared) {
  const legacy::Variable::Holder& holder = declared.has_array() ? declared.array() : declared.dense();
  const Type type = holder.has_tensor() ? type_of(holder.tensor()) : Type();
  return declared.kind() == kTensorArray ? Type::container(Type::Kind::Sequence, type) : type;
}

/// Integers if all are. A complex number becomes text, which no converter takes for a number.
AttributeValue value_of(const std::vector<legacy::Scalar>& scalars) {
  Ints ints;
  Floats floats;
  for (const legacy::Scalar& scalar : scalars) {
    if (scalar.has_complex()) return Strings{"complex"};
    if (!scalar.has_real()) ints.push_back(scalar.has_boolean() ? std::int64_t{scalar.boolean()} : scalar.integer());
    floats.push_back(scalar.has_real() ? scalar.real() : static_cast<double>(ints.back()));
  }
  return ints.size() == floats.size() ? AttributeValue(ints) : floats;
}

AttributeValue value_of(const legacy::Attribute& a) {
  switch (a.kind()) {
    case kInt: return std::int64_t{a.int_value()};
    case kBoolean: return std::int64_t{a.boolean()};
    case kLong: return a.long_value();
    case kFloat: return double{a.float_value()};
    case kFloat64: return a.double_value();
    case kString: return a.string_value();
    case kInts: return Ints(a.ints().begin(), a.ints().end());
    case kBooleans: return Ints(a.booleans().begin(), a.booleans().end());
    case kLongs: return Ints(a.longs().begin(), a.longs().end());
    case kBlocks: return Ints(a.blocks().begin(), a.blocks().end());
    case kFloats: return Floats(a.floats().begin(), a.floats().end());
    case kFloat64s: return Floats(a.doubles().begin(), a.doubles().end());
    case kScalar: return value_of(std::vector{a.scalar()});
    case kScalars: return value_of(std::vector(a.scalars().begin(), a.scalars().end()));
    default: return Strings(a.strings().begin(), a.strings().end());
  }
}

class LegacyReader {
 public:
  Program read(const legacy::Program& message) {
    program_.is_legacy = true;
    for (const legacy::Block& block : message.blocks()) blocks_.push_back(&block);
    if (const std::int64_t number = message.version().number(); number > 0)
      program_.version = fmt::format("{}.{}.{}", number / 1000000, number / 1000 % 1000, number % 1000);
    program_.main = read_block(0);
    // Paddle saves what any block declares, even one that no operator runs.
    for (const legacy::Block* unused : blocks_) {
      if (unused != nullptr) declare_variables(*unused);
    }
    return std::move(program_);
  }

 private:
  using Scope = std::unordered_map<std::string, VariableId>;

  VariableId add(Variable variable) {
    program_.variables.push_back(std::move(variable));
    return program_.variables.size() - 1;
  }

  Scope declare_variables(const legacy::Block& block) {
    Scope scope;
    for (const legacy::Variable& declared : block.variables()) {
      const std::string& name = declared.name();
      if (scope.contains(name)) continue;
      const int kind = declared.type().kind();
      const bool is_stored = declared.is_stored() && (kind == kDenseTensor || kind == kSelectedRows);
      Variable variable{name, {type_of(declared.type())}, is_stored ? 0 : static_cast<int>(scopes_.size())};
      variable.lod_levels = std::clamp(declared.type().dense().lod_level(), 0, limits::kNesting);
      variable.checks_feed = declared.checks_feed();
      if (is_stored && !stored_.contains(name)) program_.parameters.push_back(stored_[name] = add(variable));
      scope[name] = is_stored ? stored_[name] : add(std::move(variable));
    }
    return scope;
  }

  /// A name that nothing declares is a variable of unknown type.
  VariableId resolve(const std::string& name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    return scopes_.front()[name] = add({.name = name, .types = {Type()}});
  }

  Block read_block(std::int64_t index) {
    if (index < 0 || index >= std::ssize(blocks_)) fail("it refers to block {}, but has {}", index, blocks_.size());
    const legacy::Block* message = std::exchange(blocks_[index], nullptr);
    if (message == nullptr) fail("it uses block {} twice", index);
    if (std::ssize(scopes_) > limits::kNesting) fail("its blocks nest deeper than {}", limits::kNesting);
    Block block{.depth = static_cast<int>(scopes_.size())};
    scopes_.push_back(declare_variables(*message));
    for (const legacy::Operation& each : message->operations()) {
      Operation operation = read_operation(each);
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

  Slot read_slot(const legacy::Operation::Slot& message) {
    Slot slot{.name = message.name()};
    for (const std::string& name : message.variables()) {
      if (name != "@EMPTY@") slot.variables.push_back(resolve(name));
    }
    return slot;
  }

  Operation read_operation(const legacy::Operation& message) {
    Operation operation{.type = message.type()};
    for (const auto& slot : message.inputs()) operation.inputs.push_back(read_slot(slot));
    for (const auto& slot : message.outputs()) operation.outputs.push_back(read_slot(slot));
    for (const legacy::Attribute& attribute : message.attributes()) add_attribute(attribute, operation);
    return operation;
  }

  void add_attribute(const legacy::Attribute& attribute, Operation& operation) {
    const std::string& name = attribute.name();
    if (name == "op_namescope" || name == "struct_name") {
      if (attribute.string_value().size() > operation.scope.size()) operation.scope = attribute.string_value();
    } else if (attribute.kind() == kBlock) {
      operation.blocks.push_back(read_block(attribute.block()));
    } else if (attribute.kind() == kVar || attribute.kind() == kVars) {
      Slot& slot = operation.inputs.emplace_back(Slot{.name = '@' + name});
      if (attribute.has_variable()) slot.variables.push_back(resolve(attribute.variable()));
      for (const std::string& variable : attribute.variables()) slot.variables.push_back(resolve(variable));
    } else if (!name.starts_with("op_")) {
      operation.attributes.set(name, value_of(attribute));
    }
  }

  Program program_;
  std::vector<const legacy::Block*> blocks_;  ///< Null once it is read.
  std::vector<Scope> scopes_;
  Scope stored_;
};

}  // namespace

bool starts_like_legacy(std::string_view head) {
  // Its first block: a length, index 0, and then the key of the parent's index.
  if (!head.starts_with('\x0a')) return false;
  head.remove_prefix(1);
  return take_varint(head) && head.starts_with(std::string_view("\x08\0\x10", 3));
}

Program parse_legacy(std::string_view bytes) {
  google::protobuf::Arena arena;
  auto& message = *google::protobuf::Arena::CreateMessage<legacy::Program>(&arena);
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())))
    fail("it is truncated or damaged: it is not a valid Paddle program");
  return LegacyReader().read(message);
}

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
  legacy::Tensor tensor;
  return tensor.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? type_of(tensor) : Type();
}

Type recorded_type(DType dtype, const Ints& dims) {
  if (dims.size() > limits::kRank) fail("a rank of {} is above the limit of {}", dims.size(), limits::kRank);
  Shape shape;
  for (const std::int64_t dim : dims) shape.push_back(dim < 0 ? Dim::size() : dim);
  return Type::tensor(dtype, std::move(shape));
}

}  // namespace nnferry::paddle

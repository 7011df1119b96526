#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/graph/attributes.h"
#include "nnferry/graph/type.h"

/// A Paddle program, whichever format it was stored in. It is not in SSA form: a variable may be written many times.
namespace nnferry::paddle {

/// A position in `Program::variables`.
using VariableId = std::size_t;
using VariableIds = std::vector<VariableId>;

struct Operation;

struct Variable {
  std::string name;
  /// The recorded type: one, or one for each tensor of a PIR list. A tensor array is a sequence.
  std::vector<Type> types;
  int depth = 0;  ///< Of the block that declares it. The main block's is 0.
  int lod_levels = 0;
  bool checks_feed = true;  ///< Paddle 1 at first let an input have any shape, whatever was recorded.
  /// Null stands for being an output of the model or of a block.
  std::vector<const Operation*> readers;

  [[nodiscard]] bool is_read() const { return !readers.empty(); }
};

struct Slot {
  std::string name;  ///< Empty in PIR, which goes by position. `@axis` for a legacy attribute that names variables.
  VariableIds variables;
};

struct Block;

struct Operation {
  std::string type;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  Attributes attributes;  ///< Booleans are integers.
  std::vector<Block> blocks;
  std::string scope;  ///< The layer that it belongs to, like `/ResNet/BasicBlock_1/Conv2D/`.
};

struct Block {
  int depth = 0;
  VariableIds arguments;
  std::vector<Operation> operations;
  VariableIds yields;
};

/// An input or output of the model.
struct Terminal {
  std::string name;
  VariableId variable;
  std::int64_t column;
};

struct Program {
  bool is_legacy = false;
  std::string version;  ///< Of the Paddle that wrote it, where the file tells.
  std::vector<Variable> variables;
  Block main;
  std::vector<Terminal> inputs;
  std::vector<Terminal> outputs;
  VariableIds parameters;  ///< The variables that have a record among the weights.
  VariableIds scratch;     ///< Parameters without a record, like the state of dropout.
};

bool starts_like_legacy(std::string_view head);
Program parse_legacy(std::string_view bytes);
Program parse_pir(std::string_view text);

/// The element type that the legacy format numbers so, if ONNX has it.
DType dtype_from_legacy(std::int64_t code);
/// The type in a legacy TensorDesc message, which weight files hold too. Unknown if it is damaged.
Type parse_tensor_description(std::string_view bytes);
inline bool is_complex(const Type& type) { return type.dtype == DType::Complex64 || type.dtype == DType::Complex128; }
/// A negative size is free.
Type recorded_type(DType dtype, const Ints& dims);

}  // namespace nnferry::paddle

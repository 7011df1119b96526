#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nnferry/graph/attributes.h"

namespace nnferry::cases::sweep {

/// An input or output of an operator.
struct Formal {
  std::string name;
  std::string type_name;      ///< Formals that share it have one type.
  std::vector<DType> dtypes;  ///< Of its tensors, or if it takes none, of those in its sequences or optionals. Sorted.
  bool is_optional = false;
  bool is_variadic = false;
};

struct FormalAttribute {
  std::string name;
  bool is_required = false;
  bool is_real = false;
  std::optional<AttributeValue> fallback;  ///< The default, if that is one number or string.
};

/// One version of an operator, as ONNX's schema gives it.
struct Definition {
  std::string op;
  int first_opset = 0;
  int last_opset = 0;
  std::vector<Formal> inputs;
  std::vector<Formal> outputs;
  std::vector<FormalAttribute> attributes;  ///< Sorted by name.
};

/// The versions of an operator of the default domain, oldest first, less those that are deprecated.
std::vector<Definition> definitions_of(const std::string& op);

}  // namespace nnferry::cases::sweep

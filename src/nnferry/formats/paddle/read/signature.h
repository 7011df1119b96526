#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/graph/attributes.h"

namespace nnferry::paddle {

/// What a converter calls an operator's operands, results and attributes, and where one format keeps them.
struct Signature {
  struct Entry {
    std::string name;
    bool is_list = false;
    Strings sources;  ///< In the legacy format: slots and `@attributes`, in order of priority.
  };

  std::string type;
  bool is_legacy = false;
  std::vector<Entry> operands;
  std::vector<Entry> results;
  std::map<std::string, std::string, std::less<>> renamed;  ///< From the converter's attribute to the file's.
};

/// Whether an attribute that no converter read makes no difference to what Paddle's plain kernels compute.
bool is_harmless(const Attribute& attribute);

}  // namespace nnferry::paddle

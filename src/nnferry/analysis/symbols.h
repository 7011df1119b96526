#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Symbols for the results of functions that are no polynomials. The same function of the same Dims gives the same
/// symbol, so that equal sizes stay provably equal.
class Symbols {
 public:
  Dim apply(std::string_view function, const std::vector<Dim>& arguments, bool is_size);
  /// The size that two broadcast sizes give.
  Dim broadcast(const Dim& a, const Dim& b);
  Shape broadcast(const Shape& a, const Shape& b);

 private:
  std::unordered_map<std::string, Dim> results_;
  std::unordered_map<std::string, std::set<std::string>> broadcast_operands_;
};

/// The elements of a small integer or boolean tensor: numbers for a constant, and new symbols where nothing is known
/// of them. Empty for null, and for other types and sizes.
std::optional<std::vector<Dim>> elements_of(Value* value);

/// Whether it holds constants or sizes of which none is below zero, whatever the model's inputs are.
bool is_never_negative(const Value* value);

/// Works out the `elements` of the node's outputs, where it computes with sizes.
void track_elements(Node& node, Symbols& symbols);

}  // namespace nnferry

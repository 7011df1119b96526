#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/convert/registry.h"

namespace nnferry::mxnet::reading {

class Op;
class Relations;

/// How an operator's shapes and types follow from each other, for working out those of the model's inputs.
using Relate = std::function<void(Relations&)>;

struct Converter {
  std::vector<std::string> names;  ///< The operator's own, then its aliases.
  std::function<void(Op&)> convert;
  Relate relate;
  /// A letter for each input, the last of which holds for any further ones: `d` data; `w` a layer's weight, which the
  /// params must hold; `e` data whose shape the result has; `r` data whose rows it treats one by
  /// one; `s` an initial state; `-` a label, which inference ignores.
  std::string_view roles = "d";

  [[nodiscard]] char role(std::size_t slot) const { return roles[slot < roles.size() ? slot : roles.size() - 1]; }
};

/// The converters from MXNet's operators.
class Converters : public Registry<Converter> {
 public:
  /// `names` are separated by spaces.
  void add(std::string_view names, std::function<void(Op&)> convert, Relate relate = {}, std::string_view roles = "d");
  /// For an operator whose inputs and result all have one shape and type.
  void add_elementwise(std::string_view names, std::function<void(Op&)> convert, std::string_view roles = "e");
};

void add_all_ops(Converters& registry);

/// The common ways to relate. Each also gives the first input and the result one element type.
void same_shape(Relations& node);  ///< The first input has the result's shape.
void same_rank(Relations& node);   ///< The first input has the result's rank.
void all_same_rank(Relations& node);
void same_type(Relations& node);
/// The inputs that are no weights most likely have the result's rank.
void broadcasts(Relations& node);
/// The first input and the result have this rank.
Relate has_rank(std::int64_t rank);
/// Images, and rows that each name one of them and a box in it.
void relate_regions(Relations& node);

}  // namespace nnferry::mxnet::reading

#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/analysis/ranges.h"
#include "nnferry/graph/graph.h"

/// What can be proved of a tensor's elements from the nodes that make it. Each looks back a bounded number of nodes.
namespace nnferry::idioms {

/// The number that all elements are. A weight has none, unless `of_weights` is set.
std::optional<double> uniform_value(const Value& value, bool of_weights = false);

/// Each element is its own index along one axis, plus an offset.
struct Positions {
  std::int64_t axis;  ///< From the back: -1 is the last.
  Dim count;
  std::int64_t offset = 0;
};

std::optional<Positions> positions_of(const Value& value);

/// For indices: whether they are picked from positions, or from constants that are not negative.
bool is_never_negative(const Value& value);

/// The one axis that a reduction shrinks to size 1. Empty if there is no such axis, and for null.
std::optional<std::int64_t> kept_axis(const Node* reduction);

/// Attention masks. It remembers what it found, since all layers of a model ask about the same mask.
class Masks {
 public:
  /// One number on and below the diagonal of the last two axes, and one above it.
  struct Triangle {
    double lower;
    double upper;
    /// Its sizes, wherever it can be broadcast against these.
    Dim rows;
    Dim columns;
  };

  std::optional<Triangle> triangle(const Value& value, int depth = 0);
  /// Whether every row has an element above minus infinity.
  bool leaves_every_row_open(const Value& value);
  /// Whether no element is plus infinity or NaN.
  bool stays_below_infinity(const Value& value);
  /// Whether it rounds scores alike wherever it stands in a sum: it is small, or it hides keys and is 0 elsewhere.
  bool commutes(const Value& value);

 private:
  std::optional<Triangle> derive_triangle(const Node& node, int depth);
  /// The least element on and below the diagonal.
  double lowest_visible(const Value& value, int depth = 0);

  std::unordered_map<const Value*, std::optional<Triangle>> triangles_;
  Ranges ranges_;
};

/// Finds operators that make NaN of finite numbers, such as a logarithm.
class NanSources {
 public:
  /// Whether one may lead to `value`. So that no node is visited twice, it says yes for all values after the first.
  bool may_reach(const Value& value);

 private:
  std::unordered_set<const Value*> seen_;
  bool has_found_ = false;
};

/// Equal for equal tensors. Empty for a large one.
std::string key_of(const Tensor& tensor);
/// Equal for nodes of one operator with equal attributes. Empty if it cannot tell.
std::string form_of(const Node& node);

}  // namespace nnferry::idioms

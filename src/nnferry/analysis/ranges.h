#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Whether `test` holds for each element and its index. Reads a piece at a time, and no further than it must.
bool all_elements(const Tensor& tensor, const std::function<bool(std::int64_t, double)>& test);

/// What every element of a tensor lies between, unless it is NaN.
struct Range {
  double low;
  double high;
  bool may_be_nan = false;

  static Range of(DType dtype);
  /// Whether a type holds all of it as finite numbers.
  [[nodiscard]] bool fits(DType dtype) const;
};

/// Proves ranges from the nodes that make a value. It looks back a bounded number of nodes, and remembers what it
/// found.
class Ranges {
 public:
  Range of(const Value& value, int depth = 0);
  /// For a value that no node makes, such as a loop's counter.
  void assume(const Value& value, const Range& range) { known_[&value] = range; }

  /// Whether integer arithmetic, or a cast between integers, may give what its type cannot hold, so that it wraps
  /// around. False for a value that only sets the sizes of tensors: those are below `limits::kAxis`.
  bool may_wrap(const Node& node);

 private:
  /// In real numbers, before the result's type rounds or wraps.
  Range exact(const Node& node, int depth);

  std::unordered_map<const Value*, Range> known_;
};

}  // namespace nnferry

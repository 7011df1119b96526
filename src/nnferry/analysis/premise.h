#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace nnferry {

/// Something about the inputs' sizes that a rewrite needed and could not prove. The result must check it when it runs.
struct Premise {
  enum class Kind : std::uint8_t { AreEqual, NotAllZero };

  /// An axis of one of the graph's inputs.
  struct Place {
    std::size_t input;
    std::int64_t axis;

    bool operator==(const Place&) const = default;
  };

  Kind kind;
  std::vector<Place> sizes;

  bool operator==(const Premise&) const = default;
};

}  // namespace nnferry

#pragma once

#include <cstddef>
#include <cstdint>

/// Bounds that keep a hostile or broken file from exhausting the machine. docs/limits.md lists them.
namespace nnferry::limits {

inline constexpr std::size_t kRank = 64;
inline constexpr std::int64_t kAxis = std::int64_t{1} << 31;  ///< Every axis is shorter.
inline constexpr int kNesting = 32;                           ///< Of subgraphs, and of functions that call functions.
inline constexpr std::size_t kExpandedNodes = 2'000'000;
inline constexpr int kViewDepth = 8;  ///< Of views of views that folding makes.
inline constexpr std::int64_t kFoldedElements = 1024;
inline constexpr std::int64_t kLoadedElements = std::int64_t{1} << 20;  ///< Of a constant that a converter reads.
inline constexpr std::int64_t kTrackedElements = 64;
inline constexpr std::int64_t kDensifiedBytes = std::int64_t{1} << 30;  ///< Of one sparse tensor.

}  // namespace nnferry::limits

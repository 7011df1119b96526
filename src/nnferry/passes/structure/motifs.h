#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

#include "nnferry/passes/structure/part.h"

namespace nnferry::structure {

/// Where a run of parts is one thing.
struct Motif {
  /// Letters and `[sets]` of them. One with `?` after it may be missing, and one with `*` may also repeat.
  std::string_view pattern;
  char letter;
  std::string_view type = {};  ///< Its class, if it is to have one.
  /// What to call the parts that hold kernels, in turn, with spaces between.
  std::string_view names = {};
};

/// The length of the longest match at the start of `word`; 0 without one.
std::size_t match(std::string_view pattern, std::string_view word);

/// From left to right, makes one part of each run that fits a motif, by the first that does. `finish` gets each.
void apply_motifs(std::span<const Motif> motifs, Parts& chain, const std::function<void(Part&)>& finish = {});

}  // namespace nnferry::structure

#pragma once

#include <limits>

#include "nnferry/cases/sweep/graphs/term.h"

namespace nnferry::cases::sweep::graphs {

inline constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

class Drawing;

/// Adds a few nodes to a float32 tensor, and gives another.
struct Motif {
  enum class Takes : std::uint8_t {
    Anything,  ///< With at least one axis.
    Rows,      ///< Three axes, of which the last is fixed.
    Image,     ///< Four axes, of which the second is fixed.
  };

  Term (*draw)(Drawing&, const Term&);
  Takes takes;
  int tickets;
  bool keeps_sizes = false;  ///< So that it can stand in a block, a branch or a loop.
};

using Motifs = std::vector<Motif>;

void add_arithmetic_motifs(Motifs& motifs);
void add_attention_motifs(Motifs& motifs);
void add_layer_motifs(Motifs& motifs);
void add_size_motifs(Motifs& motifs);
void add_structure_motifs(Motifs& motifs);

/// A graph as it is being drawn. As with `Random`, at most one argument of a call may draw.
class Drawing {
 public:
  explicit Drawing(Random random);

  std::int64_t between(std::int64_t low, std::int64_t high);
  bool percent(int share) { return between(0, 99) < share; }
  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, std::ssize(options) - 1)];
  }
  std::int64_t axis(const Term& x) { return between(-x.rank(), x.rank() - 1); }
  Ints permutation(std::int64_t rank);

  /// One of the graph's few free sizes, or a fixed one.
  Size size();
  /// An input's size that can be broadcast against `size`. Under the same name, it may be 1 in some data sets.
  Size broadcastable(const Size& size);
  /// A new input or an earlier value that can be broadcast against `x`, and leaves its sizes as they are.
  Term partner(const Term& x);
  /// A few motifs that keep the sizes of `x`.
  Term keeping_sizes(Term x, std::int64_t most);
  /// Calls `draw` several times with the same choices, but for one choice in one of the calls.
  Term repeated(Term x, std::int64_t count, const std::function<Term(const Term&, std::int64_t)>& draw);
  /// Makes it an output too, unless it is in a subgraph.
  void expose(const Term& x);
  Term in_subgraph(const std::function<Term()>& draw);

  /// Draws the whole graph, and gives its outputs.
  Terms draw(int nodes);

 private:
  const Motif& pick_motif(const std::function<bool(const Motif&)>& fits);
  Term new_input(Motif::Takes takes);

  Random random_;
  Sizes free_sizes_;
  Terms values_;
  Terms outputs_;
  std::int64_t draws_until_change_ = -1;
  int depth_ = 0;    ///< Of motifs inside motifs.
  int nesting_ = 0;  ///< Of subgraphs.
};

}  // namespace nnferry::cases::sweep::graphs

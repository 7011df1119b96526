#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/graph/graph.h"

/// Finds the modules of a network from its data flow. `modules.cpp` has the order of the steps.
namespace nnferry::structure {

struct Part;
using Parts = std::vector<Part>;

/// One node, or several that belong together.
///
/// A letter says what it is, so that a chain of parts is a word, and a motif is a pattern over words.
///
///     c p d u l   a layer: a spatial, pointwise, depthwise or transposed convolution, or a linear one
///     C P D U L   the same with its activation
///     e r         an embedding, a recurrent layer
///     n a o g z   a norm, an activation, a pooling, a pooling of whole axes, padding
///     s q         a scale or a shift, quantization
///     t i m       a transposition, a change of resolution, any other move
///     f w W       a softmax; attention; attention with its own projections
///     h y         the product of two layers, a concatenation without layers
///     k x         control flow, anything else
///     (           a region that has not been looked at yet
///
/// `blocks.cpp` has the letters of blocks.
struct Part {
  char letter = 'x';
  Node* node = nullptr;
  Parts parts;  ///< In an order in which they can run. Under a node, they are its subgraphs.

  /// The siblings that it reads, by position. `kOutside` stands for what comes from outside their parent.
  std::vector<int> sources;
  bool is_output = false;  ///< Something outside its parent reads it too.

  std::string type;         ///< Its class. Without one, and unless it is a list, its parent holds its contents itself.
  std::string former_type;  ///< The class that it gave up to the one around it.
  bool is_list = false;
  std::string name;  ///< What its parent should call it, if it has a role there.

  /// What it holds, itself included.
  struct Contents {
    int nodes = 0;
    int kernels = 0;  ///< Layers with a matrix or a kernel.
    int layers = 0;   ///< Those, and the norms and activations that have weights.
    int height = 0;
    bool is_strided = false;
    std::uint64_t letters = 0;  ///< Of its nodes, a bit for each.
    std::uint64_t form = 0;     ///< Equal for parts that differ only in numbers.
    std::uint64_t weights = 0;  ///< Equal for parts that have the very same weights. 0 without any.
  } contents;

  [[nodiscard]] bool is_module() const { return !type.empty() || is_list; }
  [[nodiscard]] bool is_any(std::string_view letters) const { return letters.find(letter) != std::string_view::npos; }
  /// Whether one of its nodes has one of these lower-case letters.
  [[nodiscard]] bool holds_any(std::string_view letters) const;
};

inline constexpr int kOutside = -1;

/// `is_data` tells the values that flow through the network from its weights and side inputs.
Part leaf(Node& node, const std::function<bool(const Value*)>& is_data);
/// The parts as one. It reads what the first reads.
Part group(char letter, Parts parts);
/// Gives it a class, unless it has fewer than two layers. A class that would be all that it holds gives up its own.
void make_class(Part& part, std::string type);
/// Works out `contents` again, after its parts have changed.
void tally(Part& part);

/// Whether `torch.nn` has a layer for each of its nodes, or it is a module. Only such a part can be in a `Sequential`.
bool is_sequenceable(const Part& part);
/// Of a region, that is its join.
Node& last_node(const Part& part);
/// The parts inside that are nodes or modules, in order.
std::vector<Part*> members_of(Part& part);

/// Parts of which each feeds only the next.
struct Chain {
  Parts parts;
  std::vector<int> sources;  ///< Other chains, by position.
  bool is_output = false;

  [[nodiscard]] std::string word() const;
  [[nodiscard]] int kernels() const;
};

/// Cuts siblings into the longest chains that there can be.
std::vector<Chain> to_chains(Parts parts);
Parts from_chains(std::vector<Chain> chains);
/// Makes one group of the parts from `first` up to `last`, and moves them out.
Part take_group(char letter, Parts& parts, std::size_t first, std::size_t last);

/// Makes one part of a chain's parts from the first that has a kernel to the last. Null if none has.
Part* group_kernels(Parts& chain, char letter);

/// The values that the node reads, also inside its graphs.
Values reads_of(const Node& node);

std::uint64_t mix(std::uint64_t hash, std::uint64_t value);

}  // namespace nnferry::structure

#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "nnferry/formats/mxnet/read/settings.h"

namespace nnferry::mxnet::reading {

/// The position of an input, or `kResult`.
using Slot = std::int64_t;
inline constexpr Slot kResult = -1;

/// What is known of the nodes' values, and how it passes between them. A node's place stands for its first output.
class Facts {
 public:
  explicit Facts(std::size_t nodes) : values_(nodes) {}

  /// A place for the entry. A further output has the type and the rank of the first.
  std::size_t place_of(const Entry& entry);

  struct Known {
    std::optional<Ints> dims;  ///< -1 is any size.
    DType dtype = DType::Undefined;
  };
  enum class Link : std::uint8_t { Shape, Rank, LikelyRank, Type };

  /// What is known first stays.
  void note(std::size_t node, const Known& known);
  /// Dims to fall back on when nothing else tells the rank.
  void guess(std::size_t node, Ints dims) { guesses_.emplace_back(node, std::move(dims)); }
  /// For ranks, `b` has `offset` more axes than `a`.
  void link(std::size_t a, std::size_t b, Link link, std::int64_t offset = 0);
  /// The result has the highest rank among the operands.
  void broadcast(std::vector<std::size_t> operands, std::size_t result) {
    broadcasts_.emplace_back(std::move(operands), result);
  }
  /// Spreads what is certain. It takes linear time.
  void solve();
  /// Then spreads what is likely, and then the guesses.
  void add_guesses();
  [[nodiscard]] const Known& of(std::size_t node) const { return values_[node].known; }

 private:
  struct Edge {
    std::size_t to;
    Link link;
    std::int64_t offset;
  };
  struct Vertex {
    Known known;
    std::vector<Edge> edges;
  };

  void spread(bool takes_likely);

  std::vector<Vertex> values_;
  std::vector<std::size_t> changed_;
  std::vector<std::pair<std::size_t, Ints>> guesses_;
  std::vector<std::pair<std::vector<std::size_t>, std::size_t>> broadcasts_;
};

/// Through this, an operator tells how its inputs and its result go together. Slots that it lacks are passed over.
class Relations : public Settings {
 public:
  /// `inputs` are the nodes that it reads at inference, and `stored` their dims where the params hold them.
  Relations(Facts& facts, const SymbolNode& node, std::size_t place, std::vector<std::size_t> inputs,
            std::vector<std::optional<Ints>> stored)
      : Settings(node.settings),
        facts_(&facts),
        place_(place),
        inputs_(std::move(inputs)),
        stored_(std::move(stored)) {}

  [[nodiscard]] Ints inputs() const { return iota(std::ssize(inputs_)); }
  [[nodiscard]] std::optional<Ints> stored_dims(Slot slot) const;
  /// One size of a stored input, or -1.
  [[nodiscard]] std::int64_t stored_size(Slot slot, std::size_t axis) const;

  /// -1 is any size.
  void has_dims(Slot slot, const Ints& dims);
  void likely_has_dims(Slot slot, const Ints& dims);
  void has_type(Slot slot, DType dtype);
  void same_shape(Slot a, Slot b) { link(a, b, Facts::Link::Shape, 0); }
  void same_type(Slot a, Slot b) { link(a, b, Facts::Link::Type, 0); }
  /// `b` has `more` more axes than `a`.
  void rank_differs(Slot a, Slot b, std::int64_t more) { link(a, b, Facts::Link::Rank, more); }
  void broadcasts() { facts_->broadcast(inputs_, place_); }
  void likely_same_rank(Slot a, Slot b) { link(a, b, Facts::Link::LikelyRank, 0); }

 private:
  [[nodiscard]] std::optional<std::size_t> node_at(Slot slot) const;
  void link(Slot a, Slot b, Facts::Link link, std::int64_t offset);

  Facts* facts_;
  std::size_t place_;
  std::vector<std::size_t> inputs_;
  std::vector<std::optional<Ints>> stored_;
};

}  // namespace nnferry::mxnet::reading

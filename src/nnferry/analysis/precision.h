#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Remembers what the source reads through a Cast from float32 to float32, which normalizing removes. Such casts are
/// what is left of an author's `x.float()` and `.to(dtype)`.
class IdleCasts {
 public:
  /// The node's inputs must be typed.
  void see(const Node& node);
  [[nodiscard]] bool is_read_through(const Node& node, std::size_t slot) const;

 private:
  std::set<std::pair<std::shared_ptr<const Origin>, std::size_t>> uses_;
};

struct PrecisionOptions {
  DType type = DType::Float32;  ///< The one that may be lowered. Only float32 is wide enough to lift data into.
  /// Whether the type is chosen when the model runs. Layers and their weights then always take it, and the largest
  /// numbers stand for those of that type.
  bool is_chosen_later = false;
  IdleCasts idle_casts;
  std::unordered_set<const Value*> quantized;  ///< Floats that hold quantized numbers.
};

/// Tells what must keep its type when the rest of a model runs in 16 bits, by the rule in docs/precision.md. Such nodes
/// and values are called precise. The graph must be typed, and its weights marked.
class Precision {
 public:
  Precision(Graph& graph, PrecisionOptions options);

  [[nodiscard]] bool is_precise(const Node& node) const { return precise_.contains(&node); }
  [[nodiscard]] bool is_precise(const Value& value) const;
  /// Whether it multiplies matrices that not even autocast may round.
  [[nodiscard]] bool is_exact_product(const Node& node) const { return exact_products_.contains(&node); }
  /// Whether it may hold a number that float16 cannot.
  [[nodiscard]] bool may_overflow(const Value& value) const { return fact(&value).range == Range::Huge; }

  enum class Want : std::uint8_t { Lowered, Precise, Either };
  /// How the node takes that input. It may be a graph's sink.
  [[nodiscard]] Want wants(const Node& node, std::size_t slot) const;
  /// Whether the input is a bound or a mask's fill, which the lowered type's own limit can stand for.
  [[nodiscard]] bool is_limit(const Node& node, std::size_t slot) const;
  /// Whether it is a number of the type that may be lowered, at or beyond the end of float16's range.
  [[nodiscard]] bool is_huge(const Tensor& number) const;

 private:
  /// What a value is made from. Where several meet, the last wins.
  enum class Source : std::uint8_t {
    Plain,      ///< Integers or single numbers, only moved about: it may as well be made in the lower type.
    Fixed,      ///< Positions, sizes and tables, and arithmetic on them.
    Quantized,  ///< Quantized numbers and their scales.
    Phase,      ///< Data, with positions or tables, on its way to an angle, an index, a coordinate or a softmax.
    Data,       ///< Float inputs and weights.
  };
  enum class Range : std::uint8_t {
    Usual,
    Squared,  ///< Squares or an epsilon, until their root is taken.
    Wide,     ///< A spectrum, or scaled by a tiny number, until it is brought back or meets a weight.
    Huge,     ///< Scaled out of float16's range, until something brings it back.
  };
  struct Fact {
    Source source = Source::Data;
    Range range = Range::Usual;
  };

  [[nodiscard]] Fact fact(const Value* value) const;
  [[nodiscard]] bool is_lowerable(const Value* value) const;
  [[nodiscard]] bool can_lift(const Node& node) const;
  [[nodiscard]] bool makes_mask(const Node& node) const;
  [[nodiscard]] bool uses_fixed_basis(const Node& node) const;
  [[nodiscard]] Source source_of(const Node& node) const;
  [[nodiscard]] Range range_of(const Node& node, bool& is_out_of_range) const;

  void note_constants(const Node& node);
  void find_deliberate(const std::vector<Node*>& nodes);
  void find_phases(const std::vector<Node*>& nodes);
  void judge(const Node& node);
  void join_branches(Node& node);
  void spare_round_trips(const std::vector<Node*>& nodes);
  void lower_plain(const std::vector<Node*>& nodes);

  PrecisionOptions options_;
  std::unordered_map<const Value*, Fact> facts_;  ///< Data in the usual range is left out.
  std::unordered_set<const Node*> precise_;
  std::unordered_set<const Node*> exact_products_;
  std::unordered_set<const Node*> deliberate_;
  std::unordered_set<const Node*> before_phase_;
  std::unordered_set<const Node*> before_softmax_;
  std::unordered_set<const Value*> joined_;  ///< The precise results of control flow.
  std::set<std::pair<const Node*, std::size_t>> precise_ports_;
};

}  // namespace nnferry

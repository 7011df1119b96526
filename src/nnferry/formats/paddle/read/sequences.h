#pragma once

#include <vector>

#include "nnferry/build/term.h"

/// Paddle joins sequences along a tensor's first axis, and keeps their lengths beside the tensor, as its LoD. Here the
/// lengths are values of the graph.
namespace nnferry::paddle {

/// How rows fall into sequences. Its methods add nodes.
class Sequences {
 public:
  /// All are equally long, as a lone one is. Then no more than a reshape is needed.
  static Sequences alike(Builder& b, const Size& count, const Size& length) { return {b, count, length, {}}; }
  /// From integers of any shape.
  static Sequences of_lengths(const Term& lengths);

  [[nodiscard]] bool are_alike() const { return !lengths_; }
  [[nodiscard]] bool is_lone() const { return !lengths_ && count_.known() == 1; }
  [[nodiscard]] Size count() const { return lengths_ ? lengths_.size(0) : count_; }
  [[nodiscard]] Size longest() const;
  /// One int64 for each sequence.
  [[nodiscard]] Term lengths() const;
  [[nodiscard]] Term starts() const;
  /// (count, longest): whether the sequence has that step.
  [[nodiscard]] Term mask() const;
  /// For each row: its sequence, and its step in that.
  [[nodiscard]] Term owners() const;
  [[nodiscard]] Term steps() const;

  /// (rows, ...) as (count, longest, ...), with `fill` after each sequence's end. That is a number or a row.
  [[nodiscard]] Term padded(const Term& rows, const Term& fill) const;
  [[nodiscard]] Term padded(const Term& rows, double fill = 0) const { return padded(rows, rows.scalar(fill)); }
  /// The other way.
  [[nodiscard]] Term joined(const Term& padded) const;

 private:
  Sequences(Builder& b, const Size& count, const Size& length, const Term& lengths)
      : builder_(&b), count_(count), length_(length), lengths_(lengths) {}
  /// Where each row stands among the (count * longest) steps.
  [[nodiscard]] Term places() const;

  Builder* builder_;
  Size count_;
  Size length_;
  Term lengths_;
};

/// The last level divides the rows, and each other one the sequences of the next. Empty for a plain tensor.
using Lod = std::vector<Sequences>;

}  // namespace nnferry::paddle

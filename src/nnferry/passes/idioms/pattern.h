#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/questions.h"

/// Patterns over the nodes that compute a value. Each has a fixed size, so a match takes constant time.
namespace nnferry::idioms {

/// What a pattern found.
class Match {
 public:
  explicit Match(Node& root, std::optional<int> opset = {}) : root_(&root), opset_(opset) {}

  /// Set if the result is to be ONNX, and not PyTorch.
  [[nodiscard]] std::optional<int> opset() const { return opset_; }
  /// Whether merging the root with the node of this name would take that out of its PyTorch module.
  [[nodiscard]] bool crosses_modules(std::string_view name) const {
    return !opset_ && node(name).origin->scope != root_->origin->scope;
  }

  [[nodiscard]] Node& root() const { return *root_; }
  [[nodiscard]] Value* result() const { return root_->output(); }
  /// The value of this name. Null if the name is in an alternative that was not taken.
  Value* operator[](std::string_view name) const;
  /// The node that makes the value of this name.
  [[nodiscard]] Node& node(std::string_view name) const { return *(*this)[name]->producer(); }
  /// The value of a `scalar`.
  [[nodiscard]] double number(std::string_view name) const;
  /// The nodes of this operator that were matched.
  [[nodiscard]] std::vector<const Node*> all(std::string_view op) const;

  /// Whether the result has the shape of this value, although the numbers in the pattern may be tensors.
  [[nodiscard]] bool keeps_rank_of(std::string_view name) const;
  /// Whether nothing outside the match needs what is computed inside it, `shared` nodes aside.
  [[nodiscard]] bool is_sealed() const;

 private:
  friend class Pattern;
  friend class Trail;
  struct Entry {
    const Node* node;
    bool is_shared;
  };

  Node* root_;
  std::optional<int> opset_;
  std::vector<std::pair<std::string_view, Value*>> values_;
  std::vector<Entry> nodes_;
  std::int64_t highest_constant_rank_ = 0;
};

class Pattern {
 public:
  /// What must hold besides. If it does not, the next way to match is tried.
  using Rest = std::function<bool()>;
  using Matcher = std::function<bool(Value*, Match&, const Rest&)>;
  using Ops = std::vector<std::string_view>;

  // NOLINTBEGIN(google-explicit-constructor)
  /// Any value, and the same one wherever the name stands.
  Pattern(const char* name);
  /// A constant that is this number, as nearly as its type allows.
  Pattern(double number);
  // NOLINTEND(google-explicit-constructor)
  Pattern(Ops roots, Matcher matcher) : roots_(std::move(roots)), matcher_(std::move(matcher)) {}

  /// Also gives the value a name.
  [[nodiscard]] Pattern as(const char* name) const;
  /// The operators that can make a value that matches.
  [[nodiscard]] const Ops& roots() const { return roots_; }
  bool match(Value* value, Match& match, const Rest& rest) const;

 private:
  Ops roots_;
  Matcher matcher_;
};

using Patterns = std::initializer_list<Pattern>;

/// The first output of this operator. Inputs beyond those listed are free. Commutative operators match either way.
Pattern op(std::string_view name, Patterns inputs);
/// As `op`, for a node that costs so little that it may stay for its other users.
Pattern shared(std::string_view name, Patterns inputs);
Pattern either(Patterns alternatives);
/// Any number that is not a weight.
Pattern scalar(const char* name);
/// A product, however it is ordered and bracketed, and whether it is written with Mul, Div or Pow.
Pattern product(double coefficient, Patterns factors);

/// Whether two numbers differ by no more than the roundings of a few operations in this type.
bool is_close(double a, double b, DType dtype);

}  // namespace nnferry::idioms

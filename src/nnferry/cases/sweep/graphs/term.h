#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "nnferry/cases/sweep/random.h"
#include "nnferry/graph/tensor.h"

/// The values of a drawn graph. Making one draws nothing, so an expression may be evaluated in any order; the numbers
/// are drawn when the graph is written.
namespace nnferry::cases::sweep::graphs {

inline constexpr std::size_t kDataSets = 4;

/// A size in each data set.
struct Size {
  Size(std::int64_t size = 0) { at.fill(size); }  // NOLINT(google-explicit-constructor): a number is a size.

  /// The size, unless the graph leaves it free: then 0.
  [[nodiscard]] std::int64_t fixed() const { return is_free ? 0 : at[0]; }
  [[nodiscard]] Size map(const std::function<std::int64_t(std::int64_t)>& change) const;
  [[nodiscard]] Size with(const Size& other, const std::function<std::int64_t(std::int64_t, std::int64_t)>& join) const;
  bool operator==(const Size& other) const { return at == other.at; }

  std::array<std::int64_t, kDataSets> at{};
  bool is_free = false;
  std::string name;  ///< What an input calls it.
};

using Sizes = std::vector<Size>;

Size operator*(const Size& a, const Size& b);
Size operator+(const Size& a, const Size& b);
Size count_of(const Sizes& sizes);

/// Gives the element with this index in this data set.
using Filler = std::function<double(Random&, std::size_t set, std::int64_t index)>;
Filler uniform(double low, double high);
Filler whole(std::int64_t low, std::int64_t high);

struct Step;

struct Term {
  Term() = default;
  /// A float32 constant.
  Term(double number);  // NOLINT(google-explicit-constructor): so that `x + 1` reads as it should.

  [[nodiscard]] std::int64_t rank() const { return std::ssize(sizes); }
  /// `axis` may count from the back.
  [[nodiscard]] const Size& size(std::int64_t axis) const { return sizes.at(axis < 0 ? axis + rank() : axis); }
  [[nodiscard]] Term sized(Sizes all) const;
  [[nodiscard]] Term sized(std::int64_t axis, const Size& one) const;
  [[nodiscard]] Term typed(DType type) const;
  /// Another output of the same node.
  [[nodiscard]] Term sibling(std::size_t other) const;

  std::shared_ptr<Step> step;  ///< Null for an omitted input.
  std::size_t slot = 0;
  DType dtype = DType::Float32;
  Sizes sizes;
};

using Terms = std::vector<Term>;

/// A graph that is an attribute. It holds the nodes that depend on its inputs, and those of `own`.
struct Body {
  std::string attribute;
  Terms inputs;
  Terms outputs;
  Terms own;
  Terms outer;                  ///< The innermost values that it takes from the graphs around it.
  bool declares_sizes = false;  ///< Of its outputs, where they are the same in all data sets.
};

struct Step {
  enum class Kind : std::uint8_t { Node, Input, BodyInput, Weight, Constant };

  Kind kind = Kind::Node;
  std::string op;          ///< For a weight, its use: only those of one use may be shared.
  std::string attributes;  ///< In ONNX's text syntax.
  Terms inputs;
  std::vector<Body> bodies;
  std::size_t outputs = 1;
  std::string scope;  ///< The path of its module, like `/blocks.0`.

  DType dtype = DType::Float32;
  Sizes sizes;
  Filler fill;
  Floats numbers;
  Ints integers;
  bool may_miss = false;  ///< It is a pattern's constant, which a near miss changes.
};

Term input(Sizes sizes, DType dtype = DType::Float32, Filler fill = uniform(-2, 2));
Term body_input(Sizes sizes, DType dtype);
Term weight(const Ints& dims, std::string use = "weight", Filler fill = uniform(-1, 1));
Term table(const Ints& dims, Floats numbers, DType dtype = DType::Float32);
Term ints(Ints numbers, DType dtype = DType::Int64);
Term integer(std::int64_t number, DType dtype = DType::Int64);
Term nearly(double number);

/// A node whose result has the type and the sizes of its first input.
Term op(std::string name, Terms inputs, std::string attributes = {}, std::size_t outputs = 1);
/// A node that broadcasts its inputs together, and has the type of the last.
Term each(std::string name, Terms inputs, std::string attributes = {});

Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& b);
Term compare(std::string name, const Term& a, const Term& b);
Term cast(const Term& x, DType to);
Term matmul(const Term& a, const Term& b);
Term transpose(const Term& x, const Ints& order);
Term unsqueeze(const Term& x, std::int64_t axis);
Term concat(const Terms& parts, std::int64_t axis);
Term slice(const Term& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step = 1);
Term reduce(std::string name, const Term& x, const Ints& axes);
/// One size, as a list of one number.
Term size_of(const Term& x, std::int64_t axis);
/// `0, 1, ...` along an axis of `x`.
Term positions(const Term& x, std::int64_t axis);

/// `[1, 2]`.
std::string list(const Ints& numbers);

}  // namespace nnferry::cases::sweep::graphs

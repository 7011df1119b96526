#pragma once

#include <map>
#include <string>
#include <string_view>

#include "nnferry/cases/sweep/definition.h"
#include "nnferry/cases/sweep/elements.h"
#include "nnferry/cases/sweep/sketch.h"
#include "nnferry/convert/registry.h"

namespace nnferry::cases::sweep {

/// What a recipe sees while it describes one node. The schema decides the types, and which attributes and inputs this
/// version has: to set one that it lacks does nothing, so one recipe serves all versions.
///
/// A recipe runs again to make a second data set. Only `size` and the elements of run-time inputs then differ.
class Draw : public Random {
 public:
  /// `variant` is 0 for the first data set.
  Draw(const Definition& definition, int opset, Random random, std::uint64_t variant);

  [[nodiscard]] int opset() const { return sketch_.opset; }
  [[nodiscard]] bool is(std::string_view op) const { return sketch_.op == op; }
  /// The case is drawn anew unless `condition` holds.
  void require(bool condition) { is_valid_ = is_valid_ && condition; }

  /// A size of an input. In a second data set it may be larger, also than `high`.
  std::int64_t size(std::int64_t low = 1, std::int64_t high = 4);
  /// A size that is now and then 0.
  std::int64_t extent(std::int64_t high = 4);
  /// Of extents.
  Ints shape(std::int64_t least_rank = 0, std::int64_t most_rank = 4);
  /// Without a size of 0.
  Ints full_shape(std::int64_t least_rank = 0, std::int64_t most_rank = 4);
  /// A shape that broadcasts to `dims`.
  Ints broadcastable(Ints dims);
  /// `axis`, perhaps counted from the back where the opset allows that.
  std::int64_t either_end(std::int64_t axis, std::int64_t rank);
  Ints either_end(Ints axes, std::int64_t rank);
  /// Up to `rank` different axes, at least `least`, often in order.
  Ints some_axes(std::int64_t rank, std::int64_t least = 1);

  [[nodiscard]] bool has(std::string_view attribute) const { return find(attribute) != nullptr; }
  void set(std::string_view attribute, AttributeValue value);
  /// Sets it, or sometimes leaves it out if it may be. Returns whether it is set.
  bool maybe(std::string_view attribute, AttributeValue value, int share = 65);
  /// These draw an attribute or leave it out, and return its value or its default: 0 or "" if there is neither.
  std::int64_t number(std::string_view attribute, std::int64_t low, std::int64_t high);
  bool flag(std::string_view attribute) { return number(attribute, 0, 1) != 0; }
  double real(std::string_view attribute, const Floats& options);
  std::string choice(std::string_view attribute, std::initializer_list<const char*> options);
  /// Draws `axis`, and returns it counted from the front.
  std::int64_t axis(std::int64_t rank, std::int64_t least = 0);
  /// Draws each attribute that is one float.
  void coefficients(const Floats& options);
  /// A graph in ONNX's text syntax. It can read input N as `xN`, and what `outer` adds.
  void graph(std::string attribute, std::string text);

  /// The element type of an input, drawn on first use. `evenly` gives float32 no preference.
  DType dtype(std::size_t slot, bool evenly = false);
  DType output_dtype(std::size_t slot, bool evenly = false);
  void set_dtype(std::size_t slot, DType dtype);
  /// Sets an attribute to an element type's number.
  void set_type(std::string_view attribute, DType dtype) { set(attribute, static_cast<std::int64_t>(dtype)); }

  /// Whether to give this input: always if it is required, and never if this version lacks it.
  bool wants(std::size_t slot, int share = 60);
  void input(std::size_t slot, const Ints& dims, const Fill& fill = {});
  void input(std::size_t slot, Tensor tensor);
  /// `input`, if `wants`.
  bool maybe_input(std::size_t slot, const Ints& dims, const Fill& fill = {});
  void ints(std::size_t slot, const Ints& dims, const Ints& values);
  void reals(std::size_t slot, const Ints& dims, const Floats& values);
  void scalar(std::size_t slot, double value) { reals(slot, {}, {value}); }
  /// A list that is an attribute in some versions, and a 1-D input of the same name in others.
  void list_operand(std::string_view name, const Ints& values);
  /// An input of any type, for the operators whose inputs need not agree.
  Operand& typed_input(std::size_t slot, DType dtype, const Ints& dims, const Fill& fill = {});
  Operand& sequence(std::size_t slot, DType dtype, const std::vector<Ints>& shapes);
  /// A value of the main graph that only a graph attribute reads.
  void outer(const std::string& name, DType dtype, const Ints& dims);

  /// Without this, the optional outputs are drawn.
  void outputs(std::size_t count) { output_count_ = count; }

  /// Empty if a requirement failed.
  std::optional<Sketch> finish();

 private:
  [[nodiscard]] const FormalAttribute* find(std::string_view attribute) const;
  [[nodiscard]] const Formal* formal(std::size_t slot) const;
  [[nodiscard]] const AttributeValue* effective(std::string_view attribute) const;
  DType dtype_of(const Formal& formal, bool evenly);
  Operand& add(std::string name, DType dtype, bool may_be_constant);
  Operand& add_input(std::size_t slot, DType dtype, bool may_be_constant = true);
  void fill_in(Operand& operand, const Ints& dims, const Fill& fill);

  const Definition* definition_;
  std::uint64_t variant_;
  Random elements_;
  Random growth_;
  int first_constant_share_ = 0;
  int constant_share_ = 0;
  bool has_empties_ = false;
  bool is_valid_ = true;
  std::size_t output_count_ = 0;
  std::map<std::string, DType> dtypes_;
  Sketch sketch_;
};

/// Describes the valid inputs and attributes of an operator.
using Recipe = void (*)(Draw&);

class Recipes : public Registry<Recipe> {};

void add_all_ops(Recipes& registry);

/// `front`, then `back`.
Ints joined(Ints front, const Ints& back);
/// `dims` from `start` up to `end`.
Ints part(const Ints& dims, std::int64_t start, std::int64_t end = INT64_MAX);
/// `dims`, with another size along one axis.
Ints with(Ints dims, std::int64_t axis, std::int64_t size);
/// Indices below `size`.
inline Fill below(std::int64_t size) { return {0, static_cast<double>(size - 1), true}; }

}  // namespace nnferry::cases::sweep

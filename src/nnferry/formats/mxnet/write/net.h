#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/error.h"
#include "nnferry/graph/type.h"

namespace nnferry::mxnet::writing {

class Net;

/// MXNet needs a size before the model runs, and it is not known. Fixing the inputs' sizes may help.
class UnknownSize : public Error {
 public:
  using Error::Error;
};

/// The number that `size` is. Throws UnknownSize if it is free.
std::int64_t fixed(const Dim& size);
Ints fixed(const Shape& shape);

/// One output of one node.
struct Entry {
  std::size_t node = 0;
  std::size_t output = 0;
};

/// One of an operator's settings, spelled as MXNet parses it.
struct Setting {
  Setting(std::string name, std::string text) : name(std::move(name)), text(std::move(text)) {}
  Setting(std::string name, const char* text) : name(std::move(name)), text(text) {}
  Setting(std::string name, std::int64_t number);
  Setting(std::string name, int number) : Setting(std::move(name), std::int64_t{number}) {}
  Setting(std::string name, double number);
  Setting(std::string name, bool flag);
  Setting(std::string name, const Ints& tuple);
  Setting(std::string name, DType dtype);

  std::string name;
  std::string text;
};

using Settings = std::vector<Setting>;

/// A node of a symbol file.
struct SymbolNode {
  std::string op;  ///< `null` for a variable.
  std::string name;
  Settings settings;
  std::vector<Entry> inputs;
  std::optional<Tensor> weight;
  bool is_auxiliary = false;
  bool varies = false;  ///< From run to run.
};

/// A tensor in the graph that is being written. MXNet holds one of rank 0 with shape (1,), and has no empty ones.
struct Sym {
  Sym() = default;
  /// A plain number. As an operand, it takes the type of the tensor beside it.
  Sym(double number) : number(number) {}  // NOLINT(google-explicit-constructor): so that `x + 1` reads as it should.

  [[nodiscard]] std::int64_t rank() const { return std::ssize(shape); }
  /// `axis` may count from the back.
  [[nodiscard]] const Dim& size(std::int64_t axis) const { return shape[normalize_axis(axis, rank())]; }
  /// Whether it is a constant that may be replaced by a view of it.
  [[nodiscard]] bool is_foldable() const;
  /// The constant that `view` of it is. `step` tells the view from the others of the same constant.
  [[nodiscard]] Sym viewed(Tensor view, std::string_view step) const;

  Net* net = nullptr;  ///< Null for a plain number.
  double number = 0;
  Entry entry;
  DType dtype = DType::Undefined;
  Shape shape;

  std::optional<Tensor> constant;  ///< It becomes a variable only when a node takes it.
  std::string name;                ///< A hint for that variable's name.
  std::string identity;            ///< Equal identities mean equal bytes.
  bool is_shared = false;          ///< It has other users, so a view of it would store it twice.
};

using Syms = std::vector<Sym>;

/// An MXNet graph under construction. Equal nodes are made once, and those that no output needs are dropped at the end.
class Net {
 public:
  /// Constants up to this size are told apart by their contents, and may be computed with.
  static constexpr std::int64_t kSmall = 4096;

  /// Inputs come first, since they alone must keep their names.
  Sym input(const std::string& name, DType dtype, Shape shape);
  Sym constant(Tensor tensor, std::string name = {});
  Sym scalar(DType dtype, double number);
  /// A constant as a variable of its own, of the kind that BatchNorm takes its statistics from.
  Sym auxiliary(const Sym& constant);
  /// The first output of a new node.
  Sym apply(std::string_view op, const Syms& inputs, Settings settings, DType dtype, Shape shape);
  /// Another output of the node that made `first`.
  static Sym sibling(const Sym& first, std::size_t output, DType dtype, Shape shape);

  /// What new nodes are named after.
  void set_scope(std::string name) { scope_ = std::move(name); }
  [[nodiscard]] bool is_made_by(const Sym& x, std::string_view op) const;
  /// Whether it depends on an input or on a random draw.
  [[nodiscard]] bool varies(const Sym& x) const { return !x.constant && nodes_[x.entry.node].varies; }
  [[nodiscard]] Symbols& symbols() { return symbols_; }

  /// MXNet takes a free size only from an axis of another tensor, its carrier.
  struct Carrier {
    Sym tensor;
    std::int64_t axis;
    Dim size;
  };
  void note_size(const Dim& size, const Sym& x, std::int64_t axis);
  /// Makes `x` the carrier of each of its free sizes that has none.
  void note_sizes(const Sym& x);
  [[nodiscard]] std::optional<Carrier> carrier(const Dim& size) const;
  [[nodiscard]] const std::vector<Carrier>& carriers() const { return carriers_; }

  void add_output(const Sym& x, const std::string& name);
  /// Those of the `inputs` that none of the `results` depends on.
  [[nodiscard]] Syms unused(const Syms& inputs, const Syms& results) const;
  /// The nodes that the outputs need, in an order in which they can run, and the outputs among them.
  std::pair<std::vector<SymbolNode>, std::vector<Entry>> finish();

 private:
  Entry entry_of(const Sym& x);
  std::size_t add(SymbolNode node);
  std::size_t add_weight(const Sym& constant, bool is_auxiliary);
  std::string fresh_name(std::string_view hint);

  std::vector<SymbolNode> nodes_;
  std::vector<Entry> outputs_;
  Strings output_names_;
  std::string scope_;
  std::unordered_map<std::string, std::size_t> known_nodes_;
  std::unordered_map<std::string, std::size_t> name_counts_;
  std::vector<Bytes> identified_;  ///< Kept alive, since their addresses are identities.
  std::vector<Carrier> carriers_;
  std::unordered_map<std::string, std::size_t> carrier_positions_;
  Symbols symbols_;
};

/// The shape that MXNet holds a tensor in: 0 for a free size, and (1,) for a scalar.
Ints held_dims(const Shape& shape);

}  // namespace nnferry::mxnet::writing

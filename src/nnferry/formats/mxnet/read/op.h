#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "nnferry/build/term.h"
#include "nnferry/formats/mxnet/read/registry.h"
#include "nnferry/formats/mxnet/read/settings.h"

namespace nnferry::mxnet::reading {

/// One node of a symbol, as its converter sees it. A setting that the converter neither reads nor ignores is a
/// refusal, and so is `fail`.
class Op : public Settings {
 public:
  Op(const SymbolNode& node, Terms inputs, Builder& builder, bool has_numpy_shapes)
      : Settings(node.settings),
        node_(&node),
        inputs_(std::move(inputs)),
        builder_(&builder),
        has_numpy_shapes_(has_numpy_shapes) {}

  /// The operator's name, as the file spells it.
  [[nodiscard]] const std::string& type() const { return node_->op; }
  [[nodiscard]] const std::string& name() const { return node_->name; }
  [[nodiscard]] Builder& builder() const { return *builder_; }
  /// What stands in a shape for a size that is not known.
  [[nodiscard]] std::int64_t unknown_size() const { return has_numpy_shapes_ ? -1 : 0; }

  /// Throws if there is no such input. An input that a converter does not ask for is a refusal, too.
  Term input(std::size_t slot = 0);
  /// At least one.
  const Terms& inputs();
  /// An input in the element type `dtype`, which MXNet casts weights to. Throws unless it has these dims, of which
  /// -1 is any size.
  Term weight(std::size_t slot, const Ints& dims, DType dtype);

  /// Adds the next output. MXNet calls it NODE_`suffix`, or by default NODE_output, with a number if there are several.
  void result(const Term& value, std::string_view suffix = {});
  /// Says that the result has size 1 on these axes, in place of sizes that MXNet takes from its users.
  void leave_open(Ints axes) { open_axes_ = std::move(axes); }

  /// Throws if a setting or an input was not used.
  void finish() const;
  [[nodiscard]] const Terms& results() const { return results_; }
  [[nodiscard]] std::string result_name(std::size_t slot) const;
  [[nodiscard]] const Ints& open_axes() const { return open_axes_; }

 private:
  const SymbolNode* node_;
  Terms inputs_;
  std::size_t inputs_read_ = 0;
  Builder* builder_;
  bool has_numpy_shapes_;
  Terms results_;
  Strings suffixes_;
  Ints open_axes_;
};

/// A constant that holds what a params file stores. It is never evaluated, if it is of floats.
Term stored_term(Builder& b, Tensor tensor, std::string name);

}  // namespace nnferry::mxnet::reading

#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// Inputs or outputs in a row, with names like `past_key_values.3.key`: a tensor of each kind for each layer.
struct Series {
  std::size_t first = 0;  ///< Its place among the inputs or outputs.
  std::size_t layers = 0;
  Strings kinds;
  bool is_by_kind = false;  ///< All layers' keys come before the first value.

  [[nodiscard]] std::size_t size() const { return layers * kinds.size(); }
  [[nodiscard]] std::size_t place(std::size_t layer, std::size_t kind) const {
    return is_by_kind ? (kind * layers) + layer : (layer * kinds.size()) + kind;
  }
};

/// Makes one sequence of a decoder's cache, on its way in and on its way out, so that its layers can be a loop.
/// The steps come in this order. Without a cache, they do nothing.
class Cache {
 public:
  /// Before the graph is typed: makes one symbol of the sizes that the file names alike. The result checks those.
  explicit Cache(Graph& graph);
  /// Puts one input in place of the cache's, so that nothing is assumed of them that would need another check.
  void gather_inputs();
  /// Once the nodes have their modules: hands each layer its tensors, and collects what it gives.
  void thread_through_layers();

  /// Gives the graph its own outputs back, for a report on them.
  void restore_outputs();

  [[nodiscard]] const std::optional<Series>& past() const { return past_; }
  [[nodiscard]] const std::optional<Series>& present() const { return present_; }
  /// Of the first layer's tensors, by kind.
  [[nodiscard]] const std::vector<Type>& past_types() const { return past_types_; }
  [[nodiscard]] const std::vector<Type>& present_types() const { return present_types_; }
  [[nodiscard]] bool may_be_left_out() const { return may_be_left_out_; }

 private:
  void unify_sizes();
  void hand_out();
  void collect();

  Graph* graph_;
  std::optional<Series> past_;
  std::optional<Series> present_;
  Values tensors_;  ///< Those that were inputs.
  Values outputs_;
  std::vector<Port> ports_;
  std::vector<Type> past_types_;
  std::vector<Type> present_types_;
  bool may_be_left_out_ = false;
};

}  // namespace nnferry::pytorch

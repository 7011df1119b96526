#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/graph/graph.h"

namespace nnferry::onnx_format {

/// The names that one graph's values and nodes have in a file. Each is the source's, unless that is empty or taken.
class Names {
 public:
  /// `outer` is for the graph around this one, if there is one.
  Names(const Graph& graph, const Names* outer);

  /// Empty for an omitted value. Finds the values of enclosing graphs too.
  [[nodiscard]] const std::string& of(const Value* value) const;
  [[nodiscard]] const std::string& of(const Node& node) const { return nodes_.at(&node); }
  /// Where one differs from the name of the value that stands there, an Identity node has to come between.
  [[nodiscard]] const Strings& outputs() const { return outputs_; }
  /// The graph's own constants.
  [[nodiscard]] const std::vector<const Value*>& constants() const { return constants_; }

 private:
  /// Names that must differ from each other and from those of the enclosing scopes.
  class Scope {
   public:
    explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}
    bool claim(const std::string& name);
    /// Claims `stem`, or else it with a number.
    std::string claim_like(const std::string& stem);

   private:
    const Scope* outer_;
    std::unordered_set<std::string> taken_;
    std::unordered_map<std::string, int> last_numbers_;
  };

  void name_outputs(const Graph& graph);
  void name_nodes(const Graph& graph);

  const Names* outer_;
  Scope scope_;
  std::unordered_map<const Value*, std::string> values_;
  std::unordered_map<const Node*, std::string> nodes_;
  Strings outputs_;
  std::vector<const Value*> constants_;
};

/// Whether the node still is the operator that its origin was, and not one that a pass put around it.
bool is_original(const Node& node);

}  // namespace nnferry::onnx_format

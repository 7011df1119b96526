#pragma once

#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/build/builder.h"
#include "nnferry/passes/idioms/pattern.h"

namespace nnferry::idioms {

class Sizes;

/// Computes the result of a match anew, or gives null to leave it. What it built by then is removed.
using Replacement = std::function<Value*(const Match&, Builder&)>;

enum class Serves : std::uint8_t { All, Torch, Onnx };

/// Rewrites, tried in the order in which they were added. Each must leave the graph simpler, so that they end.
class Rules {
 public:
  /// With an opset, the rules are for ONNX. A replacement then counts only if that opset has all its operators.
  explicit Rules(std::optional<int> opset = {}) : opset_(opset) {}

  void add(const Pattern& pattern, const Replacement& replacement, Serves serves = Serves::All);

  /// Visits each node once, and whatever replaces it. With `infers`, every type is worked out again on the way.
  void apply(Graph& graph, Sizes& sizes, bool infers) const;

 private:
  struct Rule {
    Pattern pattern;
    Replacement replacement;
  };

  Value* replacement_for(Node& node, Sizes& sizes) const;

  std::optional<int> opset_;
  std::unordered_map<std::string_view, std::vector<Rule>> rules_;
};

/// Erases the nodes that were needed only for these values, which have just lost a use.
void release(Values values);

}  // namespace nnferry::idioms

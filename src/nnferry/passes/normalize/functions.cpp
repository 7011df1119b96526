#include "nnferry/passes/normalize/functions.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

class Inliner {
 public:
  explicit Inliner(const std::vector<Function>& functions) {
    for (const Function& function : functions)
      functions_[{function.domain, function.name, function.overload}] = &function;
  }

  /// Works on the nodes from `node` up to, but without, `end`.
  void run(Node* node, const Node* end) {
    while (node != end) {
      Node* const next = node->next();
      if (const Function* function = called_by(*node)) {
        expand(*node, *function);
      } else {
        for (Graph* inner : node->subgraphs()) {
          if (++depth_ > limits::kNesting) fail("subgraphs are nested more than {} deep", limits::kNesting);
          run(inner->first(), nullptr);
          --depth_;
        }
      }
      node = next;
    }
  }

 private:
  [[nodiscard]] const Function* called_by(const Node& node) const {
    const auto found = functions_.find({node.domain, node.op, node.overload});
    return found != functions_.end() ? found->second : nullptr;
  }

  /// How many nodes a call makes, counted up to the limit. Recursion and deep nesting are left for `expand` to name.
  std::size_t size_of(const Function& function, int depth) {
    if (depth > limits::kNesting) return 0;
    if (!sizes_.emplace(&function, 0).second) return sizes_[&function];
    std::size_t size = 0;
    for_each_node(*function.body, [&](Node& node) {
      const Function* inner = called_by(node);
      size += 1 + (inner != nullptr ? size_of(*inner, depth + 1) : 0);
    });
    return sizes_[&function] = std::min(size, limits::kExpandedNodes + 1);
  }

  void expand(Node& call, const Function& function) {
    const std::string name = printable(call.full_name());
    if (std::ranges::count(active_, &function) > 0) fail("the function {} calls itself", name);
    if (std::ssize(active_) >= limits::kNesting) fail("functions are nested more than {} deep", limits::kNesting);
    if (node_count_ + size_of(function, 0) > limits::kExpandedNodes) {
      fail("functions expand to more than {} nodes", limits::kExpandedNodes);
    }
    Graph& graph = call.graph();
    const Node* before = call.previous();
    const Node* after = call.next();
    const std::shared_ptr<const Origin> caller = call.origin;
    try {
      node_count_ += inline_call(call, function);
    } catch (const Error& error) {
      fail("node '{}' calls {}: {}", printable(caller->label()), name, error.what());
    }

    // Each node answers for itself in messages, under the name of the call.
    Node* const first = before != nullptr ? before->next() : graph.first();
    auto source = function.body->nodes().begin();
    for (Node* node = first; node != after; node = node->next(), ++source) {
      auto origin = std::make_shared<Origin>(*source->origin);
      origin->name = caller->label() + "/" + origin->label();
      origin->scope = caller->scope;
      node->origin = std::move(origin);
    }
    active_.push_back(&function);
    run(first, after);
    active_.pop_back();
  }

  std::map<std::tuple<std::string, std::string, std::string>, const Function*> functions_;
  std::map<const Function*, std::size_t> sizes_;
  std::vector<const Function*> active_;
  std::size_t node_count_ = 0;
  int depth_ = 0;
};

}  // namespace

void inline_functions(Model& model) {
  if (model.functions.empty()) return;
  Inliner(model.functions).run(model.graph->first(), nullptr);
  for (const Function& function : model.functions) model.opsets.insert(function.opsets.begin(), function.opsets.end());
  model.functions.clear();
}

}  // namespace nnferry

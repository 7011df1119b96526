// Common subexpressions.

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/build/builder.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

bool is_repeatable(const Node& node) {
  return (node.domain.empty() || node.domain == "nnferry") && node.output() != nullptr &&
         node.output()->type.is_tensor() && node.subgraphs().empty() && !node.op.starts_with("Random") &&
         !is_any(&node, {"Bernoulli", "Multinomial", "Dropout"});
}

/// Whether the node computes the same each time, and is no layer. Each quantizer belongs to the layer that it feeds.
bool is_shareable(const Node& node) {
  const auto is_weight = [](const Value* input) { return input != nullptr && input->is_weight; };
  return is_repeatable(node) && node.outputs().size() == 1 && !node.op.ends_with("uantizeLinear") &&
         !is(&node, "nnferry::Round") && !node.is("BatchNormalization") &&
         std::ranges::none_of(node.inputs(), is_weight);
}

/// Equal for nodes that compute the same. Empty if it cannot tell.
std::string key_of(const Node& node) {
  std::string key = form_of(node);
  for (const Value* input : key.empty() ? Values() : node.inputs()) {
    std::string content = input != nullptr && input->constant ? idioms::key_of(*input->constant) : "";
    if (content.empty()) content = std::to_string(std::bit_cast<std::uintptr_t>(input));
    key += fmt::format(" ({}:{}", content.size(), content);
  }
  for (const Value* output : key.empty() ? Values() : node.outputs()) key += output != nullptr ? '+' : '-';
  return key;
}

/// Sizes are cheap, and are read where they are needed.
bool is_size(const Value& value) { return value.elements.has_value(); }

/// Moves what a layer computes for itself and for later ones to where its inputs are made, so that all layers are
/// alike.
class Hoister {
 public:
  explicit Hoister(Graph& graph) : graph_(&graph) {
    for (const Node& node : graph.nodes()) {
      layers_ +=
          std::ranges::any_of(node.inputs(), [](const Value* each) { return each != nullptr && each->is_weight; }) ? 1
                                                                                                                   : 0;
      places_[&node] = {std::ssize(places_), layers_};
    }
  }

  void run() {
    for (Node* node = graph_->first(); node != nullptr;) {
      Node* const next = node->next();
      if (is_shareable(*node) && !is_size(*node->output()) && node->output()->uses().size() > 1) consider(*node);
      node = next;
    }
  }

 private:
  struct Place {
    std::int64_t index;
    std::int64_t layers;    ///< How many nodes with weights there are up to here.
    bool is_moved = false;  ///< Those that were moved share their anchor's index, which no longer orders them.
  };

  static constexpr std::size_t kLargestGroup = 32;

  void consider(Node& node) {
    const Strings& scope = node.origin->scope;
    const Place here = places_.at(&node);
    std::size_t common = scope.size();
    std::int64_t last_layer = here.layers;
    for (const Use& use : node.output()->uses()) {
      if (!places_.contains(use.node)) return;
      const Strings& other = use.node->origin->scope;
      common = std::min<std::size_t>(common, std::ranges::mismatch(scope, other).in1 - scope.begin());
      last_layer = std::max(last_layer, places_.at(use.node).layers);
    }
    // It must serve several layers: with names, the module that it is in and another.
    const auto is_inside = [&](const Node* other) {
      const Strings& path = other->origin->scope;
      if (scope.empty()) return places_.at(other).layers == here.layers;
      return path.size() > common && std::equal(scope.begin(), scope.begin() + common + 1, path.begin());
    };
    if (last_layer == here.layers || (!scope.empty() && common == scope.size())) return;
    if (std::ranges::none_of(node.output()->uses(), is_inside, &Use::node)) return;

    std::vector<Node*> group{&node};
    Node* anchor = nullptr;
    for (std::size_t i = 0; i < group.size(); ++i) {
      for (const Value* input : group[i]->inputs()) {
        Node* source = input != nullptr ? input->producer() : nullptr;
        if (source == nullptr || !places_.contains(source) || std::ranges::count(group, source) > 0) continue;
        if (is_inside(source)) {
          if (!is_shareable(*source) || places_.at(source).is_moved || group.size() == kLargestGroup) return;
          group.push_back(source);
        } else if (anchor == nullptr || places_.at(source).index > places_.at(anchor).index) {
          anchor = source;
        }
      }
    }
    std::ranges::sort(group, {}, [&](const Node* each) { return places_.at(each).index; });
    // What comes straight from the layer before is that layer's result, not something shared.
    if (anchor != nullptr && places_.at(anchor).layers >= places_.at(group.front()).layers) return;
    move_after(anchor, group);
  }

  void move_after(Node* anchor, const std::vector<Node*>& group) {
    std::shared_ptr<const Origin> home = anchor != nullptr ? anchor->origin : nullptr;
    Place place = anchor != nullptr ? places_.at(anchor) : Place{-1, 0};
    place.is_moved = true;
    // Those that were moved here before share the anchor's index, and stay in front.
    Node* before = anchor != nullptr ? anchor->next() : graph_->first();
    if (const auto last = last_moved_.find(place.index); last != last_moved_.end()) before = last->second->next();
    while (places_.at(before).index == place.index) before = before->next();
    for (Node* node : group) {
      if (home == nullptr) {
        auto top = std::make_shared<Origin>();
        top->name = node->origin->name.substr(node->origin->name.rfind('/') + 1);
        top->op = node->origin->op;
        top->version = node->origin->version;
        home = std::move(top);
      }
      Node& moved = Builder(*graph_, before, home).node(node->full_name(), node->inputs(), node->attributes, 0);
      Value* result = node->output();
      if (before == node) before = node->next();
      last_moved_.erase(places_.at(node).index);
      places_.erase(node);
      graph_->erase(*node);
      moved.set_output(0, result);
      places_[&moved] = place;
      last_moved_[place.index] = &moved;
    }
  }

  Graph* graph_;
  std::unordered_map<const Node*, Place> places_;
  std::unordered_map<std::int64_t, Node*> last_moved_;  ///< By the index of its anchor.
  std::int64_t layers_ = 0;
};

}  // namespace

void merge_duplicates(Graph& graph, Serves target) {
  const bool is_torch = target == Serves::Torch;
  const auto is_result = [](const Value* value) { return value != nullptr && is_output(value); };
  std::unordered_map<std::string, const Node*> seen;
  for (Node* node = graph.first(); node != nullptr;) {
    Node* const next = node->next();
    const bool may_go =
        (is_torch ? is_shareable(*node) : is_repeatable(*node)) && std::ranges::none_of(node->outputs(), is_result);
    std::string key = may_go ? key_of(*node) : "";
    if (!key.empty() && is_torch && is_size(*node->output())) {
      for (const std::string& part : node->origin->scope) key += '/' + part;
    }
    if (!key.empty()) {
      const auto [first, is_new] = seen.try_emplace(std::move(key), node);
      for (std::size_t slot = 0; !is_new && slot < node->outputs().size(); ++slot) {
        if (node->output(slot) != nullptr) node->output(slot)->replace_uses_with(first->second->output(slot));
      }
      if (!is_new) graph.erase(*node);
    }
    node = next;
  }
}

void share_common_values(Graph& graph) {
  for_each_graph(graph, [](Graph& each) {
    merge_duplicates(each, Serves::Torch);
    Hoister(each).run();
  });
}

}  // namespace nnferry::idioms

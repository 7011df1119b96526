// A node that stands for one of each branch gets the inputs of whichever is taken, so it computes just what that did.

#include "nnferry/passes/idioms/branches.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_set>

#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/sizes.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry {
namespace {

using Pair = std::array<Value*, 2>;  ///< Of the branch for true, and of that for false.

bool is_weight(const Value* value) { return value != nullptr && value->is_weight; }

bool are_equal(const Value* a, const Value* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || !a->constant || !b->constant || a->is_weight || b->is_weight) return false;
  return !idioms::key_of(*a->constant).empty() && idioms::key_of(*a->constant) == idioms::key_of(*b->constant);
}

/// Whether one node can stand for both. Their constants must be equal, since converters read those.
bool are_alike(const Node& a, const Node& b) {
  const std::string form = idioms::form_of(a);
  if (form.empty() || form != idioms::form_of(b) || a.origin->scope != b.origin->scope) return false;
  const auto fits = [](const Value* x, const Value* y) {
    if (x == nullptr || y == nullptr || x->constant || y->constant) return are_equal(x, y);
    return x->type.is_tensor() && x->type.dtype == y->type.dtype && x->type.rank() == y->type.rank();
  };
  return std::ranges::equal(a.inputs(), b.inputs(), fits) && std::ranges::equal(a.outputs(), b.outputs(), fits);
}

class Merger {
 public:
  explicit Merger(Node& node) : node_(&node), sides_{&node.subgraph("then_branch"), &node.subgraph("else_branch")} {
    for (const Graph* side : sides_) {
      for (const Node& each : side->nodes()) places_.try_emplace(&each, places_.size());
      for (const Value& value : side->values()) {
        if (value.constant) own_constants_[&value] = nullptr;
      }
    }
    budget_ = 4 * places_.size();
  }

  void run() {
    const auto is_plain = [](const auto& entry) {
      const Node& each = *entry.first;
      return each.subgraphs().empty() && !each.op.starts_with("Random") &&
             !is_any(&each, {"Bernoulli", "Multinomial", "Dropout"});
    };
    if (!std::ranges::all_of(places_, is_plain) || !match_layers()) return;
    for (std::size_t slot = 0; slot < node_->outputs().size(); ++slot) match_sources(result(slot));
    match_followers();
    for (const Node& each : sides_[0]->nodes()) {
      if (const auto twin = twins_.find(&each); twin != twins_.end()) merge(each, *twin->second);
    }
    select_results();
    if (budget_ == 0) return;  // What was made is dead.
    Values results;
    for (std::size_t slot = 0; slot < node_->outputs().size(); ++slot) results.push_back(merged(result(slot)));
    replace_node(*node_, results);
  }

 private:
  [[nodiscard]] Pair result(std::size_t slot) const { return {sides_[0]->outputs()[slot], sides_[1]->outputs()[slot]}; }
  [[nodiscard]] Node* inner_source(const Value* value) const {
    return value != nullptr && places_.contains(value->producer()) ? value->producer() : nullptr;
  }

  bool match(Node* a, Node* b) {
    if (a == nullptr || b == nullptr || twins_.contains(a) || twins_.contains(b) || !are_alike(*a, *b)) return false;
    twins_[a] = b;
    twins_[b] = a;
    return true;
  }

  /// False unless most layers are in both.
  bool match_layers() {
    constexpr std::size_t kFewest = 4;
    std::vector<Pair> inputs;
    std::size_t layers = 0;
    std::size_t shared = 0;
    for (Node& each : sides_[0]->nodes()) {
      const auto weight = std::ranges::find_if(each.inputs(), is_weight);
      if (weight == each.inputs().end()) continue;
      ++layers;
      const auto is_twin = [&](const Use& use) { return &use.node->graph() == sides_[1] && match(&each, use.node); };
      if (std::ranges::none_of((*weight)->uses(), is_twin)) continue;
      ++shared;
      for (std::size_t slot = 0; slot < each.inputs().size(); ++slot)
        inputs.push_back({each.input(slot), twins_[&each]->input(slot)});
    }
    for (const Pair& pair : inputs) match_sources(pair);
    return shared >= kFewest && 2 * shared > layers;
  }

  /// An exporter makes one of two transpositions in a row. If the first is still there, `fused` gets the form of
  /// `like`.
  bool take_apart(Node& fused, const Node& like) {
    const Ints whole = fused.attributes.get<Ints>("perm").value_or(Ints());
    const Ints last = like.attributes.get<Ints>("perm").value_or(Ints());
    if (twins_.contains(&fused) || whole == last || whole.size() != last.size() ||
        !std::ranges::is_permutation(last, iota(std::ssize(last))))
      return false;
    Ints first(whole.size());
    for (std::size_t i = 0; i < whole.size(); ++i) first[last[i]] = whole[i];
    for (const Use& use : fused.input(0)->uses()) {
      if (!use.node->is("Transpose") || use.node->attributes.get<Ints>("perm") != first) continue;
      if (&use.node->graph() != &fused.graph() || places_.at(use.node) > places_.at(&fused)) continue;
      fused.attributes.set("perm", last);
      fused.set_input(0, use.node->output());
      return true;
    }
    return false;
  }

  void match_sources(const Pair& start) {
    for (std::vector pending{start}; !pending.empty();) {
      Node* a = inner_source(pending.back()[0]);
      Node* b = inner_source(pending.back()[1]);
      pending.pop_back();
      if (is(a, "Transpose") && is(b, "Transpose") && !take_apart(*b, *a)) take_apart(*a, *b);
      if (!match(a, b)) continue;
      for (std::size_t slot = 0; slot < a->inputs().size(); ++slot) pending.push_back({a->input(slot), b->input(slot)});
    }
  }

  /// The value of the other branch that is computed alike, or the value itself if it comes from outside.
  [[nodiscard]] Value* twin_of(Value* value) const {
    const Node* source = inner_source(value);
    if (source == nullptr) return value;
    const auto twin = twins_.find(source);
    return twin == twins_.end()
               ? nullptr
               : twin->second->output(std::ranges::find(source->outputs(), value) - source->outputs().begin());
  }

  void match_followers() {
    constexpr std::size_t kMostTried = 32;
    for (Node& each : sides_[0]->nodes()) {
      const Value* first = twins_.contains(&each) ? nullptr : twin_of(each.input(0));
      for (std::size_t i = 0; first != nullptr && i < std::min(first->uses().size(), kMostTried); ++i) {
        Node* other = first->uses()[i].node;
        const auto follows = [this](Value* a, Value* b) { return are_equal(twin_of(a), b); };
        if (&other->graph() == sides_[1] && std::ranges::equal(each.inputs(), other->inputs(), follows) &&
            match(&each, other))
          break;
      }
    }
  }

  void describe(Value& value, const Pair& pair, bool is_reused = true) {
    value.type = joiner_.join(pair[0]->type, pair[1]->type);
    merged_[pair] = &value;
    for (const std::size_t side : {0, 1}) {
      if (is_reused && inner_source(pair[side]) != nullptr) outside_.try_emplace(pair[side], &value);
    }
    made_.try_emplace(value.producer(), made_.size());
  }

  /// A constant of a branch would go with it.
  Value* moved_out(Value* value) {
    if (!own_constants_.contains(value)) return value;
    Value*& moved = own_constants_[value];
    if (moved == nullptr) moved = Builder(*node_).reshaped(*value, value->constant->dims());
    return moved;
  }

  /// Null if there is none yet.
  Value* merged(const Pair& pair) {
    if (are_equal(pair[0], pair[1])) return moved_out(pair[0]);
    const auto found = merged_.find(pair);
    return found == merged_.end() ? nullptr : found->second;
  }

  /// The nodes of a branch that the values need, and that do not run outside it.
  std::vector<const Node*> cone_of(Values pending) {
    std::vector<const Node*> cone;
    std::unordered_set<const Node*> seen;
    while (!pending.empty() && budget_ > 0) {
      const Node* source = outside_.contains(pending.back()) ? nullptr : inner_source(pending.back());
      pending.pop_back();
      if (source == nullptr || !seen.insert(source).second) continue;
      --budget_;
      cone.push_back(source);
      pending.insert(pending.end(), source->inputs().begin(), source->inputs().end());
    }
    std::ranges::sort(cone, {}, [this](const Node* each) { return places_.at(each); });
    return cone;
  }

  /// A graph that computes the values of one branch. `latest` becomes the last of the new nodes that it needs.
  std::shared_ptr<Graph> branch_for(const Values& values, Node*& latest) {
    auto graph = std::make_shared<Graph>();
    std::unordered_map<const Value*, Value*> copies;
    const auto find = [&](Value* value) {
      if (const auto own = copies.find(value); own != copies.end()) return own->second;
      const auto outer = outside_.find(value);
      if (outer == outside_.end()) return moved_out(value);
      if (latest == nullptr || made_.at(latest) < made_.at(outer->second->producer()))
        latest = outer->second->producer();
      return outer->second;
    };
    for (const Node* each : cone_of(values)) {
      Values inputs = each->inputs();
      std::ranges::transform(inputs, inputs.begin(), find);
      const Node& copy = Builder(*graph, nullptr, each->origin)
                             .node(each->full_name(), inputs, each->attributes, each->outputs().size());
      for (std::size_t slot = 0; slot < each->outputs().size(); ++slot) {
        if (each->output(slot) == nullptr) continue;
        copy.output(slot)->type = each->output(slot)->type;
        copy.output(slot)->elements = each->output(slot)->elements;
        copies[each->output(slot)] = copy.output(slot);
      }
    }
    for (Value* value : values) graph->add_output(find(value));
    return graph;
  }

  /// One If for all the pairs. With `user`, it stands in that node's module; otherwise with what it needs.
  void select(const std::vector<Pair>& pairs, const Node* user) {
    if (pairs.empty()) return;
    Attributes branches;
    Node* latest = nullptr;
    for (const std::size_t side : {0, 1}) {
      Values values;
      for (const Pair& pair : pairs) values.push_back(pair[side]);
      branches.set(side == 0 ? "then_branch" : "else_branch", branch_for(values, latest));
    }
    Builder b = user == nullptr && latest != nullptr ? Builder::after(*latest)
                                                     : Builder(*node_).as(user != nullptr ? *user : *node_);
    const Node& choice = b.node("If", {node_->input(0)}, branches, pairs.size());
    // A result's If stands among the others, so nothing may build on it.
    for (std::size_t slot = 0; slot < pairs.size(); ++slot) {
      describe(*choice.output(slot), pairs[slot], user != nullptr);
      choice.output(slot)->elements = joiner_.join_elements(*pairs[slot][0], *pairs[slot][1]);
    }
  }

  void merge(const Node& a, const Node& b) {
    std::vector<Pair> missing;
    for (std::size_t slot = 0; slot < a.inputs().size(); ++slot) {
      const Pair pair{a.input(slot), b.input(slot)};
      if (pair[0] != nullptr && merged(pair) == nullptr && std::ranges::count(missing, pair) == 0)
        missing.push_back(pair);
    }
    select(missing, &a);
    Values inputs;
    for (std::size_t slot = 0; slot < a.inputs().size(); ++slot)
      inputs.push_back(merged({a.input(slot), b.input(slot)}));
    const Node& both = Builder(*node_).as(a).node(a.full_name(), inputs, a.attributes, a.outputs().size());
    for (std::size_t slot = 0; slot < a.outputs().size(); ++slot) {
      const Pair pair{a.output(slot), b.output(slot)};
      if (pair[0] == nullptr) continue;
      describe(*both.output(slot), pair);
      const auto is_sizes = [](const Value* each) { return each == nullptr || each->constant || each->elements; };
      if (a.is("Shape") || std::ranges::all_of(inputs, is_sizes))
        both.output(slot)->elements = joiner_.join_elements(*pair[0], *pair[1]);
    }
  }

  /// Neighbours that one module makes share an If.
  void select_results() {
    const auto scope_of = [this](const Pair& pair) {
      const Node* source = inner_source(pair[1]) != nullptr ? inner_source(pair[1]) : inner_source(pair[0]);
      return source != nullptr ? source->origin->scope : Strings();
    };
    std::vector<Pair> run;
    for (std::size_t slot = 0; slot < node_->outputs().size(); ++slot) {
      if (!is_used(node_->output(slot)) || merged(result(slot)) != nullptr) continue;
      if (!run.empty() && scope_of(run[0]) != scope_of(result(slot))) select(std::exchange(run, {}), nullptr);
      run.push_back(result(slot));
    }
    select(run, nullptr);
  }

  Node* node_;
  std::array<Graph*, 2> sides_;
  std::unordered_map<const Node*, std::size_t> places_;
  std::unordered_map<const Node*, Node*> twins_;
  std::map<Pair, Value*> merged_;
  std::unordered_map<const Value*, Value*> own_constants_;
  std::unordered_map<const Value*, Value*> outside_;  ///< What equals a value of a branch whenever that is taken.
  std::unordered_map<const Node*, std::size_t> made_;
  idioms::SizeJoiner joiner_;
  std::size_t budget_;  ///< Of nodes that may still be copied.
};

}  // namespace

void merge_branches(Graph& graph) {
  std::vector<Node*> choices;
  for (Node& node : graph.nodes()) {
    if (node.is("If")) choices.push_back(&node);
  }
  for (Node* node : choices) Merger(*node).run();
  if (!choices.empty()) remove_dead_nodes(graph);
}

}  // namespace nnferry

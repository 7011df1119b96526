#include "nnferry/passes/structure/modules.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "nnferry/analysis/inference.h"
#include "nnferry/analysis/provenance.h"
#include "nnferry/build/builder.h"
#include "nnferry/convert/window_attributes.h"
#include "nnferry/graph/text.h"
#include "nnferry/passes/structure/steps.h"

namespace nnferry {
namespace {

using structure::Part;
using structure::Place;
using structure::Plan;

/// PyTorch's convolutions pad both ends alike, so any other padding is a layer of its own.
void separate_uneven_padding(Node& node) {
  if (!node.is("Conv") || node.input(0)->type.rank() != 4) return;
  try {
    AttributeReader attributes(node.attributes);
    const Window window = read_window(attributes, read_kernel(attributes, node.input(1)->type.shape).value_or(Ints()),
                                      node.input(0)->type.shape);
    if (!window.knows_pads()) return;
    if (!window.even_pads()) {
      Inference inference;
      Builder b(node, &inference);
      node.set_input(0, pad_spatial(b, node.input(0), {b.ints(window.starts()), b.ints(window.ends())}));
    }
    node.attributes.erase("auto_pad");
    node.attributes.set("pads", window.even_pads() ? window.pads : Ints(4));
  } catch (const Error&) {
    return;  // Its converter refuses it.
  }
}

/// Lets `cat(a, b, c)` go on from an earlier `cat(a, b)`. Each layer of a dense block then has one input.
void extend_concatenations(Graph& graph) {
  std::unordered_map<const Value*, std::pair<Values, Node*>> latest;
  for (Node& node : graph.nodes()) {
    if (!node.is("Concat") || node.output()->elements || node.input(0)->constant) continue;
    const Values inputs = node.inputs();
    auto& [earlier, concat] = latest[inputs[0]];
    if (concat != nullptr && earlier == Values(inputs.begin(), inputs.end() - 1) &&
        concat->attributes.integer("axis", 0) == node.attributes.integer("axis", 0))
      node.set_inputs({concat->output(), inputs.back()});
    earlier = inputs;
    concat = &node;
  }
}

/// Finds the sections of the graphs inside the parts, and gives a class to each that has layers.
void divide_subgraphs(Part& part) {
  for (Part& inner : part.parts) divide_subgraphs(inner);
  for (std::size_t i = 0; part.node != nullptr && i < part.parts.size(); ++i) {
    Part& graph = part.parts[i];
    find_sections(graph.parts, false);
    const bool is_first = !part.node->is("If") || part.node->subgraphs()[i] == &part.node->subgraph("then_branch");
    graph.letter = 'B';
    make_class(graph, part.node->is("If") ? "Branch" : "Step");
    graph.name = !part.node->is("If") ? "step" : is_first ? "then_branch" : "else_branch";
  }
}

const Place* common_class(const Place* a, const Place* b) {
  while (a != nullptr && a != b) {
    const Place*& deeper = a->depth > b->depth ? a : b;
    deeper = deeper->parent;
  }
  while (b->parent != nullptr && b->type.empty()) b = b->parent;
  return b;
}

bool is_called_again(const Place* place) {
  return place != nullptr && (place->is_again || is_called_again(place->parent));
}

/// What makes a size, a mask or a weight goes to the innermost module that holds all its users.
void place_side_nodes(Graph& graph, const Place* around, Plan& plan) {
  for (Node* node = graph.last(); node != nullptr; node = node->previous()) {
    const Place*& place = plan.of_nodes[node];
    const Place* joint = nullptr;
    bool serves_calls = false;
    for (const Value* output : place == nullptr ? node->outputs() : Values()) {
      for (const Use& use : output != nullptr ? output->uses() : std::vector<Use>()) {
        const auto user = plan.of_nodes.find(use.node);
        serves_calls |= user != plan.of_nodes.end() && is_called_again(user->second);
        joint = common_class(joint, user != plan.of_nodes.end() && user->second != nullptr ? user->second : around);
      }
    }
    // What all calls of a module need comes before the first.
    if (serves_calls && !is_called_again(joint)) plan.first.push_back(node);
    if (place == nullptr) place = joint != nullptr ? joint : around;
    for (Graph* inner : node->subgraphs()) place_side_nodes(*inner, common_class(nullptr, place), plan);
  }
}

/// A place for something that no part holds. Namesakes are numbered.
Place& add_side_place(Plan& plan, const Place& holder, const std::string& name) {
  const int number = ++plan.side_names[{&holder, name}];
  return plan.places.emplace_back(Place{&holder, holder.depth + 1, number > 1 ? name + std::to_string(number) : name});
}

/// No data is looked up in these tables.
void name_side_embeddings(Graph& graph, Plan& plan) {
  constexpr std::int64_t kMostTypes = 8;
  for (Node& node : graph.nodes()) {
    const Value* table = node.is("Gather") ? node.input(0) : nullptr;
    const Place*& place = plan.of_nodes.at(&node);
    if (table == nullptr || !table->is_weight || table->type.rank() != 2 ||
        (place->parent != nullptr && place->type.empty()))
      continue;
    if (node.attributes.integer("axis", 0) == 0)
      place = &add_side_place(plan, *place,
                              table->constant->dims()[0] > kMostTypes ? "position_embedding" : "type_embedding");
  }
}

/// One operator of the source that took many nodes, and has no weights, gets a class of its name.
void wrap_expansions(Graph& graph, Plan& plan) {
  constexpr std::size_t kFewestNodes = 16;
  std::unordered_map<const Origin*, std::vector<Node*>> expansions;
  for_each_node(graph, [&](Node& node) { expansions[node.origin.get()].push_back(&node); });

  for_each_node(graph, [&](const Node& first) {
    const std::vector<Node*>& nodes = expansions[first.origin.get()];
    const auto is_plain = [&](const Node* node) {
      return &node->graph() == &first.graph() && node->subgraphs().empty() &&
             std::ranges::none_of(node->inputs(), [](const Value* each) { return each != nullptr && each->is_weight; });
    };
    if (nodes.size() < kFewestNodes || nodes[0] != &first || !std::ranges::all_of(nodes, is_plain)) return;
    const Place* holder = nullptr;
    for (const Node* node : nodes) holder = common_class(holder, plan.of_nodes.at(node));
    const std::string name = structure::operator_word(first.origin->op);
    Place& place = add_side_place(plan, *holder, name);
    place.type = camel_case(name);
    for (const Node* node : nodes) plan.of_nodes[node] = &place;
  });
}

/// A node without weights whose result has one use in its own module can wait for that, so that a formula stays
/// together.
bool can_wait(const Node& node, const Plan& plan) {
  const Node* user = node.outputs().size() == 1 && node.output() != nullptr ? node.output()->sole_user() : nullptr;
  const auto place = plan.of_nodes.find(user);
  if (place == plan.of_nodes.end() || place->second != plan.of_nodes.at(&node)) return false;
  return std::ranges::none_of(node.inputs(), [&](const Value* input) {
    if (input == nullptr || input->producer() == nullptr) return input != nullptr && input->is_weight;
    // What follows a layer stays with it.
    const Place* source = plan.of_nodes.at(input->producer());
    return input->uses().size() == 1 && source != place->second && common_class(source, place->second) == place->second;
  });
}

/// Moves the node to the end of its graph, after all that it needs and that has not been moved yet.
void move_with_needs(Node& last, std::unordered_set<const Node*>& moved) {
  std::vector<std::pair<Node*, bool>> pending{{&last, false}};
  while (!pending.empty()) {
    const auto [node, is_ready] = pending.back();
    pending.pop_back();
    if (moved.contains(node)) continue;
    if (is_ready) {
      moved.insert(node);
      node->graph().move_to_end(*node);
      continue;
    }
    pending.emplace_back(node, true);
    const Values reads = structure::reads_of(*node);
    for (auto value = reads.rbegin(); value != reads.rend(); ++value) {
      Node* source = (*value)->producer();
      if (source != nullptr && &source->graph() == &node->graph()) pending.emplace_back(source, false);
    }
  }
}

void write_scopes(Graph& graph, const Plan& plan) {
  std::map<std::pair<std::shared_ptr<const Origin>, const Place*>, std::shared_ptr<const Origin>> made;
  for_each_node(graph, [&](Node& node) {
    const Place* place = plan.of_nodes.at(&node);
    std::shared_ptr<const Origin>& origin = made[{node.origin, place}];
    if (!origin) {
      Origin own = *node.origin;
      own.scope.resize(place->depth);
      own.inferred_classes.emplace(place->depth);
      for (; place->parent != nullptr; place = place->parent) {
        own.scope[place->depth - 1] = place->name;
        (*own.inferred_classes)[place->depth - 1] = place->type;
      }
      origin = std::make_shared<const Origin>(std::move(own));
    }
    node.origin = origin;
  });
}

enum class Paths : std::uint8_t { None, OfWeights, OfNodes };

/// What the file tells of its modules: the scopes of most nodes, or the keys of nearly all weights.
Paths paths_in(const Model& model) {
  int nodes = 0;
  int scoped = 0;
  int layers = 0;
  int keyed = 0;
  int bare = 0;
  for_each_node(*model.graph, [&](const Node& node) {
    ++nodes;
    scoped += has_module_scope(*node.origin) ? 1 : 0;
    bool is_layer = false;
    std::size_t longest = 0;
    for (const Value* input : node.inputs()) {
      if (input == nullptr || !input->constant) continue;
      const Strings key = split_key(input->name);
      const bool is_usual = key.size() > 1 && (key.back() == "weight" || key.back() == "bias");
      if (is_usual || (input->is_weight && model.provenance.is_pytorch() && input->role != Role::Unstated))
        longest = std::max(longest, key.size());
      is_layer |= input->is_weight && input->constant->rank() > 1;
    }
    layers += is_layer || longest > 0 ? 1 : 0;
    keyed += longest > 1 ? 1 : 0;
    bare += longest == 1 ? 1 : 0;
  });
  // A model holds few parameters itself. Many names without a path are a tool's.
  constexpr int kMostBare = 8;
  if (bare <= kMostBare) keyed += bare;
  if (2 * scoped > nodes) return Paths::OfNodes;
  return keyed > 0 && 4 * keyed >= 3 * layers ? Paths::OfWeights : Paths::None;
}

void invent_paths(Graph& graph) {
  structure::Parts parts = structure::find_regions(graph);
  find_blocks(parts);
  for (Part& part : parts) divide_subgraphs(part);
  find_sections(parts, true);
  Part whole = structure::group('B', std::move(parts));
  make_class(whole, "Model");
  Plan plan = name_parts(whole);

  place_side_nodes(graph, &plan.places.front(), plan);
  name_side_embeddings(graph, plan);
  wrap_expansions(graph, plan);
  std::erase_if(plan.order, [&](const Node* node) { return can_wait(*node, plan); });
  plan.order.insert(plan.order.begin(), plan.first.rbegin(), plan.first.rend());
  for_each_node(graph, [&](Node& node) { plan.order.push_back(&node); });
  std::unordered_set<const Node*> moved;
  for (Node* node : plan.order) move_with_needs(*node, moved);
  write_scopes(graph, plan);
  for_each_graph(graph, [&](Graph& each) {
    for (Value& value : each.values()) {
      if (!value.constant) continue;
      value.role = Role::Unstated;
      // In a class that may serve several modules, a name must not be that of one of them.
      const auto is_at_top = [&](const Use& use) {
        return plan.of_nodes.contains(use.node) && plan.of_nodes.at(use.node)->depth == 0;
      };
      if (structure::is_telling(value.name) && std::ranges::all_of(value.uses(), is_at_top)) continue;
      const auto found = plan.tensors.find(&value);
      value.name = found != plan.tensors.end() ? found->second : "";
    }
  });
}

/// Takes the rounding of activations out of the data flow for a while, so that a quantized network gets the modules of
/// its float twin. Each rounding comes back in the module that makes its input.
class HiddenRounding {
 public:
  explicit HiddenRounding(Graph& graph) {
    for_each_node(graph, [this](Node& node) {
      Value* input = is(&node, "nnferry::Round") ? node.input(0) : nullptr;
      if (input == nullptr || input->producer() == nullptr || is(input->producer(), "nnferry::Round")) return;
      if (input->uses().size() > 1 || hidden_inputs_.contains(input)) return;
      hidden_inputs_.insert(input);
      hidden_.emplace_back(input, node.attributes);
      node.output()->replace_uses_with(input);
      node.graph().erase(node);
    });
  }

  void restore() {
    for (const auto& [value, attributes] : hidden_) {
      const std::vector<Use> uses = value->uses();
      Value* rounded = Builder::after(*value->producer()).op("nnferry::Round", {value}, attributes, value->type);
      for (const Use& use : uses) use.node->set_input(use.slot, rounded);
    }
  }

 private:
  std::vector<std::pair<Value*, Attributes>> hidden_;
  std::unordered_set<const Value*> hidden_inputs_;
};

}  // namespace

void unshuffle_modules(Graph& graph) {
  // How often a module is entered.
  const auto count_entries = [&] {
    std::ptrdiff_t count = 0;
    const Strings* last = nullptr;
    for (const Node& node : graph.nodes()) {
      const Strings& scope = node.origin->scope;
      if (!has_module_scope(*node.origin)) continue;
      if (last != nullptr) count += scope.end() - std::ranges::mismatch(scope, *last).in1;
      last = &scope;
    }
    return count;
  };
  const std::ptrdiff_t before = count_entries();
  if (before == 0) return;
  std::vector<Node*> given;
  for (Node& node : graph.nodes()) given.push_back(&node);
  std::unordered_set<const Node*> moved;
  for (const Value* output : graph.outputs()) {
    if (output != nullptr && output->producer() != nullptr) move_with_needs(*output->producer(), moved);
  }
  for (Node* node : given) move_with_needs(*node, moved);
  if (10 * count_entries() < 9 * before) return;
  for (Node* node : given) graph.move_to_end(*node);
}

bool recover_modules(Model& model) {
  const Paths paths = paths_in(model);
  if (paths == Paths::None) {
    for_each_node(*model.graph, separate_uneven_padding);
    for_each_graph(*model.graph, extend_concatenations);
  }
  HiddenRounding rounding(*model.graph);
  if (paths == Paths::None) invent_paths(*model.graph);
  if (paths == Paths::OfWeights) {
    structure::Parts parts = structure::find_regions(*model.graph);
    find_blocks(parts);
    follow_keys(parts);
  }
  rounding.restore();
  return paths == Paths::None;
}

}  // namespace nnferry

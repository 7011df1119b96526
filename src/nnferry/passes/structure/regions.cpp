// Tells the data from the side inputs, and nests its flow into regions.

#include <algorithm>
#include <set>
#include <unordered_set>
#include <utility>

#include "nnferry/passes/structure/steps.h"

namespace nnferry::structure {
namespace {

/// A wider or a deeper region stays part of the one around it. That keeps the search linear.
constexpr std::size_t kWidest = 512;
constexpr int kHighest = 12;

/// Which values carry the data.
class Flow {
 public:
  explicit Flow(Graph& graph) : graph_(&graph) {
    std::vector<Node*> varying;
    for (Node& node : graph.nodes()) {
      if (is_any(&node, {"Shape", "Size"})) continue;
      const Values reads = reads_of(node);
      if (std::ranges::none_of(reads, [this](const Value* each) { return varies(each); })) continue;
      const bool is_learned = std::ranges::any_of(reads, [this](const Value* each) {
        return each->is_weight || learned_.contains(each) || (!varies(each) && is_from_weight(*each));
      });
      for (const Value* output : node.outputs()) (is_learned ? learned_ : raw_).insert(output);
      varying.push_back(&node);
    }
    // What has met no weight yet is data only if it gets to one, or to an output, on its own. A mask never does.
    for (const Value* output : graph.outputs()) leads_.insert(output);
    for (auto node = varying.rbegin(); node != varying.rend(); ++node) {
      if (std::ranges::none_of((*node)->outputs(), [this](const Value* each) { return is_data(each); })) continue;
      nodes_.push_back(*node);
      const Values reads = reads_of(**node);
      if (std::ranges::none_of(reads, [this](const Value* each) { return learned_.contains(each); }))
        leads_.insert(reads.begin(), reads.end());
    }
    std::ranges::reverse(nodes_);
  }

  [[nodiscard]] bool is_data(const Value* value) const {
    return value != nullptr && (learned_.contains(value) || (leads_.contains(value) && varies(value)));
  }
  [[nodiscard]] const std::vector<Node*>& nodes() const { return nodes_; }

  /// Whether it depends on the elements of an input.
  [[nodiscard]] bool varies(const Value* value) const {
    const Node* producer = value->producer();
    if (value->constant) return false;
    return producer == nullptr || &producer->graph() != graph_ || raw_.contains(value) || learned_.contains(value);
  }

 private:
  static bool is_from_weight(const Value& value) {
    const Node* producer = value.producer();
    return producer != nullptr && producer->op == "DequantizeLinear";
  }

  Graph* graph_;
  std::unordered_set<const Value*> learned_;  ///< They depend on an input and on a weight.
  std::unordered_set<const Value*> raw_;
  std::unordered_set<const Value*> leads_;
  std::vector<Node*> nodes_;
};

class Nester {
 public:
  explicit Nester(Graph& graph) : flow_(graph) {
    for (Node* node : flow_.nodes()) add(*node);
    for (const Value* output : graph.outputs()) {
      if (const auto found = makers_.find(output); found != makers_.end()) vertices_[found->second].is_output = true;
    }
    drop_context_edges();
    for (int i = 0; i < std::ssize(vertices_); ++i) {
      Vertex& vertex = vertices_[i];
      const auto is_adrift = [this](const Edge& edge) { return vertices_[edge.from].is_adrift; };
      vertex.is_adrift = vertex.part.node != nullptr && std::ranges::all_of(vertex.edges, is_adrift);
      for (const Edge& edge : vertex.edges) ++vertices_[edge.from].readers;
    }
  }

  Parts run() {
    for (int i = 0; i < std::ssize(vertices_); ++i) {
      if (vertices_[i].edges.size() > 1) close_region(i);
    }
    std::vector<int> left;
    for (int i = 0; i < std::ssize(vertices_); ++i) {
      if (vertices_[i].part.contents.nodes > 0 && !vertices_[i].is_taken) left.push_back(i);
    }
    return take(left);
  }

 private:
  struct Edge {
    int from;
    const Value* value;
  };
  /// A node, a region that ends in it, or an input of the graph.
  struct Vertex {
    Part part;
    std::vector<Edge> edges;
    int readers = 0;
    int kernels_before = 0;
    int falls = 0;  ///< How often the resolution has fallen on the way here.
    bool is_output = false;
    bool is_adrift = false;  ///< It follows from context alone.
    bool is_taken = false;
  };

  void add(Node& node) {
    Vertex vertex{leaf(node, [this](const Value* value) { return value != nullptr && flow_.varies(value); })};
    std::unordered_set<const Value*> seen;
    for (const Value* value : reads_of(node)) {
      if (!flow_.is_data(value) || !seen.insert(value).second) continue;
      const bool is_inner =
          value->producer() != nullptr ? is_inside(value->producer()->graph(), node) : is_argument_inside(*value, node);
      if (is_inner) continue;
      const auto [maker, is_new] = makers_.try_emplace(value, static_cast<int>(vertices_.size()));
      if (is_new) vertices_.emplace_back();
      vertex.edges.push_back({maker->second, value});
    }
    if (vertex.part.letter == 'x' && vertex.edges.size() == 1 && is_any(&node, {"Add", "Sub", "Mul", "Div"}) &&
        node.input(0) != node.input(1))
      vertex.part.letter = 's';
    for (Graph* inner : node.subgraphs()) vertex.part.parts.push_back(group('k', find_regions(*inner)));
    tally(vertex.part);
    for (const Edge& edge : vertex.edges) vertex.falls = std::max(vertex.falls, vertices_[edge.from].falls);
    vertex.falls += vertex.part.contents.is_strided ? 1 : 0;
    vertex.kernels_before = kernels_;
    kernels_ += vertex.part.contents.kernels;
    for (const Value* output : node.outputs()) makers_[output] = static_cast<int>(vertices_.size());
    vertices_.push_back(std::move(vertex));
  }

  static bool is_inside(const Graph& graph, const Node& node) {
    bool found = false;
    for (Graph* inner : node.subgraphs()) for_each_graph(*inner, [&](const Graph& each) { found |= &each == &graph; });
    return found;
  }

  static bool is_argument_inside(const Value& value, const Node& node) {
    bool found = false;
    for (Graph* inner : node.subgraphs())
      for_each_graph(*inner, [&](const Graph& each) { found |= std::ranges::count(each.inputs, &value) > 0; });
    return found;
  }

  /// An encoder's result, or the embedding of a time step, is read all along the network. It ties no blocks together.
  void drop_context_edges() {
    constexpr int kMany = 6;
    constexpr int kManyProjections = 4;
    struct Reach {
      int readers = 0;
      int projections = 0;
      int first = 0;
      int last = 0;
    };
    std::unordered_map<const Value*, Reach> reaches;
    for (const Vertex& vertex : vertices_) {
      if (is(vertex.part.node, "Concat")) continue;
      for (const Edge& edge : vertex.edges) {
        Reach& reach = reaches.try_emplace(edge.value, Reach{.first = vertex.kernels_before}).first->second;
        ++reach.readers;
        reach.projections += vertex.part.letter == 'l' ? 1 : 0;
        reach.last = vertex.kernels_before;
      }
    }
    for (Vertex& vertex : vertices_) {
      std::erase_if(vertex.edges, [&](const Edge& edge) {
        const Reach& reach = reaches[edge.value];
        const bool is_context = (reach.readers >= kMany || reach.projections >= kManyProjections) &&
                                reach.last - reach.first >= 2 * reach.readers;
        vertices_[edge.from].is_output |= is_context;
        return is_context;
      });
    }
  }

  /// Walks back from a join, latest first, until one value is left: its dominator. Gives up at anything that is also
  /// read outside, for then the join does not post-dominate it.
  void close_region(int exit) {
    struct Reached {
      int readers = 0;
      std::set<const Value*> values;
    };
    std::unordered_map<int, Reached> reached;
    std::set<std::pair<bool, int>> frontier;
    const auto visit = [&](int index) {
      for (const Edge& edge : vertices_[index].edges) {
        ++reached[edge.from].readers;
        reached[edge.from].values.insert(edge.value);
        frontier.emplace(vertices_[edge.from].is_adrift && !vertices_[exit].is_adrift, edge.from);
      }
    };
    if (vertices_[exit].edges.size() > kWidest) return;
    visit(exit);
    int kernels = 0;
    bool rises = false;
    for (std::size_t count = 0; !frontier.empty(); ++count) {
      const auto [is_aside, index] = *frontier.rbegin();
      const Vertex& vertex = vertices_[index];
      if (frontier.size() == 1 && !is_aside && reached[index].values.size() == 1) {
        // A pyramid or a U is the plan of the whole network, and no block.
        const int falls = vertices_[exit].falls - vertex.falls;
        const bool is_deep = kernels > std::ssize(vertices_[exit].edges);
        if (!is_deep || (falls < 2 && !(falls == 1 && rises))) collapse(exit, index, reached);
        return;
      }
      kernels += vertex.part.contents.kernels;
      rises |= vertex.part.holds_any("ui");
      const bool is_closed = vertex.part.contents.nodes > 0 && reached[index].readers == vertex.readers;
      if (!is_closed || count > kWidest || vertex.edges.size() > kWidest || vertex.part.contents.height >= kHighest)
        return;
      frontier.erase(std::prev(frontier.end()));
      visit(index);
    }
  }

  template <typename Reached>
  void collapse(int exit, int entry, Reached& reached) {
    std::vector<int> order;
    order_from(exit, entry, order);
    vertices_[entry].readers -= reached[entry].readers - 1;
    Part region = group('(', take(order));
    Vertex& vertex = vertices_[exit];
    vertex.part = std::move(region);
    vertex.edges = {{entry, *reached[entry].values.begin()}};
    vertex.is_taken = false;
  }

  /// By the operands, and not as the file has them, so that equal regions come out in one order.
  void order_from(int index, int entry, std::vector<int>& order) {
    Vertex& vertex = vertices_[index];
    if (index == entry || std::exchange(vertex.is_taken, true)) return;
    std::vector<Edge> edges = vertex.edges;
    // A shortcut comes after the main branch.
    if (is(vertex.part.node, "Add") && edges.size() == 2 &&
        depth_of(edges[0].from, entry) < depth_of(edges[1].from, entry))
      std::swap(edges[0], edges[1]);
    for (const Edge& edge : edges) order_from(edge.from, entry, order);
    order.push_back(index);
  }

  /// In kernels, along the first operands.
  [[nodiscard]] int depth_of(int index, int entry) const {
    int kernels = 0;
    for (; index != entry && !vertices_[index].edges.empty(); index = vertices_[index].edges[0].from)
      kernels += vertices_[index].part.contents.kernels;
    return kernels;
  }

  Parts take(const std::vector<int>& indices) {
    std::unordered_map<int, int> positions;
    Parts parts;
    for (const int index : indices) {
      Part& part = parts.emplace_back(std::move(vertices_[index].part));
      part.is_output = vertices_[index].is_output && index != indices.back();
      for (const Edge& edge : vertices_[index].edges) {
        const auto found = positions.find(edge.from);
        part.sources.push_back(found == positions.end() ? kOutside : found->second);
      }
      positions[index] = static_cast<int>(parts.size()) - 1;
    }
    return parts;
  }

  Flow flow_;
  std::vector<Vertex> vertices_;
  std::unordered_map<const Value*, int> makers_;
  int kernels_ = 0;
};

}  // namespace

Parts find_regions(Graph& graph) { return Nester(graph).run(); }

}  // namespace nnferry::structure

#include "nnferry/passes/idioms/sizes.h"

#include <algorithm>
#include <map>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/passes/idioms/pattern.h"

namespace nnferry::idioms {
namespace {

/// For each axis of a broadcast's result, the sizes other than 1 that meet there.
std::vector<Shape> meeting_sizes(const Node& node) {
  const std::optional<std::int64_t> rank = node.output() != nullptr ? node.output()->type.rank() : std::nullopt;
  if (!rank || !is_any(&node, {"Add", "Sub", "Mul", "Div", "Where", "And", "Or", "Expand"})) return {};
  std::vector<Shape> met(*rank);
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    Value* input = node.input(slot);
    const std::optional<Shape> shape = node.is("Expand") && slot == 1 ? elements_of(input) : input->type.shape;
    if (!shape || shape->size() > met.size()) return {};
    for (std::size_t axis = met.size() - shape->size(); const Dim& dim : *shape) {
      if (dim != 1) met[axis].push_back(dim);
      ++axis;
    }
  }
  return met;
}

/// For each axis that a Slice takes as `table[:n]`, the size that comes of it and `n`.
std::vector<std::pair<Dim, Dim>> prefixes_of(const Node& node) {
  if (!node.is("Slice") || !node.input(0)->type.shape || !node.output()->type.shape) return {};
  const std::optional<Ints> axes = slice_axes(node);
  if (!axes || constant_ints(node.input(1)) != Ints(axes->size(), 0)) return {};
  if (node.input(4) != nullptr && constant_ints(node.input(4)) != Ints(axes->size(), 1)) return {};
  const std::optional<Shape> ends = elements_of(node.input(2));
  if (!ends || ends->size() != axes->size()) return {};
  const Shape& from = *node.input(0)->type.shape;
  std::vector<std::pair<Dim, Dim>> found;
  for (std::size_t i = 0; i < axes->size() && node.output()->type.rank() == std::ssize(from); ++i) {
    const std::int64_t axis = normalize_axis((*axes)[i], std::ssize(from));
    const Dim& end = (*ends)[i];
    if (from[axis].value() > 0 && !end.is_static() && end.at_least(0))
      found.emplace_back((*node.output()->type.shape)[axis], end);
  }
  return found;
}

void keep_known(const Type& old, Type& type) {
  if (!old.is_tensor() || !type.is_tensor() || type.dtype != old.dtype || (old.shape && old.rank() != type.rank())) {
    if (old.kind != Type::Kind::Unknown) type = old;
    return;
  }
  for (std::size_t axis = 0; old.shape && axis < old.shape->size(); ++axis) {
    if ((*old.shape)[axis].is_static()) (*type.shape)[axis] = (*old.shape)[axis];
  }
}

/// Sets of sizes, by their keys.
class Partition {
 public:
  std::string find(const Dim& dim) {
    std::string key = dim.key();
    for (auto parent = parents_.find(key); parent != parents_.end(); parent = parents_.find(key)) {
      if (const auto above = parents_.find(parent->second); above != parents_.end()) parent->second = above->second;
      key = parent->second;
    }
    return key;
  }

  void join(const Dim& a, const Dim& b) {
    if (a.is_static() || b.is_static() || a == b) return;
    if (std::string from = find(a), to = find(b); from != to) parents_[from] = to;
  }

 private:
  std::unordered_map<std::string, std::string> parents_;
};

}  // namespace

Shape SizeJoiner::join(const Shape& a, const Shape& b) {
  Shape sizes;
  for (std::size_t i = 0; i < a.size(); ++i) {
    // The length with a cache is at least that without.
    const Dim least = !b[i].is_static() && (a[i] - b[i]).at_least(0) ? b[i] : 0;
    const Dim fresh = a[i].at_least(0) && b[i].at_least(0) ? least + Dim::size() : Dim::integer();
    sizes.push_back(a[i] == b[i] ? a[i] : symbols_.try_emplace({a[i].key(), b[i].key()}, fresh).first->second);
  }
  return sizes;
}

Type SizeJoiner::join(const Type& a, const Type& b) {
  Type type = nnferry::join(a, b);
  if (type.is_tensor() && a.shape && a.rank() == b.rank()) type.shape = join(*a.shape, *b.shape);
  return type;
}

std::optional<Shape> SizeJoiner::join_elements(const Value& a, const Value& b) {
  if (a.type.dtype != DType::Int64 || a.type.shape != b.type.shape || !a.elements || !b.elements) return std::nullopt;
  return join(*a.elements, *b.elements);
}

Sizes::Sizes(Graph& graph, const Provenance& provenance, bool has_cache) : has_cache_(has_cache) {
  for (std::size_t input = 0; input < graph.inputs.size(); ++input) {
    for (std::int64_t axis = 0; const Dim& dim : graph.inputs[input]->type.shape.value_or(Shape{})) {
      places_.try_emplace(dim.key(), Premise::Place{input, axis++});
      if (has_cache && !dim.is_static()) input_sizes_.push_back(dim);
    }
  }
  if ((has_cache || provenance.exporter == Provenance::Exporter::Dynamo) && graph.inputs.size() > 1)
    unify_exported_sizes(graph);
}

bool Sizes::rule_out_zeros(const std::vector<Shape>& sets) {
  std::vector<Premise> needed;
  for (const Shape& set : sets) {
    Premise& premise = needed.emplace_back(Premise::Kind::NotAllZero);
    for (const Dim& size : set) {
      const auto is_term = [&](const Dim& each) { return (size - each).at_least(0); };
      const auto term = std::ranges::find_if(input_sizes_, is_term);
      const auto place = places_.find((term != input_sizes_.end() ? *term : size).key());
      if (place == places_.end()) return false;
      premise.sizes.push_back(place->second);
    }
    std::ranges::sort(premise.sizes, {}, [](const Premise::Place& each) { return std::pair(each.input, each.axis); });
  }
  for (Premise& premise : needed) {
    if (std::ranges::count(premises_, premise) == 0) premises_.push_back(std::move(premise));
  }
  return true;
}

void Sizes::infer(Node& node) {
  for (std::size_t slot = 0; has_cache_ && node.is("If") && slot < node.outputs().size(); ++slot) {
    const Value& yes = *node.subgraph("then_branch").outputs()[slot];
    const Value& no = *node.subgraph("else_branch").outputs()[slot];
    Value* result = node.output(slot);
    if (result == nullptr || !yes.type.shape || yes.type.rank() != no.type.rank()) continue;
    result->type = joiner_.join(yes.type, no.type);
    if (result->elements) result->elements = joiner_.join_elements(yes, no);
  }
  if (is(&node, "nnferry::Round")) node.output()->type = node.input(0)->type;
  if (!node.domain.empty() || !node.subgraphs().empty()) return;
  before_.clear();
  for (const Value* output : node.outputs()) before_.push_back(output != nullptr ? output->type : Type());
  try {
    Inference::infer(node);
  } catch (const Error&) {
    // It stands in a branch that is meant for other shapes.
    for (std::size_t slot = 0; slot < before_.size(); ++slot) {
      if (node.output(slot) != nullptr) node.output(slot)->type = before_[slot];
    }
  }
}

void Sizes::amend(Node& node) {
  resolve_prefixes(node);
  for (std::size_t slot = 0; slot < before_.size(); ++slot) {
    if (node.output(slot) != nullptr) keep_known(before_[slot], node.output(slot)->type);
  }
}

void Sizes::resolve_prefixes(Node& node) {
  for (const auto& [size, end] : prefixes_of(node)) prefixes_.try_emplace(size.key(), end);
  if (prefixes_.empty()) return;
  for (std::size_t axis = 0; const Shape& met : meeting_sizes(node)) {
    for (const Dim& whole : met) {
      const auto gives_way = [&](const Dim& dim) {
        const auto found = dim == whole ? prefixes_.end() : prefixes_.find(dim.key());
        return dim == whole || (found != prefixes_.end() && found->second == whole);
      };
      if (whole.at_least(0) && std::ranges::all_of(met, gives_way)) (*node.output()->type.shape)[axis] = whole;
    }
    ++axis;
  }
}

void Sizes::unify_exported_sizes(Graph& graph) {
  Partition sizes;
  for (const Node& node : graph.nodes()) {
    for (const auto& [size, end] : prefixes_of(node)) sizes.join(size, end);
    for (std::size_t axis = 0; const Shape& met : meeting_sizes(node)) {
      for (const Dim& dim : met) sizes.join(dim, (*node.output()->type.shape)[axis]);
      ++axis;
    }
  }
  std::map<std::pair<std::string, std::string>, Dim> first;
  for (Value* input : graph.inputs) {
    if (!input->type.shape) continue;
    for (Dim& dim : *input->type.shape) {
      if (dim.name().empty() || dim.name() == "?") continue;
      const Dim& same = first.try_emplace({dim.name(), has_cache_ ? "" : sizes.find(dim)}, dim).first->second;
      if (same != dim) premises_.push_back({Premise::Kind::AreEqual, {places_.at(same.key()), places_.at(dim.key())}});
      dim = same;
    }
  }
}

}  // namespace nnferry::idioms

#include "nnferry/formats/torch/write/ops/shared/forest.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string_view>
#include <unordered_map>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/tables.h"

namespace nnferry::pytorch {
namespace {

/// In the order of TreeEnsemble's codes.
enum class Mode : std::uint8_t { LessOrEqual, Less, GreaterOrEqual, Greater, Equal, NotEqual, Member };

Mode mode_named(std::string_view name) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail("the node mode '{}' is not defined", printable(name));
  return static_cast<Mode>(found - kNames.begin());
}

/// A split as ONNX states it, apart from its test.
struct Branch {
  std::int64_t feature;
  std::int64_t yes;
  std::int64_t no;
  bool missing_is_yes;
};

Forest::Split comparison(const Branch& branch, Mode mode, double threshold) {
  const std::int64_t yes = branch.yes;
  const std::int64_t no = branch.no;
  const std::int64_t unordered = mode == Mode::NotEqual ? yes : no;
  const std::int64_t missing = branch.missing_is_yes ? yes : unordered;
  if (std::isnan(threshold)) return {branch.feature, 0, {unordered, unordered, unordered, missing}};
  const bool below = mode == Mode::LessOrEqual || mode == Mode::Less || mode == Mode::NotEqual;
  const bool equal = mode == Mode::LessOrEqual || mode == Mode::GreaterOrEqual || mode == Mode::Equal;
  const bool above = mode == Mode::GreaterOrEqual || mode == Mode::Greater || mode == Mode::NotEqual;
  return {branch.feature, threshold, {below ? yes : no, equal ? yes : no, above ? yes : no, missing}};
}

/// The first split of a binary search among the sorted `members`. The others are added to the forest.
Forest::Split membership(Forest& forest, const Branch& branch, std::span<const double> members) {
  if (members.empty()) return comparison(branch, Mode::Equal, NAN);
  const auto search = [&](std::span<const double> part) {
    if (part.empty()) return branch.no;
    const Forest::Split split = membership(forest, branch, part);
    forest.splits.push_back(split);
    return std::ssize(forest.leaves) + std::ssize(forest.splits) - 1;
  };
  const std::size_t middle = members.size() / 2;
  Forest::Split split = comparison(branch, Mode::Equal, members[middle]);
  split.children[0] = search(members.first(middle));
  split.children[2] = search(members.subspan(middle + 1));
  return split;
}

template <typename List>
List sized(List list, std::size_t size, std::string_view name) {
  if (list.size() != size) fail("{} has {} entries, not {}", name, list.size(), size);
  return list;
}

Ints column(Op& op, const std::string& name, std::size_t size) { return sized(op.ints(name), size, name); }

Ints missing_flags(Op& op, std::size_t size) {
  Ints flags = op.ints("nodes_missing_value_tracks_true");
  return flags.empty() ? Ints(size) : sized(std::move(flags), size, "nodes_missing_value_tracks_true");
}

std::int64_t checked_index(std::int64_t index, std::int64_t count, std::string_view what) {
  if (index < 0 || index >= count) fail("there is no {} {}", what, index);
  return index;
}

/// The list `name`, or the tensor that stands for it. Doubles make the whole forest compute in doubles.
Floats numbers(Op& op, const std::string& name, Forest& forest) {
  Floats list = float_list(op, name);
  const std::optional<Tensor> tensor = op.attribute<Tensor>(name + "_as_tensor");
  if (!tensor || tensor->size() == 0) return list;
  if (!list.empty()) fail("it has both {0} and {0}_as_tensor", name);
  if (!is_trainable(tensor->dtype())) fail("{}_as_tensor does not hold floats", name);
  if (tensor->dtype() == DType::Float64) forest.dtype = DType::Float64;
  return tensor->floats();
}

Floats tensor_values(Op& op, std::string_view name) {
  const std::optional<Tensor> tensor = op.attribute<Tensor>(name);
  if (tensor && !is_trainable(tensor->dtype())) fail("{} does not hold floats", name);
  return tensor ? tensor->floats() : Floats{};
}

Forest empty_forest(Op& op, std::int64_t targets) {
  if (targets < 1) fail("it has no targets or classes");
  op.ignore({"nodes_hitrates", "nodes_hitrates_as_tensor"});
  Forest forest;
  forest.targets = targets;
  if (op.dtype() == DType::Float64) forest.dtype = DType::Float64;
  return forest;
}

/// Finds a node's number in the forest from its tree's id and its own.
class NodeNumbers {
 public:
  /// Returns whether it is the first of its tree.
  bool add(std::int64_t tree, std::int64_t node, std::int64_t number) {
    auto& nodes = trees_[tree];
    if (!nodes.try_emplace(node, number).second) fail("tree {} has two nodes {}", tree, node);
    return nodes.size() == 1;
  }

  std::int64_t find(std::int64_t tree, std::int64_t node) {
    const auto& nodes = trees_[tree];
    const auto found = nodes.find(node);
    if (found == nodes.end()) fail("tree {} has no node {}", tree, node);
    return found->second;
  }

 private:
  std::unordered_map<std::int64_t, std::unordered_map<std::int64_t, std::int64_t>> trees_;
};

void read_votes(Op& op, const std::string& prefix, NodeNumbers& nodes, Forest& forest) {
  const Ints targets = op.ints(prefix + "_ids");
  const Ints tree_ids = column(op, prefix + "_treeids", targets.size());
  const Ints node_ids = column(op, prefix + "_nodeids", targets.size());
  const Floats weights = sized(numbers(op, prefix + "_weights", forest), targets.size(), prefix + "_weights");
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const std::int64_t node = nodes.find(tree_ids[i], node_ids[i]);
    if (node >= std::ssize(forest.leaves)) continue;  // Old converters gave splits weights too.
    if (forest.targets == 1 && !forest.leaves[node].empty()) {
      fail("a leaf votes twice for the only target, and runtimes disagree on what that means");
    }
    forest.leaves[node].push_back({checked_index(targets[i], forest.targets, prefix), weights[i]});
  }
}

/// The splits' positions, each after those of all its children.
Ints bottom_up(const Forest& forest) {
  const std::int64_t leaves = std::ssize(forest.leaves);
  Ints parents(forest.splits.size());
  for (const Forest::Split& split : forest.splits) {
    for (const std::int64_t child : split.children) {
      if (child >= leaves) ++parents[child - leaves];
    }
  }
  Ints order = iota(std::ssize(parents));
  std::erase_if(order, [&](std::int64_t split) { return parents[split] > 0; });
  for (std::size_t i = 0; i < order.size(); ++i) {
    for (const std::int64_t child : forest.splits[order[i]].children) {
      if (child >= leaves && --parents[child - leaves] == 0) order.push_back(child - leaves);
    }
  }
  if (order.size() != parents.size()) fail("a tree has a cycle");
  std::ranges::reverse(order);
  return order;
}

}  // namespace

std::int64_t Forest::depth() const {
  Ints heights(leaves.size() + splits.size());
  for (const std::int64_t split : bottom_up(*this)) {
    std::int64_t& height = heights[std::ssize(leaves) + split];
    for (const std::int64_t child : splits[split].children) height = std::max(height, heights[child] + 1);
  }
  std::int64_t most = 0;
  for (const std::int64_t root : roots) most = std::max(most, heights[root]);
  return most;
}

bool Forest::always_votes_for(std::int64_t target) const {
  std::vector<bool> votes(leaves.size() + splits.size());
  for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    votes[leaf] = std::ranges::count(leaves[leaf], target, &Vote::target) > 0;
  }
  const auto does_vote = [&](std::int64_t node) -> bool { return votes[node]; };
  for (const std::int64_t split : bottom_up(*this)) {
    votes[std::ssize(leaves) + split] = std::ranges::all_of(splits[split].children, does_vote);
  }
  return std::ranges::any_of(roots, does_vote);
}

Forest read_node_lists(Op& op, const std::string& prefix, std::int64_t targets) {
  Forest forest = empty_forest(op, targets);
  const Strings modes = string_list(op, "nodes_modes");
  const std::size_t count = modes.size();
  const Ints tree_ids = column(op, "nodes_treeids", count);
  const Ints node_ids = column(op, "nodes_nodeids", count);
  const Ints features = column(op, "nodes_featureids", count);
  const Ints yes = column(op, "nodes_truenodeids", count);
  const Ints no = column(op, "nodes_falsenodeids", count);
  const Ints missing = missing_flags(op, count);
  const Floats thresholds = sized(numbers(op, "nodes_values", forest), count, "nodes_values");
  forest.base = numbers(op, "base_values", forest);
  forest.leaves.resize(std::ranges::count(modes, "LEAF"));

  NodeNumbers nodes;
  std::int64_t next_leaf = 0;
  std::int64_t next_split = std::ssize(forest.leaves);
  for (std::size_t i = 0; i < count; ++i) {
    const std::int64_t number = modes[i] == "LEAF" ? next_leaf++ : next_split++;
    if (nodes.add(tree_ids[i], node_ids[i], number)) forest.roots.push_back(number);
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (modes[i] == "LEAF") continue;
    const Branch branch{features[i], nodes.find(tree_ids[i], yes[i]), nodes.find(tree_ids[i], no[i]), missing[i] == 1};
    forest.splits.push_back(comparison(branch, mode_named(modes[i]), thresholds[i]));
  }
  read_votes(op, prefix, nodes, forest);
  return forest;
}

Forest read_tree_ensemble(Op& op) {
  Forest forest = empty_forest(op, op.integer("n_targets", 0));
  const Floats weights = tensor_values(op, "leaf_weights");
  for (auto weight = weights.begin(); const std::int64_t target : column(op, "leaf_targetids", weights.size())) {
    forest.leaves.push_back({{checked_index(target, forest.targets, "target"), *weight++}});
  }
  const Floats thresholds = tensor_values(op, "nodes_splits");
  const std::size_t count = thresholds.size();
  const Ints modes = sized(op.attribute<Tensor>("nodes_modes").value_or(Tensor::of({})).ints(), count, "nodes_modes");
  const Ints features = column(op, "nodes_featureids", count);
  const Ints yes = column(op, "nodes_truenodeids", count);
  const Ints no = column(op, "nodes_falsenodeids", count);
  const Ints yes_is_leaf = column(op, "nodes_trueleafs", count);
  const Ints no_is_leaf = column(op, "nodes_falseleafs", count);
  const Ints missing = missing_flags(op, count);
  const auto number = [&](std::int64_t index, std::int64_t is_leaf) {
    return is_leaf != 0 ? checked_index(index, std::ssize(weights), "leaf")
                        : std::ssize(weights) + checked_index(index, std::ssize(thresholds), "node");
  };
  for (const std::int64_t root : op.ints("tree_roots")) forest.roots.push_back(number(root, 0));

  Floats members = tensor_values(op, "membership_values");  // Each node's set ends in a NaN.
  auto next_set = members.begin();
  forest.splits.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    const Branch branch{features[i], number(yes[i], yes_is_leaf[i]), number(no[i], no_is_leaf[i]), missing[i] == 1};
    const auto mode = static_cast<Mode>(checked_index(modes[i], static_cast<int>(Mode::Member) + 1, "node mode"));
    if (mode != Mode::Member) {
      forest.splits[i] = comparison(branch, mode, thresholds[i]);
      continue;
    }
    if (next_set == members.end()) fail("membership_values has too few sets");
    const auto end = std::find_if(next_set, members.end(), [](double value) { return std::isnan(value); });
    std::sort(next_set, end);
    const Forest::Split split = membership(forest, branch, {next_set, end});
    forest.splits[i] = split;
    next_set = end == members.end() ? end : end + 1;
  }
  return forest;
}

}  // namespace nnferry::pytorch

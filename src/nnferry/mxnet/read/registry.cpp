#include "nnferry/mxnet/read/registry.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "nnferry/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {

/// Calls `add_NAME_ops` for each file `ops/NAME.cpp`. The build writes it.
void add_all_ops(Registry& registry);

void Registry::add(std::string_view names, std::function<void(Op&)> convert, Relate relate, std::string_view roles) {
  Converter converter{{}, std::move(convert), std::move(relate), roles};
  for (std::size_t start = 0; start < names.size();) {
    const std::size_t end = std::min(names.find(' ', start), names.size());
    const std::string& name = converter.names.emplace_back(names.substr(start, end - start));
    if (!places_.try_emplace(name, converters_.size()).second) throw std::logic_error("two converters for " + name);
    start = end + 1;
  }
  converters_.push_back(std::move(converter));
}

void Registry::add_elementwise(std::string_view names, std::function<void(Op&)> convert, std::string_view roles) {
  const auto relate = [](Relations& node) {
    for (const Slot input : node.inputs()) {
      node.same_shape(input, kResult);
      node.same_type(input, kResult);
    }
  };
  add(names, std::move(convert), relate, roles);
}

const Converter* Registry::find(std::string_view name) const {
  const auto found = places_.find(name);
  return found == places_.end() ? nullptr : &converters_[found->second];
}

const Registry& registry() {
  static const Registry kRegistry = [] {
    Registry all;
    add_all_ops(all);
    return all;
  }();
  return kRegistry;
}

void same_type(Relations& node) { node.same_type(0, kResult); }

void same_shape(Relations& node) {
  node.same_shape(0, kResult);
  same_type(node);
}

void same_rank(Relations& node) {
  node.rank_differs(0, kResult, 0);
  same_type(node);
}

void all_same_rank(Relations& node) {
  for (const Slot input : node.inputs()) {
    node.rank_differs(input, kResult, 0);
    node.same_type(input, kResult);
  }
}

void broadcasts(Relations& node) {
  node.broadcasts();
  for (const Slot input : node.inputs()) {
    if (!node.stored_dims(input)) node.likely_same_rank(input, kResult);
    node.same_type(input, kResult);
  }
}

Relate has_rank(std::int64_t rank) {
  return [rank](Relations& node) {
    node.has_dims(0, Ints(rank, -1));
    same_rank(node);
  };
}

}  // namespace nnferry::mxnet::reading

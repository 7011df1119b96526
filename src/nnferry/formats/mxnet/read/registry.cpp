#include "nnferry/formats/mxnet/read/registry.h"

#include <utility>

#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {

void Converters::add(std::string_view names, std::function<void(Op&)> convert, Relate relate, std::string_view roles) {
  Registry::add(names, {split(names, " "), std::move(convert), std::move(relate), roles});
}

void Converters::add_elementwise(std::string_view names, std::function<void(Op&)> convert, std::string_view roles) {
  const auto relate = [](Relations& node) {
    for (const Slot input : node.inputs()) {
      node.same_shape(input, kResult);
      node.same_type(input, kResult);
    }
  };
  add(names, std::move(convert), relate, roles);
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

void relate_regions(Relations& node) {
  has_rank(4)(node);
  node.has_dims(1, {-1, 5});
  node.same_type(1, kResult);
}

}  // namespace nnferry::mxnet::reading

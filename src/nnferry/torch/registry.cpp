#include "nnferry/torch/registry.h"

#include <stdexcept>
#include <utility>

namespace nnferry::pytorch {

/// Calls `add_NAME_ops` for each file `ops/NAME.cpp`. The build writes it, so a new family needs no list changed.
void add_all_ops(Registry& registry);

void Registry::add(std::string_view op, std::function<void(Op&)> convert, Elements elements) {
  if (!converters_.try_emplace(std::string(op), Converter{std::move(convert), elements}).second) {
    throw std::logic_error("two converters for " + std::string(op));
  }
}

const Converter* Registry::find(std::string_view op) const {
  const auto found = converters_.find(op);
  return found == converters_.end() ? nullptr : &found->second;
}

const Registry& registry() {
  static const Registry kRegistry = [] {
    Registry all;
    add_all_ops(all);
    return all;
  }();
  return kRegistry;
}

}  // namespace nnferry::pytorch

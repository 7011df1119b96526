#include "nnferry/formats/mxnet/read/scopes.h"

#include <algorithm>
#include <optional>

namespace nnferry::mxnet::reading {
namespace {

std::string_view stem_of(const SymbolNode& node) {
  constexpr std::string_view kGluonSuffix = "_fwd";
  const std::string_view name = node.name;
  return name.ends_with(kGluonSuffix) ? name.substr(0, name.size() - kGluonSuffix.size()) : name;
}

}  // namespace

Scopes::Scopes(const Symbol& symbol, const Params& params) : symbol_(&symbol), params_(&params) {
  std::optional<std::string_view> shared;
  for (const SymbolNode& node : symbol.nodes) {
    if (!is_layer(node)) continue;
    const std::string_view stem = stem_of(node);
    shared = shared ? stem.substr(0, std::ranges::mismatch(stem, *shared).in1 - stem.begin()) : stem;
    shared = shared->substr(0, shared->rfind('_') + 1);
  }
  prefix_length_ = shared.value_or("").size();
}

bool Scopes::is_layer(const SymbolNode& node) const {
  return node.op == "RNN" || (node.inputs.size() > 1 && symbol_->nodes[node.inputs[1].node].is_variable() &&
                              params_->contains(symbol_->nodes[node.inputs[1].node].name));
}

Strings Scopes::of(const SymbolNode& node) const {
  return is_layer(node) ? Strings{std::string(stem_of(node).substr(prefix_length_))} : Strings{};
}

}  // namespace nnferry::mxnet::reading

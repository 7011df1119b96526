#include "nnferry/onnx/exporter_hints.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "nnferry/graph/text.h"

namespace nnferry::onnx_format {
namespace {

/// The TorchScript exporter names a numbered module after its parent: `/layer1/layer1.0/conv` is `layer1.0.conv`.
Strings module_path(const Strings& scope) {
  Strings path;
  for (std::size_t i = 0; i < scope.size(); ++i) {
    const bool extends = i > 0 && scope[i].starts_with(scope[i - 1] + '.');
    for (std::string& name : split(std::string_view(scope[i]).substr(extends ? scope[i - 1].size() : 0), "."))
      path.push_back(std::move(name));
  }
  return path;
}

Strings scope_of(const Origin& origin) {
  for (const auto& [key, value] : origin.metadata) {
    if (key != "pkg.torch.onnx.name_scopes") continue;
    // Like ['', 'encoder', 'encoder.layer.0', 'linear']: the paths of the modules, then the node's own name.
    Strings entries = split(value, "'");
    std::erase_if(entries, [](const std::string& entry) { return entry.find_first_of("[],") != std::string::npos; });
    const bool is_unknown = entries.size() < 2 || !value.starts_with("['',");
    return is_unknown ? Strings{} : split(entries[entries.size() - 2], ".");
  }
  // Like /encoder/layer.0/MatMul from PyTorch, or model/dense/MatMul from TensorFlow.
  Strings scope = split(origin.name, "/");
  if (!scope.empty()) scope.pop_back();
  return origin.name.starts_with('/') ? module_path(scope) : scope;
}

/// PyTorch's exporters keep a tensor's key in the state dict as its name unless they changed the tensor. The names
/// that they make up are numbers, or like `onnx::MatMul_7` or `Constant_output_0`; the dynamo exporter's are like
/// `val_7` or `permute`.
bool is_state_dict_key(std::string_view name, bool is_dynamo) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  // The keys of a `Sequential` are like `0.weight`.
  const std::string_view last = name.substr(name.rfind('.') + 1);
  const auto is_number = [](std::string_view part) {
    return part.empty() || std::isdigit(static_cast<unsigned char>(part[0])) != 0;
  };
  if ((is_number(name) && is_number(last)) || name.find("_output_") != std::string_view::npos) return false;
  return std::ranges::all_of(name, is_allowed) && (!is_dynamo || name.find('.') != std::string_view::npos);
}

}  // namespace

void read_exporter_hints(Model& model) {
  bool is_dynamo = false;
  for_each_node(*model.graph, [&](Node& node) {
    is_dynamo = is_dynamo || node.origin->name.starts_with("node_");
    Strings scope = scope_of(*node.origin);
    if (scope.empty()) return;
    auto origin = std::make_shared<Origin>(*node.origin);
    origin->scope = std::move(scope);
    node.origin = std::move(origin);
  });
  if (model.producer != "pytorch") return;
  for (Value& value : model.graph->values()) {
    if (value.constant && value.role == Role::Unstated && is_state_dict_key(value.name, is_dynamo))
      value.role = Role::State;
  }
}

}  // namespace nnferry::onnx_format

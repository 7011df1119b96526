#include "nnferry/analysis/provenance.h"

#include <algorithm>
#include <cctype>

#include "nnferry/graph/text.h"

namespace nnferry {
namespace {

using Exporter = Provenance::Exporter;

constexpr std::string_view kScopes = "pkg.torch.onnx.name_scopes";

std::string_view metadata(const Origin& origin, std::string_view key) {
  const auto found = std::ranges::find_if(origin.metadata, [&](const auto& entry) { return entry.first == key; });
  return found == origin.metadata.end() ? std::string_view() : found->second;
}

/// The strings in `['a', 'b']`.
std::vector<std::string_view> list_items(std::string_view text) {
  std::vector<std::string_view> items;
  for (std::size_t open = text.find('\''); open != std::string_view::npos;) {
    const std::size_t close = text.find('\'', open + 1);
    if (close == std::string_view::npos) break;
    items.push_back(text.substr(open + 1, close - open - 1));
    open = text.find('\'', close + 1);
  }
  return items;
}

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
  if (const std::string_view scopes = metadata(origin, kScopes); !scopes.empty()) {
    // Like ['', 'encoder', 'encoder.layer.0', 'linear']: the paths of the modules, then the node's own name.
    const std::vector<std::string_view> paths = list_items(scopes);
    return has_exact_scope(origin) && paths.size() > 2 ? split(paths.end()[-2], ".") : Strings{};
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
  if (name.starts_with("val_") && is_number(name.substr(4))) return false;
  return std::ranges::all_of(name, is_allowed) && (!is_dynamo || name.find('.') != std::string_view::npos);
}

/// The producer's name is one sign among others, since an optimiser writes its own there.
Exporter find_exporter(const Model& model) {
  const std::string& title = model.graph->name;
  bool is_pytorch =
      model.producer == "pytorch" || title.starts_with("torch_jit") || title.starts_with("torch-jit-export");
  bool is_annotated = false;
  std::int64_t dynamo_lead = 0;  // How many more nodes are named as that exporter does than otherwise.
  for_each_node(*model.graph, [&](const Node& node) {
    const Origin& origin = *node.origin;
    for (const auto& entry : origin.metadata) is_annotated |= entry.first.starts_with("pkg.torch");
    dynamo_lead += origin.name.starts_with("node_") ? 1 : -1;
    for (const std::string& input : origin.inputs) {
      is_pytorch |= input.starts_with("onnx::");
      is_pytorch |= origin.name.starts_with("node_") && (input.ends_with(".weight") || input.ends_with(".bias"));
    }
    for (const std::string& output : origin.outputs)
      is_pytorch |= output.starts_with('/') && output.ends_with("_output_0");
  });
  if (is_annotated || (is_pytorch && dynamo_lead > 0)) return Exporter::Dynamo;
  return is_pytorch ? Exporter::TorchScript : Exporter::Other;
}

}  // namespace

void trace_provenance(Model& model) {
  model.provenance.exporter = find_exporter(model);
  for_each_node(*model.graph, [&](Node& node) {
    for (const std::string& input : node.origin->inputs)
      model.provenance.is_genai |=
          input.starts_with("model.layers.") && input.find(".MatMul.weight") != std::string::npos;
    Strings scope = scope_of(*node.origin);
    if (scope.empty()) return;
    auto origin = std::make_shared<Origin>(*node.origin);
    origin->scope = std::move(scope);
    node.origin = std::move(origin);
  });
  if (!model.provenance.is_pytorch()) return;
  const bool is_dynamo = model.provenance.exporter == Exporter::Dynamo;
  for (Value& value : model.graph->values()) {
    if (value.constant && value.role == Role::Unstated && is_state_dict_key(value.name, is_dynamo))
      value.role = Role::State;
  }
}

bool has_exact_scope(const Origin& origin) {
  return origin.inferred_classes || metadata(origin, kScopes).starts_with("['',");
}

bool has_module_scope(const Origin& origin) { return origin.name.starts_with('/') || has_exact_scope(origin); }

std::vector<std::pair<std::size_t, std::string>> scope_classes(const Origin& origin) {
  std::vector<std::pair<std::size_t, std::string>> classes;
  if (origin.inferred_classes) {
    for (const std::string& type : *origin.inferred_classes) classes.emplace_back(classes.size() + 1, type);
    return classes;
  }
  const std::vector<std::string_view> paths = list_items(metadata(origin, kScopes));
  const std::vector<std::string_view> types = list_items(metadata(origin, "pkg.torch.onnx.class_hierarchy"));
  // The first entry is the model, and the last is the node.
  for (std::size_t i = 1; i + 1 < paths.size() && paths.size() == types.size(); ++i) {
    classes.emplace_back(std::ranges::count(paths[i], '.') + 1, types[i].substr(types[i].rfind('.') + 1));
  }
  return classes;
}

Strings split_key(std::string_view name) {
  Strings parts(1);
  for (const char c : name) {
    if (c == '.' && !parts.back().empty()) {
      parts.emplace_back();
    } else if (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_') {
      parts.back() += c;
    } else {
      return {};
    }
  }
  // Exporters number values like `input.1`.
  const bool ends_in_name = parts.back().find_first_not_of("0123456789") != std::string::npos;
  return ends_in_name ? parts : Strings{};
}

std::string weight_key_beside(std::string_view bias) {
  constexpr std::string_view kSuffix = "_bias";
  return bias.ends_with(kSuffix) ? std::string(bias.substr(0, bias.size() - kSuffix.size())) + "_weight" : "";
}

Origin origin_in_name(const std::string& name) {
  const std::size_t last = name.rfind('/') + 1;
  if (!name.starts_with('/') || name.find("_output_", last) == std::string::npos) return {};
  Origin origin{.name = name, .op = name.substr(last, name.find('_', last) - last)};
  origin.scope = scope_of(origin);
  return origin;
}

std::string without_quantizer_marks(std::string_view name) {
  for (const std::string_view mark : {"_quantized", "_DQ_Q4", "_Q4", "_Q8", "_Q2", "_Bnb4"}) {
    const std::size_t found = name.rfind(mark);
    // A block size or a count may follow.
    if (found != std::string_view::npos &&
        name.find_first_not_of("_G0123456789", found + mark.size()) == std::string_view::npos)
      return std::string(name.substr(0, found));
  }
  return std::string(name);
}

std::string without_optimizer_marks(std::string_view name) {
  // Merging two decoders leaves each weight of the first under the like of `_merged_0`.
  if (const std::size_t mark = name.rfind("_merged_");
      mark != std::string_view::npos && name.find_first_not_of("0123456789", mark + 8) == std::string_view::npos)
    return std::string(name.substr(0, mark));
  // Inlining a branch puts the like of `If_0_then_branch__Inline_0__` before its names.
  if (const std::size_t mark = name.rfind("__Inline_"); name.starts_with("If_") && mark != std::string_view::npos) {
    const std::size_t key = name.find("__", mark + 2);
    const bool is_then = name.substr(0, name.find("__")).ends_with("then_branch");
    if (key != std::string_view::npos)
      return (is_then ? "then_branch." : "else_branch.") + std::string(name.substr(key + 2));
  }
  // ONNX Runtime's fusions write `ConvBnFusion_W_` or the like before a name, and may count after it.
  constexpr std::string_view kFusion = "Fusion_";
  const std::size_t mark = name.starts_with("Conv") ? name.rfind(kFusion) : std::string_view::npos;
  if (mark == std::string_view::npos) return std::string(name);
  std::string_view key = name.substr(mark + kFusion.size());
  for (const std::string_view operand : {"W_", "B_", "BN_B_", "Add_B_"}) {
    if (!key.starts_with(operand)) continue;
    key.remove_prefix(operand.size());
    return std::string(key.substr(0, key.find_last_not_of("0123456789_") + 1));
  }
  return std::string(name);
}

}  // namespace nnferry

#include "nnferry/formats/torch/write/emit/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/analysis/provenance.h"
#include "nnferry/analysis/weights.h"
#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"

namespace nnferry::pytorch {
namespace {

using Layout = LayerTensor::Layout;
using Stored = StoredTensor::Kind;

py::Expr self() { return py::name("self"); }

/// Small constants are the same if their contents are. Others are if their bytes come from the same place, as they do
/// in two calls of a function.
std::string identity_of(const Tensor& tensor, bool by_content) {
  const std::string type = fmt::format("{}[{}]", name_of(tensor.dtype()), fmt::join(tensor.dims(), ","));
  if (by_content && tensor.size() <= limits::kTrackedElements && tensor.dtype() != DType::String) {
    return type + '=' + tensor.bytes()->read_all();
  }
  return fmt::format("{}@{}", type, fmt::ptr(tensor.bytes().get()));
}

std::string identity_of(const Value& value) { return identity_of(*value.constant, false); }

Tensor laid_out(const LayerTensor& entry) {
  if (entry.tensor) return *entry.tensor;
  return entry.layout == Layout::Transposed ? view::transpose(*entry.value->constant, {1, 0}) : *entry.value->constant;
}

/// Exporters' made-up names, like `onnx::MatMul_7`, `/Constant_output_0`, `val_7` or `123`, tell a reader nothing.
bool is_meaningful(std::string_view name) {
  return name.find_first_not_of("0123456789") != std::string_view::npos && !name.starts_with("onnx::") &&
         !name.starts_with("val_") && name.find("_output_") == std::string_view::npos;
}

std::string layer_hint(const Node& node, const std::vector<LayerTensor>& tensors) {
  for (const LayerTensor& entry : tensors) {
    const std::string_view name = entry.value != nullptr ? std::string_view(entry.value->name) : "";
    const std::size_t dot = name.rfind('.');
    if (dot != std::string_view::npos && is_meaningful(name)) return std::string(name.substr(0, dot));
  }
  return fmt::format("{}", fmt::join(node.origin->scope, "."));
}

}  // namespace

py::Expr base_class(bool has_fixed_tables, bool is_sequential) {
  py::Expr plain = py::name("nn").attr(is_sequential ? "Sequential" : "Module");
  if (!has_fixed_tables) return plain;
  const py::Expr fixed = py::name("ops").attr("FixedBuffers");
  return is_sequential ? py::tuple({plain, fixed}) : fixed;
}

py::Expr attribute_at(const py::Expr& module, std::string_view key) {
  const std::size_t dot = key.rfind('.');
  const py::Expr holder = dot == std::string_view::npos ? module : attribute_at(module, key.substr(0, dot));
  const std::string_view name = key.substr(dot + 1);
  return name[0] >= '0' && name[0] <= '9' ? holder[py::name(name)] : holder.attr(name);
}

bool Member::is_fixed_table() const {
  return kind == Kind::Buffer && is_float(entries[0].dtype) && !entries[0].follows_module;
}

bool Member::holds_weights() const {
  if (kind == Kind::Layer && kind_name.starts_with("quantize")) return false;
  if (kind != Kind::Buffer) return kind != Kind::Strings;
  const DType dtype = entries[0].dtype;
  const auto rank = std::ranges::count(value.children(), py::Expr::Kind::Literal, &py::Expr::kind);
  return rank > 1 && dtype != DType::Bool && bit_width(dtype) <= 8;
}

py::Statement Member::declaration(std::string_view attribute) const {
  if (kind == Kind::Buffer) {
    return py::evaluate(
        self().method("register_buffer", {py::str(attribute), value, py::kw_unless(is_saved, "persistent", false)}));
  }
  py::Statement statement =
      py::assign(self().attr(attribute), kind == Kind::Parameter ? py::nn("Parameter", {value}) : value);
  if (origin) statement.origins = {origin};
  return statement;
}

/// The value's name as a key, if it is one. Other tools keep PyTorch's keys too, but only the usual endings show that.
std::vector<Member::Key> State::keys_of(const Value* value, std::string_view entry) const {
  Strings path = value != nullptr ? split_key(value->name) : Strings{};
  if (path.empty()) return {};
  if (path.size() == 1 && !(keeps_keys_ && value->is_weight && value->role != Role::Unstated)) return {};
  const bool is_usual = entry.empty() ? path.back() == "weight" || path.back() == "bias" : path.back() == entry;
  if (!is_usual && !(keeps_keys_ && value->role != Role::Unstated)) return {};
  return {{std::move(path), value->uses().size() > 1}};
}

Stored State::kind_of(const Value& constant) const {
  if (constant.is_weight)
    return frozen_.contains(constant.constant->bytes().get()) ? Stored::Frozen : Stored::Parameter;
  if (serves_quantization(constant)) return Stored::Buffer;
  const bool had_key = keeps_keys_ && constant.role != Role::Unstated && constant.role != Role::Buffer;
  return had_key ? Stored::SavedConstant : Stored::Constant;
}

py::Expr State::reference(const Value& constant) {
  const auto home = homes_.find(identity_of(constant));
  if (home == homes_.end()) {
    const std::string_view hint = is_meaningful(constant.name) ? std::string_view(constant.name) : "";
    return declare(hint, *constant.constant, kind_of(constant), identity_of(*constant.constant, !constant.is_weight),
                   keys_of(&constant, ""));
  }
  if (home->second.layout == Layout::Other) fail("the weight {} is needed in two layouts", constant.name);
  const py::Expr stored = attribute_at(self(), home->second.key);
  return home->second.layout == Layout::Transposed ? stored.attr("T") : stored;
}

py::Expr State::buffer(std::string_view hint, const Tensor& tensor) {
  return declare(hint, tensor, Stored::Constant, identity_of(tensor, true));
}

py::Expr State::declare(std::string_view hint, const Tensor& tensor, Stored kind, const std::string& identity,
                        std::vector<Member::Key> keys) {
  if (const auto home = homes_.find(identity); home != homes_.end()) return attribute_at(self(), home->second.key);
  const DType dtype = tensor.dtype();
  if (dtype == DType::Complex128) {  // safetensors has no such type.
    Ints dims = tensor.dims();
    dims.push_back(2);
    return py::torch("view_as_complex", {buffer(hint, Tensor(DType::Float64, dims, tensor.bytes()))});
  }
  const bool is_parameter = kind == Stored::Parameter || kind == Stored::Frozen;
  const std::string kind_name = is_parameter ? "weight" : "constant";
  const std::string key = names_.fresh(hint, kind_name);
  homes_.try_emplace(identity, Home{key, Layout::AsIs, is_parameter});
  identified_.push_back(tensor.bytes());

  if (dtype == DType::String) {
    py::Expr array =
        py::name("np").method("array", {py::list(element_literals(tensor)), py::kw("dtype", py::name("object"))});
    if (tensor.rank() != 1) array = array.method("reshape", {py::ints(tensor.dims())});
    members_.push_back({Member::Kind::Strings, key, array, kind_name});
    return self().attr(key);
  }
  py::Exprs arguments = tensor.rank() == 0 ? py::Exprs{py::tuple({})} : py::literals(tensor.dims());
  arguments.push_back(py::kw_unless(dtype == DType::Float32, "dtype", torch_dtype(dtype)));
  members_.push_back({is_parameter ? Member::Kind::Parameter : Member::Kind::Buffer,
                      key,
                      py::torch("zeros", arguments),
                      kind_name,
                      std::move(keys),
                      {{"", unpacked(dtype), is_parameter || tensor.size() == 0}},
                      nullptr,
                      kind != Stored::Constant});
  tensors_.push_back({key, view::cast(tensor, unpacked(dtype)), kind});
  return self().attr(key);
}

bool State::can_hold(const LayerTensor& tensor) const {
  if (tensor.value == nullptr || !tensor.part.empty()) return true;
  const auto home = homes_.find(identity_of(*tensor.value));
  if (tensor.layout == Layout::Other) return home == homes_.end() && tensor.value->uses().size() == 1;
  return home == homes_.end() ||
         (home->second.layout == tensor.layout && home->second.is_parameter == tensor.value->is_weight);
}

std::optional<py::Expr> State::layer(const Node& node, std::string_view kind, const py::Expr& constructor,
                                     const std::vector<LayerTensor>& tensors) {
  std::string signature = py::print(constructor);
  // The dynamo exporter merges equal tensors of different layers. Recovered modules each have their own layers.
  if (node.origin->inferred_classes || (keeps_keys_ && has_exact_scope(*node.origin)))
    signature += fmt::format(" {}", fmt::join(node.origin->scope, "."));
  for (const LayerTensor& entry : tensors) {
    const std::string identity = entry.value != nullptr ? identity_of(*entry.value) : identity_of(*entry.tensor, true);
    signature +=
        fmt::format(" {} {} {}:{}", entry.name + entry.part, static_cast<int>(entry.layout), identity.size(), identity);
  }
  const bool has_weights =
      std::ranges::any_of(tensors, [](const LayerTensor& entry) { return entry.value != nullptr; });
  if (const auto same = layers_.find(signature); same != layers_.end() && has_weights) return same->second;
  if (!std::ranges::all_of(tensors, [this](const LayerTensor& entry) { return can_hold(entry); })) return std::nullopt;

  std::vector<Member::Key> keys;
  for (const LayerTensor& entry : tensors) {
    for (Member::Key& key : keys_of(entry.value, entry.name)) {
      if (entry.name == "weight" && entry.layout == Layout::AsIs && key.path.back() != "weight") return std::nullopt;
      if (key.path.size() > 1) keys.push_back(std::move(key));
    }
  }

  const std::string name = names_.fresh(layer_hint(node, tensors), kind);
  members_.push_back({Member::Kind::Layer, name, constructor, std::string(kind), std::move(keys), {}, node.origin});
  for (const LayerTensor& entry : tensors) {
    const std::string key = name + '.' + entry.name;
    if (entry.value != nullptr) {
      identified_.push_back(entry.value->constant->bytes());
      const auto [home, is_new] =
          homes_.try_emplace(identity_of(*entry.value) + entry.part, Home{key, entry.layout, entry.value->is_weight});
      if (!is_new && (entry.layout != Layout::Other || !entry.part.empty())) {
        ties_.push_back({key, home->second.key});
        continue;
      }
    }
    Stored stored = entry.name == "weight" || entry.name == "bias" ? Stored::Parameter : Stored::Buffer;
    if (entry.value != nullptr && entry.part.empty()) stored = kind_of(*entry.value);
    if (!entry.part.empty() && !is_trainable(entry.tensor->dtype())) stored = Stored::Buffer;
    tensors_.push_back({key, laid_out(entry), stored});
    members_.back().entries.push_back({entry.name, tensors_.back().tensor.dtype(),
                                       tensors_.back().is_parameter() || tensors_.back().tensor.size() == 0});
  }
  return layers_[signature] = self().attr(name);
}

py::Expr State::side_layer(std::string_view kind, const py::Expr& constructor,
                           const std::vector<LayerTensor>& tensors) {
  const std::string name = names_.fresh("", kind);
  members_.push_back({.kind = Member::Kind::Layer, .name = name, .value = constructor, .kind_name = std::string(kind)});
  for (const LayerTensor& entry : tensors)
    tensors_.push_back({name + '.' + entry.name, laid_out(entry), Stored::Buffer});
  return self().attr(name);
}

std::optional<py::Expr> State::any_tensor(std::optional<DType> dtype) const {
  const auto found = std::ranges::find_if(tensors_, [&](const StoredTensor& each) {
    return !dtype || (each.tensor.dtype() == *dtype && (each.is_parameter() || each.tensor.size() == 0));
  });
  return found == tensors_.end() ? std::nullopt : std::optional(attribute_at(self(), found->key));
}

}  // namespace nnferry::pytorch

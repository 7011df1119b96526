#include "nnferry/formats/torch/write/package/source.h"

#include <algorithm>
#include <map>
#include <set>

#include "nnferry/formats/torch/write/package/helpers.h"
#include "nnferry/formats/torch/write/python/printer.h"

namespace nnferry::pytorch {
namespace {

using py::Expr;
using Kind = py::Statement::Kind;

std::string header(std::string_view what) { return fmt::format("{}: {}.\"\"\"\n\n", kSignature, what); }

py::Statement method(std::string_view name, py::Block body) {
  return {
      .kind = Kind::Function, .target = py::name(name), .body = std::move(body), .parameters = {{py::name("self")}}};
}

Expr storage(std::string_view function, const py::Exprs& arguments) {
  return py::name("storage").method(function, arguments);
}

/// The paths of the outermost modules and parameters in which nothing trains.
Strings frozen_paths(const Program& program) {
  std::map<std::string_view, bool> parameters;
  for (const StoredTensor& stored : program.tensors) {
    if (stored.is_parameter()) parameters[stored.key] = stored.kind == StoredTensor::Kind::Frozen;
  }
  for (const Tie& tie : program.ties) parameters[tie.key] = parameters[tie.stored_key];
  const auto trains_below = [&](const std::string& path) {
    return !std::all_of(parameters.lower_bound(path + '.'), parameters.lower_bound(path + '/'),
                        [](const auto& entry) { return entry.second; });
  };
  Strings paths;
  for (const auto& [key, is_frozen] : parameters) {
    if (!is_frozen || (!paths.empty() && key.starts_with(paths.back() + '.'))) continue;
    std::size_t end = key.find('.');
    while (end != std::string_view::npos && trains_below(std::string(key.substr(0, end)))) end = key.find('.', end + 1);
    paths.emplace_back(key.substr(0, end));
  }
  return paths;
}

py::Statement model_class(const Program& program, bool has_loader) {
  const Expr self = py::name("self");
  py::Block init = program.init;
  if (!program.ties.empty()) init.push_back(py::evaluate(self.method("tie_weights")));
  for (const std::string& path : frozen_paths(program))
    init.push_back(py::evaluate(attribute_at(self, path).method("requires_grad_", {false})));
  if (has_loader && std::ranges::any_of(program.tensors, &StoredTensor::is_constant))
    init.push_back(py::evaluate(storage("read_constants", {self})));
  py::Block members{method("__init__", std::move(init))};
  if (!program.ties.empty()) {
    py::Block ties;
    for (const Tie& tie : program.ties)
      ties.push_back(py::assign(attribute_at(self, tie.key), attribute_at(self, tie.stored_key)));
    members.push_back(method("tie_weights", std::move(ties)));
  }
  members.push_back(program.forward);
  return {Kind::Class, py::name("Model"), program.base, std::move(members)};
}

Expr either(const Expr& a, const Expr& b) { return py::binary(a, "|", b); }

py::Statement load_function() {
  const Expr device = py::name("device");
  const Expr dtype = py::name("dtype");
  const Expr weights = py::name("weights");
  return {.kind = Kind::Function,
          .target = py::name("load"),
          .value = py::name("Model"),
          .body = {py::docstring("The model in eval mode, with its own weights or with a checkpoint's."),
                   py::give_back(storage("load_model", {py::name("Model"), device, dtype, weights}))},
          .parameters = {{device, either(py::name("torch").attr("device"), py::name("str")), py::str("cpu")},
                         {py::name("*")},
                         {dtype, either(py::name("torch").attr("dtype"), {}), Expr()},
                         {weights, either(py::name("storage").attr("Checkpoint"), {}), Expr()}}};
}

py::Statement save_function() {
  const Expr model = py::name("model");
  const Expr path = py::name("path");
  return {.kind = Kind::Function,
          .target = py::name("save"),
          .body = {py::docstring("Writes the weights for `load`, by default over the package's own."),
                   py::evaluate(storage("save_model", {py::name("Model"), model, path}))},
          .parameters = {{model, py::name("nn").attr("Module")},
                         {path, either(either(py::name("Path"), py::name("str")), {}), Expr()}}};
}

/// Code that stops the import where an older PyTorch would give a wrong result or an obscure error. Often empty.
std::string version_check(const Sources& sources) {
  const auto mentions = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return sources.model.find(word) != std::string::npos || sources.ops.find(word) != std::string::npos;
    });
  };
  const auto check = [](std::string_view version, std::string_view reason) {
    return fmt::format(R"(if torch.__version__ < "{0}":
    raise ImportError(
        f"this model needs PyTorch {0} or later: in {{torch.__version__}}, "
        "{1}"
    )

)",
                       version, reason);
  };
  const bool has_rms_norm = mentions({".rms_norm(", "nn.RMSNorm("});
  if (mentions({"torch.float8_e8m0fnu"})) return check("2.7", "there is no float8_e8m0fnu");
  if ((has_rms_norm || mentions({"nn.InstanceNorm"})) && mentions({"torch.float16", ": float16"}))
    return check("2.6", "RMSNorm and InstanceNorm overflow in float16");
  const bool is_at_risk = has_rms_norm || mentions({".scaled_dot_product_attention("});
  return is_at_risk ? check("2.5", "attention and RMSNorm are missing or can give NaN") : "";
}

/// What the source says of itself, such as the names of its classes. The last entry of a key counts.
std::string print_metadata(const Metadata& metadata) {
  if (metadata.empty()) return {};
  std::string text = "METADATA = {\n";
  for (const auto& [key, value] : std::map<std::string, std::string>(metadata.rbegin(), metadata.rend()))
    text += fmt::format("    {}: {},\n", py::print(py::str(key)), py::print(py::str(value)));
  return text + "}\n\n";
}

std::string print_init(const std::string& check, const Metadata& metadata) {
  return fmt::format("{}{}from .model import Model, load, save\n\n{}{}__all__ = [{}\"Model\", \"load\", \"save\"]\n",
                     header("a PyTorch model and its weights"), check.empty() ? "" : "import torch\n\n", check,
                     print_metadata(metadata), metadata.empty() ? "" : "\"METADATA\", ");
}

/// The name of the module in the package that is a copy of `file`.
std::string copy_name(const std::filesystem::path& file, py::Names& names, Sources& sources) {
  for (const auto& [name, source] : sources.copies) {
    if (source == file) return std::filesystem::path(name).stem().string();
  }
  const std::string stem = file.stem().string();
  std::string name = names.fresh(stem.starts_with(kCopyPrefix) ? stem : std::string(kCopyPrefix) + stem, "custom");
  sources.copies[name + ".py"] = file;
  return name;
}

/// The imports of the users' functions that the code calls. Notes the files that the package must hold for them.
std::string import_custom(const Program& program, const std::set<std::string, std::less<>>& globals, Sources& sources) {
  py::Names names = py::Names::for_locals();
  std::string text;
  for (const auto& [op, alias] : program.custom_functions) {
    if (!globals.contains(alias) || (op.module.empty() && op.file.empty())) continue;
    const std::string module =
        op.file.empty() ? op.module : '.' + copy_name(std::filesystem::weakly_canonical(op.file), names, sources);
    text += fmt::format("from {} import {}{}\n", module, op.function, alias == op.function ? "" : " as " + alias);
  }
  // Where a sorter wants them depends on what is installed.
  return text.empty() ? text : "\n# isort: off\n" + text;
}

}  // namespace

Sources print_sources(const Program& program, bool has_loader) {
  py::Block module = program.classes;
  module.push_back(model_class(program, has_loader));
  if (has_loader) module.insert(module.end(), {load_function(), save_function()});
  std::set<std::string, std::less<>> globals;
  std::set<std::string> helpers;
  const auto note = [&](const Expr& part) {
    if (part.kind() == Expr::Kind::Name) globals.insert(part.text());
    if (part.kind() != Expr::Kind::Attribute) return;
    const Expr& owner = part.children()[0];
    if (owner.kind() == Expr::Kind::Name && owner.text() == "ops") helpers.insert(part.text());
  };
  py::walk(module, [&](const py::Statement& statement) {
    statement.value.walk(note);
    for (const py::Parameter& parameter : statement.parameters) parameter.annotation.value_or(Expr()).walk(note);
  });

  Sources sources{
      .ops = helpers.empty() ? "" : header("operators that PyTorch has no exact call for") + print_helpers(helpers)};
  sources.model = header("the model") +
                  py::print_imports([&](std::string_view name) { return globals.contains(name); }) +
                  import_custom(program, globals, sources) + "\n\n" + py::print(module);
  if (!has_loader) return sources;
  sources.init = print_init(version_check(sources), program.metadata);
  sources.storage = storage_source().front();
  return sources;
}

}  // namespace nnferry::pytorch

#include "nnferry/torch/source.h"

#include <set>

#include "nnferry/torch/helpers.h"
#include "nnferry/torch/python/printer.h"

namespace nnferry::pytorch {
namespace {

using py::Expr;
using Kind = py::Statement::Kind;

std::string header(std::string_view what) { return fmt::format("{}: {}.\"\"\"\n\n", kSignature, what); }

py::Statement method(std::string_view name, py::Block body) {
  return {
      .kind = Kind::Function, .target = py::name(name), .body = std::move(body), .parameters = {{py::name("self")}}};
}

py::Statement model_class(const Program& program) {
  const Expr self = py::name("self");
  py::Block init = program.init;
  if (!program.ties.empty()) init.push_back(py::evaluate(self.method("tie_weights")));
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

// On the meta device, layers allocate and initialise nothing. They then take over the tensors that are mapped from
// the file, so that no weight is held twice.
py::Statement load_function(const Program& program) {
  const Expr model = py::name("model");
  const Expr weights = py::name("weights");
  const Expr device = py::name("device");
  const Expr path = py::builtin("Path", {py::name("__file__")}).method("with_name", {py::str("weights.safetensors")});
  py::Block body{
      py::docstring("The model with its weights, in eval mode."),
      {Kind::With, {}, py::torch("device", {py::str("meta")}), {py::assign(model, py::builtin("Model", {}))}},
      py::assign(weights, py::builtin("load_file", {path}))};
  for (const Tie& tie : program.ties)
    body.push_back(py::assign(weights[py::str(tie.key)], weights[py::str(tie.stored_key)]));
  body.push_back(py::evaluate(model.method("load_state_dict", {weights, py::kw("assign", true)})));
  const Expr moved = model.method("to", {device});
  if (!program.ties.empty()) body.push_back(py::evaluate(moved.method("tie_weights")));
  body.push_back(py::give_back((program.ties.empty() ? moved : model).method("eval")));
  return {.kind = Kind::Function,
          .target = py::name("load"),
          .value = py::name("Model"),
          .body = std::move(body),
          .parameters = {{device, py::binary(py::name("torch").attr("device"), "|", py::name("str")), py::str("cpu")}}};
}

/// The name of the module in the package that is a copy of `file`.
std::string copy_name(const std::filesystem::path& file, py::Names& names, Sources& sources) {
  for (const auto& [name, source] : sources.copies) {
    if (source == file) return std::filesystem::path(name).stem();
  }
  const std::string stem = file.stem();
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
  module.push_back(model_class(program));
  if (has_loader) module.push_back(load_function(program));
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
      .init = header("a PyTorch model and its weights") +
              "from .model import Model, load\n\n__all__ = [\"Model\", \"load\"]\n",
      .ops = helpers.empty() ? "" : header("operators that PyTorch has no exact call for") + print_helpers(helpers)};
  sources.model = header("the model") +
                  py::print_imports([&](std::string_view name) { return globals.contains(name); }) +
                  import_custom(program, globals, sources) + "\n\n" + py::print(module);
  return sources;
}

}  // namespace nnferry::pytorch

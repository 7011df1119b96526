#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "nnferry/nnferry.h"

namespace nb = nanobind;

namespace nnferry {
namespace {

using Path = std::filesystem::path;
using Names = std::vector<std::string>;

Options options_of(const std::optional<std::string>& to, const Names& inputs, const Names& outputs) {
  return {.to = to ? std::optional(parse_target(*to)) : std::nullopt, .inputs = inputs, .outputs = outputs};
}

void export_model(const Path& source, const Path& out, const std::optional<std::string>& to, const Names& inputs,
                  const Names& outputs, bool force) {
  Options options = options_of(to, inputs, outputs);
  options.force = force;
  options.on_progress = [](const Progress& progress) {
    if (progress.total > 0 && progress.done == progress.total) return;
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  convert(source, out, options);
}

std::string inspect_model(const Path& source, const std::optional<std::string>& to, const Names& inputs,
                          const Names& outputs) {
  return to_json(inspect(source, options_of(to, inputs, outputs)));
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto set_error = [](const char* type, const auto&... arguments) {
    const nb::object error = nb::module_::import_("nnferry.errors").attr(type)(arguments...);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Refusal& refusal) {
    const nb::object problem_type = nb::module_::import_("nnferry.errors").attr("Problem");
    nb::list problems;
    for (const Problem& problem : refusal.problems()) {
      nb::list nodes;
      for (const std::string& node : problem.nodes) nodes.append(printable(node));
      problems.append(problem_type(printable(problem.op), problem.version, printable(problem.reason),
                                   printable(problem.advice), problem.count, nb::tuple(nodes)));
    }
    set_error("Refusal", std::string(refusal.what()), problems);
  } catch (const Error& error) {
    set_error("Error", nb::bytes(error.what()).attr("decode")("utf-8", "replace"));
  }
}

}  // namespace
}  // namespace nnferry

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param): nanobind's macro declares it.
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::register_exception_translator(nnferry::raise_in_python);
  module.def("version", nnferry::version);
  module.def("export", nnferry::export_model, Unlocked());
  module.def("inspect", nnferry::inspect_model, Unlocked());
}

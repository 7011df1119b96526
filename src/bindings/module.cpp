#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/parts.h"
#include "nnferry/api/nnferry.h"

namespace nb = nanobind;

namespace nnferry {
namespace {

using Path = std::filesystem::path;

void export_model(const Path& source, const Path& out, Options options) {
  options.on_progress = [](const Progress& progress) {
    if (progress.total > 0 && progress.done == progress.total) return;
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  options.on_note = [](const std::string& note) {
    const nb::gil_scoped_acquire lock;
    if (PyErr_WarnEx(PyExc_UserWarning, note.c_str(), 2) != 0) throw nb::python_error();
  };
  convert(source, out, options);
}

std::string inspect_model(const Path& source, const Options& options) { return to_json(inspect(source, options)); }

void add_options(nb::module_& module) {
  nb::class_<OnnxOptions>(module, "OnnxOptions")
      .def(nb::init<std::optional<int>, bool, bool, bool, bool, bool>(), nb::arg("opset").none(), nb::arg("inline"),
           nb::arg("simplify"), nb::arg("fp16"), nb::arg("allow_lossy_casts"), nb::arg("external_data"))
      .def_rw("float32_nodes", &OnnxOptions::float32_nodes)
      .def_rw("raise_opset", &OnnxOptions::raise_opset);
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def("set_target", [](Options& options, std::string_view name) { options.to = parse_target(name); })
      .def_rw("weights", &Options::weights, nb::arg().none())
      .def_rw("inputs", &Options::inputs)
      .def_rw("outputs", &Options::outputs)
      .def_rw("custom_ops", &Options::custom_ops)
      .def_rw("renamed_ops", &Options::renamed_ops)
      .def_rw("dynamic_batch", &Options::dynamic_batch)
      .def_rw("flat", &Options::flat)
      .def_rw("dequantize", &Options::dequantize)
      .def_rw("constants", &Options::constants)
      .def_rw("lengths", &Options::lengths)
      .def_rw("signature", &Options::signature)
      .def_rw("channels_first", &Options::channels_first)
      .def_rw("output_names", &Options::output_names)
      .def_rw("lists_nodes", &Options::lists_nodes)
      .def_rw("lists_modules", &Options::lists_modules)
      .def_rw("onnx", &Options::onnx)
      .def_rw("force", &Options::force);
}

nb::list list_operators() {
  nb::list rows;
  for (const OperatorSupport& each : operator_support())
    rows.append(nb::make_tuple(each.domain, each.name, each.versions, each.handling, each.steps));
  return rows;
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
  nnferry::add_options(module);
  module.def("export", nnferry::export_model, Unlocked());
  module.def("inspect", nnferry::inspect_model, Unlocked());
  module.def("operators", nnferry::list_operators);
  using namespace nnferry::bindings;
  for (const auto add :
       {add_cases, add_mxnet, add_paddle, add_sweep, add_tflite, add_to_mxnet, add_translate, add_verify})
    add(module);
}

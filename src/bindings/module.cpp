#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/parts.h"
#include "nnferry/load.h"
#include "nnferry/nnferry.h"
#include "nnferry/onnx/reader.h"
#include "nnferry/torch/in_memory.h"

namespace nb = nanobind;

namespace nnferry {
namespace {

using Path = std::filesystem::path;
using Names = std::vector<std::string>;

void export_model(const Path& source, const Path& out, Options options) {
  options.on_progress = [](const Progress& progress) {
    if (progress.total > 0 && progress.done == progress.total) return;
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  };
  convert(source, out, options);
}

std::string inspect_model(const Path& source, const Options& options) { return to_json(inspect(source, options)); }

void add_options(nb::module_& module) {
  nb::class_<OnnxOptions>(module, "OnnxOptions")
      .def(nb::init<std::optional<int>, bool, bool, bool, bool, bool>(), nb::arg("opset").none(), nb::arg("inline"),
           nb::arg("simplify"), nb::arg("fp16"), nb::arg("allow_lossy_casts"), nb::arg("external_data"))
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
      .def_rw("onnx", &Options::onnx)
      .def_rw("force", &Options::force);
}

/// A model's names are any bytes. This reads them as the generated code's literals do.
nb::tuple texts_of(const Names& names) {
  nb::list texts;
  for (const std::string& name : names)
    texts.append(nb::bytes(name.data(), name.size()).attr("decode")("utf-8", "surrogateescape"));
  return nb::tuple(texts);
}

nb::dict describe(const pytorch::InMemory& module) {
  const auto pair_of = [](const pytorch::SourceNames& names) {
    return nb::make_tuple(texts_of(names.inputs), texts_of(names.outputs));
  };
  nb::dict layers;
  for (const auto& [name, names] : module.layers) layers[name.c_str()] = pair_of(names);
  nb::list statements;
  for (const pytorch::SourceNames& names : module.statements) statements.append(pair_of(names));
  nb::dict ties;
  for (const pytorch::Tie& tie : module.ties) ties[tie.key.c_str()] = tie.stored_key;
  nb::dict paths;
  for (const auto& [name, path] : module.paths) paths[name.c_str()] = path;
  nb::dict result;
  result["model"] = module.model;
  result["ops"] = module.ops;
  result["inputs"] = texts_of(module.inputs);
  result["aliases"] = module.aliases;
  result["tensors"] = module.tensors;
  result["ties"] = ties;
  result["paths"] = paths;
  result["layers"] = layers;
  result["statements"] = statements;
  return result;
}

/// `source` is a path, or the bytes of an ONNX model.
nb::dict translate_model(const nb::object& source, const Names& custom_ops) {
  Bytes bytes;
  Path path;
  if (nb::isinstance<nb::bytes>(source)) {
    const auto data = nb::borrow<nb::bytes>(source);
    bytes = owned_bytes({data.c_str(), data.size()});
  } else {
    path = nb::cast<Path>(source);
  }
  return describe([&] {
    const nb::gil_scoped_release unlocked;
    Model model = bytes ? onnx_format::read(bytes) : load_model(path);
    return pytorch::translate_in_memory(model, custom_ops);
  }());
}

void read_tensor(const pytorch::StoredTensor& stored,
                 const nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>& out) {
  const ByteSource& bytes = *stored.tensor.bytes();
  if (std::cmp_not_equal(out.size(), bytes.size()))
    fail("{} has {} bytes, not {}", stored.key, bytes.size(), out.size());
  const nb::gil_scoped_release unlocked;
  bytes.read(0, {reinterpret_cast<std::byte*>(out.data()), out.size()});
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
  module.def("translate", nnferry::translate_model);
  module.def("operators", nnferry::list_operators);
  using nnferry::pytorch::StoredTensor;
  nb::class_<StoredTensor>(module, "StoredTensor")
      .def_ro("key", &StoredTensor::key)
      .def_prop_ro("dtype", nnferry::pytorch::dtype_name)
      .def_prop_ro("shape", [](const StoredTensor& stored) { return stored.tensor.dims(); })
      .def("read_into", nnferry::read_tensor);
  using namespace nnferry::bindings;
  for (const auto add : {add_cases, add_mxnet, add_paddle, add_sweep, add_to_mxnet, add_verify}) add(module);
}

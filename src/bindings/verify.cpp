#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings/casts.h"
#include "bindings/parts.h"
#include "nnferry/api/load.h"
#include "nnferry/formats/torch/write/package/record.h"
#include "nnferry/passes/normalize/interface.h"
#include "nnferry/verify/outline.h"

namespace nb = nanobind;

namespace nnferry::bindings {
namespace {

using Path = std::filesystem::path;

/// The fields of `nnferry.verify.outline.Input`.
nb::dict describe(const verify::Input& input) {
  Type type = input.type;
  if (type.kind == Type::Kind::Optional) type = Type(*type.element);
  const bool is_sequence = type.kind == Type::Kind::Sequence;
  if (is_sequence) type = Type(*type.element);
  nb::list dims;
  for (const Dim& dim : type.shape.value_or(Shape()))
    dims.append(dim.value() ? nb::cast(*dim.value()) : text_of(dim.name()));
  nb::dict fields;
  fields["name"] = text_of(input.name);
  fields["dtype"] = type.is_tensor() && type.dtype != DType::Undefined ? name_of(type.dtype) : std::string_view();
  fields["dims"] = type.shape ? nb::object(dims) : nb::none();
  fields["is_sequence"] = is_sequence;
  fields["rows"] = input.rows;
  fields["compared_with"] = input.compared_with;
  return fields;
}

nb::object describe(const Tensor& tensor) {
  return nb::make_tuple(name_of(tensor.dtype()), tensor.dims(),
                        is_float(tensor.dtype()) ? nb::cast(tensor.floats()) : nb::cast(tensor.ints()));
}

/// The fields of `nnferry.verify.outline.Outline`.
nb::dict outline_file(const Path& source, const Options& given) {
  ReadOptions options = read_options(given);
  options.guesses_ranks = true;
  const Source found = find_source(source);
  Model model = found.read(options);
  if (!model.problems.empty()) throw Refusal(fmt::format("cannot read {}", printable(source.string())), model.problems);
  nb::dict constants;
  for (const Value* each : set_inputs(*model.graph, given.constants)) {
    constants[text_of(each->name)] = describe(*each->constant);
  }
  nb::dict states;
  for (const auto& [name, initial] : model.initial_states) states[text_of(name)] = describe(initial);
  nb::dict metadata;
  for (const auto& [key, value] : model.metadata) metadata[text_of(key)] = text_of(value);
  const verify::Outline outline = verify::outline(model);
  nb::list described;
  for (const verify::Input& input : outline.inputs) described.append(describe(input));
  nb::dict steps;
  for (const auto& [name, step] : outline.steps) steps[text_of(name)] = step;
  nb::dict fields;
  fields["format"] = model.format;
  fields["framework"] = found.format->name;
  fields["files"] = texts_of(model.files);
  fields["inputs"] = described;
  fields["outputs"] = texts_of(outline.outputs);
  fields["fixed_outputs"] = texts_of(outline.fixed_outputs);
  fields["half_type"] = outline.half_type ? name_of(*outline.half_type) : std::string_view();
  fields["steps"] = steps;
  fields["constants"] = constants;
  fields["states"] = states;
  fields["metadata"] = metadata;
  return fields;
}

/// The format's name and the files of a result that is no single file. None if `path` names none.
nb::object find_result(const Path& path) {
  for (const Format& format : formats()) {
    const Paths files = format.writer != nullptr ? format.writer->find_result(path) : Paths();
    Strings names;
    for (const Path& file : files) names.push_back(file.string());
    if (!files.empty()) return nb::make_tuple(format.name, texts_of(names));
  }
  return nb::none();
}

/// The keywords of `nnferry.export` that a package was written with. None if it does not tell.
nb::object recorded_options(const Path& package) {
  const std::optional<pytorch::Record> record = pytorch::Record::read(package);
  if (!record) return nb::none();
  nb::dict fields;
  fields["inputs"] = texts_of(record->options.inputs);
  fields["outputs"] = texts_of(record->options.outputs);
  fields["weights"] = text_of(record->options.weights);
  fields["dynamic_batch"] = record->options.dynamic_batch;
  fields["flat"] = record->options.flat;
  fields["dequantize"] = record->options.dequantize;
  fields["constants"] = texts_of(record->options.constants);
  fields["lengths"] = record->options.lengths;
  fields["signature"] = text_of(record->options.signature);
  fields["channels_first"] = record->options.channels_first;
  return fields;
}

}  // namespace

void add_verify(nb::module_& module) {
  nb::module_ verify = module.def_submodule("verify");
  verify.def("input_name", [](const std::string& spec) { return text_of(InputSpec::parse(spec).name); });
  verify.def("find_result", find_result);
  verify.def("recorded_options", recorded_options);
  verify.def("outline", outline_file);
}

}  // namespace nnferry::bindings

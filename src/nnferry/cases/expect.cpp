// A case from a node and its values.

#include <cmath>

#include "nnferry/cases/data.h"
#include "nnferry/cases/family.h"

namespace nnferry::cases {
namespace {

template <typename Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

/// Declares the inputs or the outputs, and returns their values. A name that the node repeats is declared once.
Strings declare(const Repeated<std::string>& names, const std::vector<Data>& values, const Strings& types,
                std::string_view what, Repeated<onnx::ValueInfoProto>& infos) {
  Strings present;
  for (const std::string& name : names) {
    if (!name.empty() && std::ranges::count(present, name) == 0) present.push_back(name);
  }
  if (present.size() != values.size())
    fail("the node has {} {}s, but {} are given", present.size(), what, values.size());
  if (types.size() > values.size()) fail("there are {} types for {} {}s", types.size(), values.size(), what);
  Strings messages;
  for (std::size_t i = 0; i < values.size(); ++i) {
    onnx::ValueInfoProto& info = *infos.Add();
    info.set_name(present[i]);
    try {
      const bool is_given = i < types.size() && !types[i].empty();
      *info.mutable_type() = is_given ? parse_text<onnx::TypeProto>(types[i]) : type_of(values[i]);
      messages.push_back(serialize(values[i], info));
    } catch (const Error& error) {
      fail("{} '{}': {}", what, printable(present[i]), error.what());
    }
  }
  return messages;
}

}  // namespace

void Collection::expect(std::string_view node, const std::vector<Data>& inputs, const std::vector<Data>& outputs,
                        const std::string& name, const ExpectOptions& options) {
  onnx::ModelProto model;
  for (const auto& [domain, version] : options.opsets) {
    onnx::OperatorSetIdProto& import = *model.add_opset_import();
    import.set_domain(domain);
    import.set_version(version);
  }
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name(name);
  DataSet data;
  try {
    for (const double tolerance : {options.rtol, options.atol}) {
      if (!std::isfinite(tolerance) || tolerance < 0) fail("{} is not a tolerance", tolerance);
    }
    const onnx::NodeProto& message = *graph.add_node() = parse_text<onnx::NodeProto>(node);
    data.inputs = declare(message.input(), inputs, options.input_types, "input", *graph.mutable_input());
    data.outputs = declare(message.output(), outputs, options.output_types, "output", *graph.mutable_output());
  } catch (const Error& error) {
    fail("case {}: {}", printable(name), error.what());
  }
  add(family_of(std::move(model), {.data_sets = {std::move(data)}, .rtol = options.rtol, .atol = options.atol}));
}

}  // namespace nnferry::cases

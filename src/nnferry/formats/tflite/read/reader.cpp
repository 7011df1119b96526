// Makes a model of a file: picks its graph, and sees to its inputs and outputs.

#include "nnferry/formats/tflite/read/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "nnferry/convert/stand_in.h"
#include "nnferry/formats/tflite/read/translator.h"
#include "nnferry/graph/text.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/interface.h"
#include "nnferry/schema/schema.h"

namespace nnferry::tflite {
namespace {

/// Where one must be chosen and none is, it notes that problem and gives the first.
std::size_t choose_graph(const Program& program, const std::string& wanted, Model& model) {
  Strings keys;
  for (const Signature& signature : program.signatures) {
    if (signature.key == wanted) return signature.graph;
    keys.push_back(printable(signature.key));
  }
  if (!wanted.empty()) {
    fail("it has no signature '{}'{}", printable(wanted),
         keys.empty() ? ", nor any other" : fmt::format("; it has {}", fmt::join(keys, ", ")));
  }
  if (keys.size() > 1) {
    model.problems.push_back({.op = "signatures",
                              .reason = "the file holds a model for each of these",
                              .advice = "Choose one with --signature NAME",
                              .count = keys.size(),
                              .nodes = keys});
  }
  return keys.empty() ? 0 : program.signatures.front().graph;
}

/// Names may be missing or repeated, which those of a model's inputs and outputs may not.
void name_tensors(Subgraph& graph) {
  std::set<std::string> taken;
  std::vector<bool> is_named(graph.tensors.size());
  const auto name = [&](const Ints& ids, std::string_view kind) {
    for (std::size_t place = 0; place < ids.size(); ++place) {
      if (is_named[ids[place]]) continue;
      is_named[ids[place]] = true;
      std::string& own = graph.tensors[ids[place]].name;
      if (own.empty()) own = fmt::format("{}_{}", kind, place);
      while (!taken.insert(own).second) own += fmt::format("_{}", ids[place]);
    }
  };
  name(graph.inputs, "input");
  name(graph.outputs, "output");
  name(iota(std::ssize(graph.tensors)), "tensor");
}

Strings names_of(const Subgraph& graph, const Ints& ids) {
  Strings names;
  for (const TensorId id : ids) names.push_back(graph.tensors[id].name);
  return names;
}

TensorId find_tensor(const Subgraph& graph, const std::string& name, std::string_view kind, const Ints& own) {
  const auto found = std::ranges::find(graph.tensors, name, &TensorInfo::name);
  if (found != graph.tensors.end()) return found - graph.tensors.begin();
  fail("the model has no {0} '{1}'; its {0}s are: {2}{3}", kind, printable(name),
       printable(fmt::format("{}", fmt::join(names_of(graph, own), ", "))),
       suggest_names(name, names_of(graph, iota(std::ssize(graph.tensors)))));
}

void check_portable(const TensorInfo& info) {
  if (!info.problem.empty()) fail("'{}' {}", printable(info.name), info.problem);
  if (info.dtype == DType::Undefined || info.dtype == DType::Complex64 || info.dtype == DType::Complex128)
    fail("'{}' is complex or a handle, so it cannot be an input or an output", printable(info.name));
}

void add_inputs(const Subgraph& source, const Ints& ids, const ReadOptions& options, Frame& frame, Graph& graph) {
  for (const TensorId id : ids) {
    const TensorInfo& info = source.tensors[id];
    check_portable(info);
    Type type = info.type();
    const bool is_given = std::ranges::count(options.inputs, info.name, &InputSpec::name) > 0;
    if (!type.shape && !is_given) type.shape = Shape();  // Old files do not tell a scalar from an unknown rank.
    const bool is_first = options.channels_first && frame.is_image(id);
    if (is_first) type.shape = channels_first(*type.shape);
    frame.pin(id, {.value = graph.inputs.emplace_back(graph.add_value(info.name, type)), .is_first = is_first});
  }
  override_inputs(graph, options.inputs);
}

void count_operators(const Program& program, Model& model) {
  for (const Subgraph& graph : program.graphs) {
    for (const Operation& operation : graph.operations) ++model.source_operators[operation.type];
  }
  if (model.source_operators.empty()) model.source_operators["none"] = 0;
}

class TfliteReader final : public Reader {
 public:
  [[nodiscard]] Paths find_models(const Paths& files) const override {
    Paths found = files;
    std::erase_if(found, [](const std::filesystem::path& file) { return !file_head(file, 8).ends_with("TFL3"); });
    return found;
  }

  [[nodiscard]] Strings own_flags(const ReadOptions& options) const override {
    Strings given;
    if (!options.signature.empty()) given.emplace_back("--signature");
    if (options.channels_first) given.emplace_back("--channels-first");
    return given;
  }

  [[nodiscard]] Model read(const std::filesystem::path& file, const ReadOptions& options) const override {
    if (options.weights) fail("a TFLite file holds its own weights, so --weights does not apply");
    Program program = parse(file);
    Model model{.format = "TFLite",
                .producer = program.description,
                .graph = std::make_shared<Graph>(),
                .files = {file.string()}};
    const std::size_t index = choose_graph(program, options.signature, model);
    Subgraph& source = program.graphs[index];
    name_tensors(source);
    count_operators(program, model);
    if (index == 0)
      model.metadata =
          read_metadata(program, file_bytes(file), names_of(source, source.inputs), names_of(source, source.outputs));

    Ints inputs = source.inputs;
    for (const InputSpec& spec : options.inputs) {
      const TensorId id = find_tensor(source, spec.name, "input", source.inputs);
      if (std::ranges::count(inputs, id) == 0) inputs.push_back(id);
    }
    Ints outputs = options.outputs.empty() ? source.outputs : Ints();
    for (const std::string& name : options.outputs)
      outputs.push_back(find_tensor(source, name, "output", source.outputs));

    Graph& graph = *model.graph;
    Translator translator(program, graph, options);
    Frame frame(translator, index);
    add_inputs(source, inputs, options, frame, graph);
    frame.run();
    for (const TensorId id : outputs) {
      check_portable(source.tensors[id]);
      translator.builder().set_origin(
          std::make_shared<Origin>(Origin{.name = source.tensors[id].name, .op = "output"}));
      Value* value = frame.stored(id, {.is_first = options.channels_first && frame.is_image(id)}).value();
      graph.add_output(value, {source.tensors[id].name, value->type});
    }
    for (const Ints& ids : {inputs, outputs}) {
      for (const TensorId id : ids) {
        if (options.channels_first && frame.is_image(id))
          model.metadata.emplace_back(source.tensors[id].name + ".layout", "channels first");
      }
    }
    translator.finish(model);
    if (inputs.size() > source.inputs.size() || !options.outputs.empty())
      std::erase_if(graph.inputs, [](const Value* input) { return input->uses().empty(); });
    std::ranges::move(find_stand_ins(graph), std::back_inserter(model.problems));
    model.opsets[""] = schema::newest_opset("").value_or(0);
    for_each_node(graph, [&](const Node& node) {
      model.opsets.try_emplace(node.domain, schema::newest_opset(node.domain).value_or(1));
    });
    return model;
  }
};

}  // namespace

const Reader& reader() {
  static const TfliteReader kReader;
  return kReader;
}

}  // namespace nnferry::tflite

#include "nnferry/formats/mxnet/read/reader.h"

#include <algorithm>

#include "nnferry/formats/mxnet/read/files/checkpoint.h"
#include "nnferry/formats/mxnet/read/plan.h"
#include "nnferry/formats/mxnet/read/registry.h"
#include "nnferry/formats/mxnet/read/translate.h"
#include "nnferry/io/file.h"
#include "nnferry/schema/schema.h"

namespace nnferry::mxnet {

namespace fs = std::filesystem;

namespace {

/// The params without what is an input after all. Some checkpoints were saved with their last batch in them.
reading::Params without_inputs(reading::Params params, const reading::Symbol& symbol,
                               const std::vector<InputSpec>& specs) {
  for (const InputSpec& spec : specs) params.erase(spec.name);
  if (params.contains("data") && reading::make_plan(symbol, params, {}).inputs.empty()) params.erase("data");
  return params;
}

class MxnetReader final : public Reader {
 public:
  [[nodiscard]] Paths find_models(const Paths& files) const override {
    Paths symbols;
    std::ranges::copy_if(files, std::back_inserter(symbols), reading::is_symbol_file);
    return symbols;
  }

  [[nodiscard]] std::optional<std::string> explain(const Paths& files) const override {
    if (std::ranges::none_of(files, reading::is_params_file)) return std::nullopt;
    return "MXNet weights without a graph; name the symbol file, PREFIX-symbol.json, which Gluon's export writes";
  }

  [[nodiscard]] Model read(const fs::path& program, const ReadOptions& options) const override {
    if (!options.renamed_ops.empty()) fail("it is an MXNet model; --rename-op is for Paddle");
    reading::Symbol symbol = reading::parse_symbol(file_bytes(program)->read_all());
    const std::optional<fs::path> weights = options.weights ? options.weights : reading::find_params(program, symbol);
    reading::cut_at_inputs(symbol, options.inputs);

    Model model{.format = "MXNet", .producer = "MXNet", .files = {program.string()}, .declares_weights = true};
    model.producer_version =
        fmt::format("{}.{}.{}", symbol.version / 10000, symbol.version / 100 % 100, symbol.version % 100);
    model.opsets[""] = schema::newest_opset("").value();
    if (weights) model.files.push_back(weights->string());
    const reading::Params params =
        without_inputs(weights ? reading::read_params_file(*weights) : reading::Params(), symbol, options.inputs);
    reading::translate(symbol, params, options, model);
    model.graph->name = program.stem().string();
    return model;
  }
};

}  // namespace

const Reader& reader() {
  static const MxnetReader kReader;
  return kReader;
}

Strings input_names(const fs::path& program, const fs::path& weights) {
  const reading::Symbol symbol = reading::parse_symbol(file_bytes(program)->read_all());
  const reading::Plan plan =
      reading::make_plan(symbol, without_inputs(reading::read_params_file(weights), symbol, {}), {});
  Strings names;
  for (const auto& input : plan.inputs) names.push_back(symbol.nodes[input.node].name);
  return names;
}

std::vector<Strings> readable_operators() {
  std::vector<Strings> names;
  for (const auto& [name, converter] : registered<reading::Converters>().all()) {
    if (name == converter.names.front()) names.push_back(converter.names);
  }
  return names;
}

}  // namespace nnferry::mxnet

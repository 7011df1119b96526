#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "nnferry/graph/error.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// Each domain's opset. The default domain is the empty string.
using Opsets = std::map<std::string, int>;

/// An operator that is defined by other operators.
struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  Strings parameters;  ///< The attributes that have no default.
  Attributes defaults;
  Opsets opsets;
  std::shared_ptr<Graph> body;
};

/// Who exported a model, as its graph shows. `trace_provenance` fills it.
struct Provenance {
  enum class Exporter : std::uint8_t { Other, TorchScript, Dynamo };
  Exporter exporter = Exporter::Other;
  bool is_genai = false;  ///< onnxruntime-genai's builder wrote it.

  [[nodiscard]] bool is_pytorch() const { return exporter != Exporter::Other; }
};

struct Model {
  std::string format;    ///< Of the file that it was read from.
  std::string producer;  ///< Only for reports: optimisers overwrite it. Passes ask `provenance`.
  std::string producer_version;
  Provenance provenance;
  std::int64_t ir_version = 0;
  Opsets opsets;
  Metadata metadata;
  std::shared_ptr<Graph> graph;
  std::vector<Function> functions;
  Strings files;  ///< Every file that it was read from, and that its weights still live in.
  /// Whether the file tells parameters from constants. Its reader has then set `is_weight` on just the former.
  bool declares_weights = false;
  /// By name, the inputs that carry state from one call to the next, and what they hold before the first. They are the
  /// last inputs, and their next values are the last outputs.
  std::map<std::string, Tensor> initial_states;
  /// How often a file of another format than ONNX uses each of its own operators, which the graph no longer shows.
  std::map<std::string, std::size_t> source_operators;
  /// The source's operators that have no form in the graph. If there are any, only its inputs are of use.
  std::vector<Problem> problems;
};

}  // namespace nnferry

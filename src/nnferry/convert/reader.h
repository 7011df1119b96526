#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/convert/input_spec.h"
#include "nnferry/graph/model.h"
#include "nnferry/io/file.h"

namespace nnferry {

/// What the user says about a source. A reader that translates operators needs it before it starts, since ranks and
/// sizes decide what they become, and what is cut off need not convert.
struct ReadOptions {
  std::optional<std::filesystem::path> weights;  ///< Without it, they are found beside the program.
  std::vector<InputSpec> inputs;
  Strings outputs;
  /// From a custom Paddle operator to the `[DOMAIN::]NAME` of the custom ONNX operator that stands for it.
  std::map<std::string, std::string> renamed_ops;
  /// Give an input whose rank nothing proves the usual one. That serves to make up inputs, never to convert.
  bool guesses_ranks = false;
  /// As in `Options`.
  bool lengths = false;
  std::string signature;
  bool channels_first = false;
  std::vector<std::pair<std::string, std::string>> output_names;
  /// The rounding will be taken out, so a fused integer operator may become its float form at once.
  bool dequantize = false;
  /// The `[DOMAIN::]NAME` of each operator that the user supplies a function for.
  Strings supplied_ops;
};

/// Tells a format's files from others, and makes a graph of one.
class Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  virtual ~Reader() = default;

  /// Those of the files whose content proves that they are models.
  [[nodiscard]] virtual Paths find_models(const Paths& /*files*/) const { return {}; }
  /// For a format without a signature. A telling name counts in a folder. A likely start counts once no other format
  /// has claimed the file.
  [[nodiscard]] virtual bool is_named_as_model(const std::filesystem::path& /*file*/) const { return false; }
  [[nodiscard]] virtual bool starts_like_model(std::string_view /*head*/) const { return false; }
  /// For files without a model: what they are instead, like "Paddle weights without a program; ...", if it knows them.
  [[nodiscard]] virtual std::optional<std::string> explain(const Paths& /*files*/) const { return std::nullopt; }

  /// The flags that apply to this format alone, of those that are given.
  [[nodiscard]] virtual Strings own_flags(const ReadOptions& /*options*/) const { return {}; }

  /// The model, with the inputs and outputs that the options ask for. Its weights stay in their files.
  [[nodiscard]] virtual Model read(const std::filesystem::path& file, const ReadOptions& options) const = 0;
};

}  // namespace nnferry

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nnferry/graph/error.h"

/// The part of the public interface that the readers and writers see too.
namespace nnferry {

enum class Target : std::uint8_t { Torch, Onnx, Mxnet };

struct Progress {
  std::string_view stage;  ///< `reading`, `converting` or `writing`.
  std::int64_t done = 0;
  std::int64_t total = 0;  ///< In bytes; 0 in a stage that cannot tell.
};

/// The options contradict each other or the target, whatever the model.
class WrongUsage : public Error {
 public:
  using Error::Error;
};

/// For the target ONNX. With none of them, the model is written as it was read.
struct OnnxOptions {
  std::optional<int>
      opset;  ///< From 7 to the newest. Without it, an ONNX source's own, or else 17 or the next that works.
  bool inline_functions = false;
  bool simplify = false;           ///< Leave as few nodes as it can.
  bool fp16 = false;               ///< Store and compute in float16. Inputs and outputs keep their types.
  bool allow_lossy_casts = false;  ///< Compute in a narrower type where the opset lacks the right one.
  bool external_data = false;      ///< Put the weights in `OUT.data`, even if one file could hold them.
  bool raise_opset = false;        ///< For Paddle and MXNet: where `opset` will not do, take the next that works.
  std::vector<std::string> float32_nodes;  ///< With `fp16`: the names of nodes that stay float32 too.
};

struct Options {
  /// Without it, an output path that ends in `.onnx` means ONNX, and any other PyTorch. One that ends like a file of
  /// another format, such as `.pt`, is an error.
  std::optional<Target> to;
  /// The weights of a Paddle or MXNet program. Without it, they are found beside the program.
  std::optional<std::filesystem::path> weights;
  /// Each is `NAME:DIMS[:DTYPE]`, and fixes or frees the dimensions of one input, or makes an inner value one.
  std::vector<std::string> inputs;
  /// The values to cut the graph at, in place of its outputs.
  std::vector<std::string> outputs;
  /// Each is `[DOMAIN::]NAME=MODULE:FUNCTION[:TYPES]`: a Python function that the generated code calls for that
  /// operator. MODULE may be a `.py` file, which the package then holds a copy of.
  std::vector<std::string> custom_ops;
  /// From a custom Paddle operator to the `[DOMAIN::]NAME` of the custom ONNX operator that stands for it.
  std::map<std::string, std::string> renamed_ops;
  /// Free a batch size that the export froze.
  bool dynamic_batch = false;
  /// For PyTorch: write one class that follows the graph node by node, with no idioms or hierarchy recovered.
  bool flat = false;
  OnnxOptions onnx;
  /// Replace what an earlier conversion wrote. A package's files that were changed since are kept as backups.
  bool force = false;
  /// Called on the converting thread. It may throw to cancel.
  std::function<void(const Progress&)> on_progress;
  /// Is told what the user should know of a conversion that succeeded, such as the name of a backup.
  std::function<void(const std::string&)> on_note;
  /// Is given a summary of what was written: how much of a package trains, or what `simplify` saved.
  std::function<void(const std::string&)> on_summary;
  /// Give the float model of a quantized one. Inputs and outputs keep their types.
  bool dequantize = false;
  /// Each is `NAME=VALUE`, and makes that input a constant.
  std::vector<std::string> constants;
  /// For `inspect`: also list the nodes, and the modules.
  bool lists_nodes = false;
  bool lists_modules = false;
  /// For Paddle: give each input of sequences (LoD) a second one, `NAME_lengths`, so that a call takes several.
  bool lengths = false;
  /// For TFLite: the signature to convert, if the file has several.
  std::string signature;
  /// For TFLite: the images that go in and come out have their channels first, as they do inside the model.
  bool channels_first = false;
  /// For Paddle: the old and the new names of outputs. Without old names, the new ones go by position.
  std::vector<std::pair<std::string, std::string>> output_names;
};

/// A module or a layer of the PyTorch package that a model would become.
struct ModuleReport {
  std::string name;  ///< Its attribute or its index. For a run of like ones, the first and the last, like `0-11`.
  std::string type;
  std::size_t repeats = 1;
  std::vector<std::string> outputs;  ///< Like `float32[1,64]`.
  std::int64_t parameters = 0;       ///< Of one in the run, like the next. A tied weight counts where it is stored.
  std::string multiply_adds;         ///< A number, or a sum like `1024*batch`. Empty if the shapes do not tell.
  std::vector<ModuleReport> children;
};

/// How nodes of one operator get to PyTorch.
struct OperatorSupport {
  std::string domain;
  std::string name;
  std::vector<int> versions;  ///< The opsets in which ONNX defined it anew. Empty if ONNX has no schema for it.
  std::string handling;       ///< `converter`, `function`, `step`, `pass` or `refused`.
  std::vector<int> steps;     ///< The opsets to whose form an older node is rewritten.
};

}  // namespace nnferry

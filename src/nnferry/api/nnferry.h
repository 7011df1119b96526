#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/convert/options.h"
#include "nnferry/graph/error.h"

/// The library's public interface. Failures are thrown as `Error`; a `Refusal` is one that lists a model's problems.
namespace nnferry {

std::string_view version();

/// From `torch`, `onnx` or `mxnet`.
Target parse_target(std::string_view name);

/// Converts the model in the file or folder `source`. If this throws, `out` is as it was.
void convert(const std::filesystem::path& source, const std::filesystem::path& out, const Options& options = {});

struct ValueReport {
  std::string name;
  std::string type;   ///< Like `float32[batch,3,?,?]`.
  std::string dtype;  ///< Empty unless it is a tensor.
  /// Each is a number, a free dimension's name, or `?`. Empty if the rank is unknown.
  std::optional<std::vector<std::string>> shape;
};

struct NodeReport {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  std::vector<ValueReport> outputs;
  int depth = 0;  ///< Of the graph that holds it. Only the main one's values, at 0, can be cut at.
};

struct Report {
  std::string format;
  std::string producer;
  std::int64_t ir_version = 0;
  std::map<std::string, int> opsets;
  std::vector<ValueReport> inputs;
  std::vector<ValueReport> outputs;              ///< As inferred, not as declared.
  std::map<std::string, std::size_t> operators;  ///< Counted in subgraphs too.
  std::size_t tensor_count = 0;
  std::int64_t weight_bytes = 0;  ///< Of all tensors that the file stores.
  std::string target;
  std::vector<Problem> problems;  ///< Why a conversion to the target would be refused.
  std::int64_t parameters = 0;
  std::string multiply_adds;  ///< A number, or a sum like `1024*batch`. Empty if the shapes do not tell.
  std::map<std::string, std::string> metadata;
  std::optional<std::vector<NodeReport>> nodes;  ///< With `Options::lists_nodes`.
  std::optional<ModuleReport> modules;           ///< With `Options::lists_modules`, unless PyTorch refuses the model.
};

/// Describes a model, and tries converting it without writing anything.
Report inspect(const std::filesystem::path& source, const Options& options = {});

std::string to_text(const Report& report);
std::string to_json(const Report& report);

/// Sorted by domain and name.
std::vector<OperatorSupport> operator_support();

}  // namespace nnferry

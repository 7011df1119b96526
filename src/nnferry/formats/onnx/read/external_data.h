#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "nnferry/graph/bytes.h"
#include "nnferry/graph/tensor.h"

namespace nnferry::onnx_format {

/// Finds the data of tensors that are stored outside their messages.
class ExternalFiles {
 public:
  /// `path` is the model's, or empty for a model in memory.
  ExternalFiles(std::filesystem::path path, Bytes model);

  /// `entries` are the tensor's `external_data`; `size` counts where they give no length.
  Bytes find(const std::map<std::string, std::string>& entries, std::int64_t size);
  /// The files that were needed so far, besides the model's own.
  [[nodiscard]] const Strings& paths() const { return paths_; }

 private:
  Bytes open(const std::string& location);

  std::filesystem::path path_;
  std::map<std::string, Bytes> files_;
  Strings paths_;
};

}  // namespace nnferry::onnx_format

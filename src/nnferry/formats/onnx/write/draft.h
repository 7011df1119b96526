#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "nnferry/schema/proto.h"

namespace nnferry::onnx_format {

/// An ONNX message less its weights. Each large tensor in it is a stand-in for bytes that have not been read.
class Draft {
 public:
  /// The contents of the model's file and of its data file, ready for `write_file`.
  struct Files {
    std::vector<Bytes> model;
    std::vector<Bytes> data;  ///< Empty if no data file is needed.
  };

  /// The message in a file, with all that a `Model` has no place for.
  static Draft read(const std::filesystem::path& path);

  onnx::ModelProto proto;

  /// Gives `message`, which must be or become part of `proto`, the type, dims and elements of `tensor`.
  void store(const Tensor& tensor, onnx::TensorProto& message);

  /// The weights go to the file `data_name` if `wants_data_file`, or if one message cannot hold them.
  [[nodiscard]] Files lay_out(const std::string& data_name, bool wants_data_file) const;

 private:
  void detach_tensors(const schema::ExternalData& external);

  std::vector<Bytes> weights_;
};

}  // namespace nnferry::onnx_format

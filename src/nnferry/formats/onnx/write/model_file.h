#pragma once

#include <filesystem>
#include <memory>

#include "nnferry/graph/model.h"
#include "nnferry/io/stream.h"

namespace nnferry::onnx_format {

class Draft;

/// How a model differs from its source, as far as that makes what the source declares untrue.
struct Changes {
  bool input_shapes = false;
  bool constants = false;   ///< They were folded or converted, so a caller can no longer override one.
  bool is_compact = false;  ///< Small integers take as few bytes as they can.
};

/// The initializers that the model's file also lists as inputs, if its IR version lets callers override those.
Values overridable_constants(const Model& model);

/// A model that is ready to be written. Its weights have not been read.
class ModelFile {
 public:
  /// Writes an ONNX model just as it stands in its file.
  static ModelFile of_source(const Model& model);
  /// Writes the graph, whose nodes must be in the model's opsets. Throws if ONNX's checker rejects the result.
  static ModelFile of_graph(const Model& model, const Changes& changes);

  /// In bytes, with its weights.
  [[nodiscard]] std::int64_t size() const;
  /// Of the default domain. 0 if it imports none.
  [[nodiscard]] std::int64_t opset() const;

  /// Writes `out`, and `OUT.data` if `external_data` or if one file cannot hold the weights: both or neither.
  void write(const std::filesystem::path& out, bool external_data, bool force, const WriteProgress& progress) const;

 private:
  ModelFile(Draft draft, Strings sources);

  std::shared_ptr<const Draft> draft_;
  Strings sources_;
};

}  // namespace nnferry::onnx_format

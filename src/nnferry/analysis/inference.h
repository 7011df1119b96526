#pragma once

#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// Types nodes one by one. It keeps the symbols that it has made, so that equal sizes stay provably equal.
class Inference {
 public:
  Inference() = default;
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;
  virtual ~Inference() = default;

  /// Types the outputs of a node in its newest form that passes its schema's check: by ONNX's inference, then by
  /// arithmetic on Dims. Tracks the elements of those that hold sizes. Throws if the inputs do not fit.
  virtual void infer(Node& node);

  [[nodiscard]] Symbols& symbols() { return symbols_; }

 protected:
  /// For what else is known of the outputs' shapes. It comes before the elements are tracked.
  virtual void amend(Node& /*node*/) {}

 private:
  Symbols symbols_;
};

}  // namespace nnferry

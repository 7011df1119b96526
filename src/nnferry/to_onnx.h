#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "nnferry/graph/model.h"
#include "nnferry/nnferry.h"
#include "nnferry/onnx/writer.h"

/// The route to ONNX: which passes the options ask for, and what to say if they refuse.
namespace nnferry {

/// Throws `WrongUsage` for options that make no sense for the target.
void check_onnx_options(const OnnxOptions& options, Target target);

/// Reads the source anew, with the inputs and outputs that the options ask for.
using Reload = std::function<Model(const Options&)>;

struct OnnxResult {
  std::vector<Problem> problems;
  std::optional<onnx_format::Writer> writer;  ///< Set unless there are problems.
};

/// Runs the passes on `model`, which came from `reload`.
OnnxResult translate_to_onnx(Model& model, const Options& options, const Reload& reload);

/// The problems that `translate_to_onnx` finds. Leaves `model` typed, even where no pass would run.
std::vector<Problem> inspect_for_onnx(Model& model, const Options& options, const Reload& reload);

}  // namespace nnferry

#pragma once

#include "nnferry/convert/reader.h"
#include "nnferry/formats/mxnet/read/plan.h"

namespace nnferry::mxnet::reading {

/// Which of the sizes that an input was annotated with hold. They are often just those of the training run.
enum class Annotations : std::uint8_t { RankOnly, AllButBatch, All };

/// Types the plan's inputs by what the user says, else by their annotations, else by the operators that they reach.
/// Sizes stay free unless a weight fixes them, and the rank stays unknown if nothing tells it.
void infer_input_types(Plan& plan, const Symbol& symbol, const Params& params, const ReadOptions& options,
                       Annotations trusted);

}  // namespace nnferry::mxnet::reading

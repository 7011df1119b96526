#pragma once

#include "nnferry/convert/reader.h"
#include "nnferry/formats/mxnet/read/files/params.h"
#include "nnferry/formats/mxnet/read/files/symbol.h"
#include "nnferry/graph/model.h"

namespace nnferry::mxnet::reading {

/// Fills in the model's graph, its source operators and its problems.
void translate(const Symbol& symbol, const Params& params, const ReadOptions& options, Model& model);

}  // namespace nnferry::mxnet::reading

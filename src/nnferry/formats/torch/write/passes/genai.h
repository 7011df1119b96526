#pragma once

#include "nnferry/graph/model.h"

/// onnxruntime-genai's builder writes a graph of its own from a checkpoint of transformers. These give the modules and
/// the keys of that checkpoint back, and do nothing to any other file.
namespace nnferry::pytorch {

/// For the graph as it was read.
void restore_builder_names(Model& model);

/// Takes apart the projections that it packed, ties the embedding again, and ends each layer with its residual sum.
/// Needs the linear layers as Gemms.
void restore_builder_layers(Model& model);

}  // namespace nnferry::pytorch

#pragma once

#include "nnferry/graph/model.h"

/// Undoes what exporters do to a module's parameters.
namespace nnferry::pytorch {

/// The TorchScript exporter keeps one of several equal tensors, such as fresh biases, and makes the others Identity
/// nodes. Makes small ones tensors of their own again. Run it before `normalize`, which removes those nodes.
void separate_merged_parameters(Model& model);

/// For a norm without a weight or a bias, PyTorch's exporters make up ones and zeros. Takes those out again.
void drop_made_up_affines(Model& model);

/// A simplifier keeps one of several equal tensors. Gives each layer its own again, where different layers share a
/// bias, or a vector of one value throughout. Needs `fuse_linear_layers`.
void separate_shared_vectors(Model& model);

/// Lets a linear layer read an embedding's table, where its own weight is a copy of that. Needs `fuse_linear_layers`.
void tie_copied_tables(Graph& graph);

/// Names a linear layer's transposed weight after its bias, and turns it back, where a module holds the two itself.
void name_packed_weights(Model& model);

/// Gives back their keys to the weights that an optimiser renamed.
void restore_keys(Graph& graph);

}  // namespace nnferry::pytorch

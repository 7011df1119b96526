#pragma once

#include <optional>
#include <string_view>

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {

/// The quantized twin of the layer `type` of `torch.nn`, if the node's weight is stored so that it can hold it.
/// `arguments` are the float layer's, up to its `bias`. With `has_bias`, that is the node's third input.
std::optional<Expr> quantized_layer(Op& op, std::string_view kind, std::string_view type, Exprs arguments,
                                    bool has_bias);

/// The tensors of the `Quantizer` at `path` in a layer, from the node's attribute. None if it lacks that.
std::vector<LayerTensor> quantizer_tensors(Op& op, std::string_view attribute, std::string_view path);

}  // namespace nnferry::pytorch

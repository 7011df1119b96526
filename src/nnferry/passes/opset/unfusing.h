#pragma once

#include <initializer_list>
#include <string_view>

#include "nnferry/build/builder.h"
#include "nnferry/passes/opset/steps.h"

/// What the steps share that take other domains' operators apart.
namespace nnferry::opset {

/// Builds the node's outputs. It takes each attribute that it knows off the node, and any that is left is a refusal.
using Unfuse = Values (*)(Builder&, Node&);
Rewrite replacing_by(Unfuse unfuse);

bool take_flag(Node& node, std::string_view name);
/// Takes those of these attributes that the node has.
Attributes take(Node& node, std::initializer_list<std::string_view> names);
/// Those of a convolution or a pooling.
Attributes take_window(Node& node);

inline Attributes along(std::int64_t axis) { return {{"axis", axis}}; }
inline Value* plus(Builder& b, Value* x, Value* bias) { return bias != nullptr ? b.add(x, bias) : x; }
/// A matrix, or a stack of them, perhaps transposed. `moves_batch` takes the first axis for their rows.
Value* arranged(Builder& b, Value* x, bool transposes, bool moves_batch);
/// Runs `compute` on `x` with its channels first, and gives the result the layout of `x`.
Value* with_channels_first(Builder& b, Value* x, bool is_last, const std::function<Value*(Value*)>& compute);

/// FusedConv.
Values fused_conv(Builder& b, Node& node);
/// ONNX Runtime's Attention after its linear layer, whose result is `qkv`.
Values attend(Builder& b, Node& node, Value* qkv, Value* mask, Value* past, Value* score_bias);
/// EmbedLayerNormalization, with the inputs that that has.
Values embed_and_normalize(Builder& b, Node& node, const Values& inputs);

}  // namespace nnferry::opset

#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nnferry/graph/model.h"

/// All that is known of how exporters name and annotate what they write.
namespace nnferry {

/// Fills `model.provenance`, the nodes' scopes, and the roles of the constants that are keys of a state dict. Run it on
/// the graph as it was read: passes destroy the evidence.
void trace_provenance(Model& model);

/// Whether the origin's scope is the path of a PyTorch module, the empty path of the model included. Other
/// frameworks' scopes hold the insides of layers, and no keys of a state dict.
bool has_module_scope(const Origin& origin);

/// Whether that path is just what the state dict has, and is the same for each call. The dynamo exporter's is,
/// and so is one that `recover_modules` gave.
bool has_exact_scope(const Origin& origin);

/// The classes of the modules around a node, each with the length of its path. Only an exact scope has them.
std::vector<std::pair<std::size_t, std::string>> scope_classes(const Origin& origin);

/// The parts of a name like `encoder.layer.0.weight`. Empty if it cannot be a key of a state dict.
Strings split_key(std::string_view name);

/// The key of the weight that goes with this bias, where a module holds both itself: `in_proj_weight` for
/// `in_proj_bias`. Empty for the bias of a layer of its own.
std::string weight_key_beside(std::string_view bias);

/// What a name was before an optimiser added to it. Empty if that was a number. Any other name as it is.
std::string without_optimizer_marks(std::string_view name);

/// The node that made a value, as far as a name like `/layer1/relu/Relu_output_0_quantized` tells: its operator and its
/// scope. The operator is empty for any other name.
Origin origin_in_name(const std::string& name);

/// What a weight was called before a quantizer added `_quantized`, `_Q4` or the like.
std::string without_quantizer_marks(std::string_view name);

}  // namespace nnferry

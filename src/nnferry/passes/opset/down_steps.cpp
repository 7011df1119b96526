// The way back over versions that added to an operator. A node's version is already the older one, and the new
// attributes that had their defaults are gone. What a step leaves that the older schema lacks is refused afterwards.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// For a node that uses what its version added: the function body says it in simpler operators.
Rewrite expand_if(bool (*is_new)(const Node&)) {
  return [=](Node& node) {
    if (is_new(node) && !expand(node, node.version + 1)) fail("it has no form before opset {}", node.version + 1);
  };
}

bool always(const Node& /*node*/) { return true; }

bool is_channel_first(const Node& node) { return node.attributes.has("mode"); }

bool has_wider_mask(const Node& node) {
  const Value* mask = node.input(3);
  const std::optional<Shape>& keys = node.required_input(1).type.shape;
  if (mask == nullptr) return false;
  if (node.input(4) != nullptr || !keys || keys->size() < 2 || mask->type.rank().value_or(0) == 0) return true;
  return mask->type.shape->back() != (*keys)[keys->size() - 2];
}

bool needs_attention_24(const Node& node) {
  return has_wider_mask(node) || node.input(6) != nullptr || node.output(3) != nullptr ||
         (node.attributes.integer("is_causal", 0) != 0 && node.input(4) != nullptr);
}

bool needs_attention_25(const Node& node) {
  return node.attributes.has("left_window_size") || node.attributes.has("right_window_size");
}

void constant_12(Node& node) {
  if (node.output()->constant) node.attributes = {{"value", *node.output()->constant}};
}

/// An initializer can have any type.
void constant_9(Node& node) {
  if (!is_float(node.output()->type.dtype)) hoist_constant(node);
}

/// These attributes matter only for types that the older version lacks.
void drop_rounding(Node& node) {
  node.attributes.erase("round_mode");
  if (node.version < 19) node.attributes.erase("saturate");
}

void identity(Node& node) {
  Value* x = &node.required_input(0);
  const Type::Kind lacking = node.version < 14 ? Type::Kind::Sequence : Type::Kind::Optional;
  // A graph's output needs a node of its own in that graph.
  const bool is_local = x->producer() != nullptr && &x->producer()->graph() == &node.graph();
  const bool can_go = !is_output(node.output()) || (is_local && !is_output(x));
  if (x->type.kind == lacking && can_go) replace_node(node, {x});
}

void optional_18(Node& node) {
  Value* x = node.input(0);
  if (x != nullptr && (x->type.kind == Type::Kind::Optional || x->type.kind == Type::Kind::Unknown)) return;
  Builder b(node);
  replace_node(node,
               {node.is("OptionalGetElement") ? b.op("Identity", {x}) : b.scalar(DType::Bool, x != nullptr ? 1 : 0)});
}

void if_11(Node& node) {
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    const Type& a = node.subgraph("then_branch").outputs().at(slot)->type;
    const Type& b = node.subgraph("else_branch").outputs().at(slot)->type;
    const auto may_be_equal = [](const Dim& x, const Dim& y) { return !x.is_static() || !y.is_static() || x == y; };
    if (a.shape && b.shape && !std::ranges::equal(*a.shape, *b.shape, may_be_equal))
      fail("before opset 11, both branches must give the same shapes");
  }
}

/// A Loop over the first sequence, which carries the results so far.
void sequence_map(Node& node) {
  Graph& inner = node.subgraph("body");
  // Whatever may fail comes first: a dropped body would stay a user of the values around it.
  if (std::ranges::any_of(node.inputs(), [](const Value* input) { return input->type.kind == Type::Kind::Unknown; }))
    fail("the older form needs the type of its input to be known");
  Ints dtypes;
  for (const Value* result : inner.outputs()) dtypes.push_back(static_cast<std::int64_t>(dtype_of(result)));
  auto body = std::make_shared<Graph>();
  Builder outside(node);
  Builder b(*body, nullptr, node.origin);
  const auto add_input = [&](Type type) { return body->inputs.emplace_back(body->add_value({}, std::move(type))); };
  Value* index = add_input(Type::tensor(DType::Int64, Shape{}));
  body->add_output(b.op("Identity", {add_input(Type::tensor(DType::Bool, Shape{}))}));
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    Value* input = node.input(slot);
    inner.inputs[slot]->replace_uses_with(input->type.is_tensor() ? input : b.op("SequenceAt", {input, index}));
  }
  Values inputs{outside.op("SequenceLength", {node.input(0)}), outside.scalar(DType::Bool, 1)};
  for (std::size_t slot = 0; Value* result : body->absorb(inner, nullptr)) {
    inputs.push_back(outside.op("SequenceEmpty", {}, {{"dtype", dtypes[slot++]}}));
    body->add_output(b.op("SequenceInsert", {add_input({}), result}));
  }
  replace_node(node, outside.node("Loop", inputs, {{"body", body}}, inputs.size() - 2).outputs());
}

void dropout_12(Node& node) {
  if (node.input(2) != nullptr && constant_ints(node.input(2)) != Ints{0})
    fail("before opset 12, it cannot be in training mode");
  if (const std::optional<Floats> ratio = constant_floats(node.input(1)); ratio && ratio->size() == 1)
    node.attributes.set("ratio", ratio->front());
  node.attributes.erase("seed");
  node.set_inputs({node.input(0)});
}

/// Outside training the mask is all true, but older versions leave it undefined.
void drop_mask(Node& node) {
  if (is_used(node.output(1))) {
    postprocess(node, 1, [&](Builder& b, Value* /*mask*/) {
      return b.op("ConstantOfShape", {b.op("Shape", {node.input(0)})},
                  {{"value", Tensor::from_ints(DType::Bool, {1}, {1})}});
    });
  }
  node.truncate_outputs(1);
}

void recurrent_14(Node& node) {
  if (node.attributes.take<std::int64_t>("layout").value_or(0) == 0) return;
  Builder before(node);
  for (const std::size_t slot : {0, 5, 6}) {
    if (node.input(slot) != nullptr)
      node.set_input(slot, before.op("Transpose", {node.input(slot)}, {{"perm", Ints{1, 0, 2}}}));
  }
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    postprocess(node, slot, [&](Builder& b, Value* y) {
      return b.op("Transpose", {y}, {{"perm", slot == 0 ? Ints{2, 0, 1, 3} : Ints{1, 0, 2}}});
    });
  }
}

void gemm_29(Node& node) {
  if (node.attributes.real("beta", 1) == 0) node.set_inputs({node.input(0), node.input(1)});
  if (node.required_input(0).type.rank() != 2) expand_if(always)(node);
}

void gemm_11(Node& node) {
  if (node.input(2) == nullptr) node.set_input(2, Builder(node).scalar_like(&node.required_input(0), 0));
}

void softmax_by_reductions(Node& node, std::int64_t axis) {
  Builder b(node);
  Value* shifted = b.sub(node.input(0), b.op("ReduceMax", {node.input(0), b.ints({axis})}));
  Value* exp = b.op("Exp", {shifted});
  Value* sum = b.op("ReduceSum", {exp, b.ints({axis})});
  replace_node(node, {node.is("Softmax") ? b.div(exp, sum) : b.sub(shifted, b.op("Log", {sum}))});
}

/// The older versions work on all axes from `axis` on, which is the same only for the last.
void softmax_13(Node& node) {
  const std::int64_t axis = node.attributes.integer("axis", -1);
  node.attributes.set("axis", -1);
  if (axis == -1) return;
  if (!node.required_input(0).type.shape && !node.is("Hardmax")) return softmax_by_reductions(node, axis);
  Ints swap = iota(rank_of(&node.required_input(0)));
  std::swap(swap[normalize_axis(axis, std::ssize(swap))], swap.back());
  if (std::ranges::is_sorted(swap)) return;
  node.set_input(0, Builder(node).op("Transpose", {node.input(0)}, {{"perm", swap}}));
  postprocess(node, 0, [&](Builder& b, Value* y) { return b.op("Transpose", {y}, {{"perm", swap}}); });
}

void drop_unit_dilations(Node& node) {
  const Ints dilations = node.attributes.get<Ints>("dilations").value_or(Ints{});
  if (std::ranges::count(dilations, 1) == std::ssize(dilations)) node.attributes.erase("dilations");
}

/// Throws unless the numbers are small enough to be added up.
void check_window(std::initializer_list<Ints> lists) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 55;
  for (const Ints& list : lists) {
    for (const std::int64_t number : list) {
      if (number < -kLargest || number > kLargest) fail("{} is out of range for a window", number);
    }
  }
}

/// Says `ceil_mode` by padding the ends. Does nothing where padding would be counted, or could fill a window.
void pad_for_ceiling(Node& node) {
  if (node.attributes.text("auto_pad", "NOTSET") != "NOTSET" || node.attributes.has("dilations")) return;
  const auto kernel = node.attributes.require<Ints>("kernel_shape");
  const std::size_t count = kernel.size();
  const Ints strides = node.attributes.get<Ints>("strides").value_or(Ints(count, 1));
  const Ints given = node.attributes.get<Ints>("pads").value_or(Ints(2 * count, 0));
  const std::optional<Shape>& shape = node.required_input(0).type.shape;
  if (strides.size() != count || given.size() != 2 * count || (shape && shape->size() != count + 2)) return;
  check_window({kernel, strides, given});
  Ints pads = given;
  for (std::size_t i = 0; i < count; ++i) {
    if (strides[i] < 1) return;
    std::int64_t extra = strides[i] - 1;
    if (const std::optional<std::int64_t> size = shape ? (*shape)[i + 2].value() : std::nullopt) {
      check_window({Ints{*size}});
      const std::int64_t span = *size + given[i] + given[i + count] - kernel[i];
      extra = (strides[i] - (span % strides[i])) % strides[i];
      if (span + extra >= *size + given[i]) extra = 0;  // No window starts in the padding.
    }
    pads[i + count] += extra;
    if (pads[i + count] >= kernel[i]) return;
  }
  if (pads != given && node.attributes.integer("count_include_pad", 0) != 0) {
    if (given != Ints(2 * count, 0)) return;
    node.attributes.erase("count_include_pad");
  }
  node.attributes.set("pads", pads);
  node.attributes.erase("ceil_mode");
}

void pool_window(Node& node) {
  drop_unit_dilations(node);
  if (node.attributes.has("ceil_mode")) pad_for_ceiling(node);
}

/// The older versions' shape inference counts a last window that starts in the padding, which no runtime computes.
void pool_22(Node& node) {
  if (node.attributes.integer("ceil_mode", 0) == 0) return;
  const auto kernel = node.attributes.require<Ints>("kernel_shape");
  const Ints strides = node.attributes.get<Ints>("strides").value_or(Ints(kernel.size(), 1));
  const Ints pads = node.attributes.get<Ints>("pads").value_or(Ints(2 * kernel.size(), 0));
  if (strides.size() != kernel.size() || pads.size() != 2 * kernel.size()) return;
  check_window({kernel, strides, pads});
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    if (pads[i + kernel.size()] + strides[i] > kernel[i]) return pool_window(node);
  }
}

void max_pool_8(Node& node) {
  if (is_used(node.output(1))) fail("before opset 8, it gives no indices");
  node.truncate_outputs(1);
  node.attributes.erase("storage_order");
}

void roi_align_16(Node& node) {
  if (node.attributes.take<std::string>("coordinate_transformation_mode") != "output_half_pixel")
    fail("before opset 16, it has no half_pixel transformation");
}

void grid_sample_20(Node& node) {
  if (rank_of(&node.required_input(0)) != 4) fail("before opset 20, it takes only images");
  const std::string mode = node.attributes.text("mode", "linear");
  node.attributes.set("mode", mode == "nearest" ? mode : "bi" + mode);
}

void dft_20(Node& node) {
  if (node.attributes.integer("inverse", 0) != 0 && node.attributes.integer("onesided", 0) != 0)
    fail("before opset 20, it has no one-sided inverse");
  const Ints axis = known_ints(node, 2, "axis");
  node.attributes.set("axis", normalize_axis(axis.empty() ? -2 : axis.front(), rank_of(&node.required_input(0))));
  node.set_inputs({node.input(0), node.input(1)});
}

Rewrite lacks_reductions(const Strings& reductions) {
  return [=](Node& node) {
    const std::string reduction = node.attributes.text("reduction", "none");
    if (std::ranges::count(reductions, reduction) > 0)
      fail("before opset {}, it has no reduction {}", node.version + 1, reduction);
  };
}

bool has_one_scale(const Node& node) { return small_dims(node.input(1), 1).has_value(); }

void quantize_21(Node& node) {
  const DType dtype = dtype_from_code(node.attributes.take<std::int64_t>("output_dtype").value_or(0));
  if (node.input(2) != nullptr || dtype == DType::Undefined || dtype == DType::UInt8) return;
  if (dtype != DType::Int8) fail("before opset 21, it has no output_dtype {}", name_of(dtype));
  node.set_input(2, Builder(node).op("ConstantOfShape", {Builder(node).op("Shape", {node.input(1)})},
                                     {{"value", Tensor::from_ints(dtype, {1}, {0})}}));
}

/// There were no blocks, so each element picks its own scale and zero point.
void dequantize_21(Node& node) {
  const std::int64_t block = node.attributes.take<std::int64_t>("block_size").value_or(0);
  if (block <= 0) return;
  Value* x = &node.required_input(0);
  const std::int64_t axis = normalize_axis(node.attributes.integer("axis", 1), rank_of(x));
  Builder b(node);
  const std::optional<std::int64_t> size = fixed_size(x, axis);
  Value* blocks = b.div(b.range(size ? b.integer(*size) : b.size(x, axis)), b.integer(block));
  const auto spread = [&](Value* each) { return b.gather(b.cast(each, DType::Float32), blocks, axis); };
  Value* steps = b.cast(x, DType::Float32);
  if (node.input(2) != nullptr) steps = b.sub(steps, spread(node.input(2)));
  replace_node(node, {b.cast(b.mul(steps, spread(node.input(1))), dtype_of(node.input(1)))});
}

void dequantize_23(Node& node) {
  if (node.attributes.integer("output_dtype", 0) == static_cast<std::int64_t>(node.required_input(1).type.dtype))
    node.attributes.erase("output_dtype");
}

/// There was one scale for the whole tensor, so one for each channel is spelled out in arithmetic.
void quantization_13(Node& node) {
  const std::int64_t axis = node.attributes.take<std::int64_t>("axis").value_or(1);
  Builder b(node);
  if (has_one_scale(node)) {
    for (const std::size_t slot : {1, 2}) {
      if (node.input(slot) != nullptr) node.set_input(slot, b.op("Reshape", {node.input(slot), b.ints({})}));
    }
    return;
  }
  Value* x = &node.required_input(0);
  Ints dims(static_cast<std::size_t>(rank_of(x) - normalize_axis(axis, rank_of(x))), 1);
  dims.front() = -1;
  const auto along_axis = [&](Value* list) { return b.op("Reshape", {b.cast(list, DType::Float32), b.ints(dims)}); };
  Value* scale = along_axis(node.input(1));
  Value* zero = node.input(2) != nullptr ? along_axis(node.input(2)) : b.scalar(DType::Float32, 0);
  x = b.cast(x, DType::Float32);
  if (node.is("DequantizeLinear")) return replace_node(node, {b.mul(b.sub(x, zero), scale)});
  Value* level = b.add(b.op("Round", {b.div(x, scale)}), zero);
  node.set_inputs({level, b.scalar(DType::Float32, 1), b.scalar(dtype_of(node.output()), 0)});
}

}  // namespace

void add_down_steps(StepTable& table) {
  table.down({"Attention"}, 24, expand_if(needs_attention_24));
  table.down({"Attention"}, 25, expand_if(needs_attention_25));
  table.down({"AveragePool", "MaxPool"}, 10, pool_window);
  table.down({"AveragePool"}, 19, drop_unit_dilations);
  table.down({"AveragePool", "MaxPool"}, 22, pool_22);
  table.down({"Cast", "CastLike", "QuantizeLinear"}, 19, drop_rounding);
  table.down({"Cast", "CastLike"}, 24, drop_rounding);
  table.down({"CausalConvWithState"}, 29, expand_if([](const Node& node) { return node.attributes.has("dilation"); }));
  table.down({"Constant"}, 9, constant_9);
  table.down({"Constant"}, 12, constant_12);
  table.down({"Constant"}, 11, constant_12);
  table.down({"DFT"}, 20, dft_20);
  table.down({"DepthToSpace"}, 11, [](Node& node) {
    if (is_channel_first(node)) expand(node, Node::kNewest);
  });
  table.down({"DequantizeLinear"}, 21, dequantize_21);
  table.down({"DequantizeLinear"}, 23, dequantize_23);
  table.down({"Dropout"}, 10, drop_mask);
  table.down({"Dropout"}, 12, [](Node& node) {
    dropout_12(node);
    drop_mask(node);
  });
  table.down({"Gemm"}, 11, gemm_11);
  table.down({"Gemm"}, 29, gemm_29);
  table.down({"GridSample"}, 20, grid_sample_20);
  table.down({"GroupNormalization"}, 21, expand_if(always));
  table.down({"HammingWindow", "LinearAttention", "MeanVarianceNormalization"}, 29, expand_if(always));
  table.down({"Identity"}, 14, identity);
  table.down({"Identity"}, 16, identity);
  table.down({"If"}, 11, if_11);
  table.down({"LpPool"}, 18, pool_window);
  table.down({"MaxPool"}, 8, max_pool_8);
  table.down({"OptionalGetElement", "OptionalHasElement"}, 18, optional_18);
  table.down({"QuantizeLinear", "DequantizeLinear"}, 13, quantization_13);
  table.down({"QuantizeLinear"}, 21, quantize_21);
  table.down({"RNN", "GRU", "LSTM"}, 14, recurrent_14);
  table.down({"RoiAlign"}, 16, roi_align_16);
  table.down({"Scan"}, 9, [](Node& /*node*/) { fail("before opset 9, it scans only batches"); });
  table.down({"ScatterElements", "ScatterND"}, 18, lacks_reductions({"max", "min"}));
  table.down({"ScatterElements", "ScatterND"}, 29, lacks_reductions({"mean"}));
  table.down({"Softmax", "LogSoftmax", "Hardmax"}, 13, softmax_13);
  table.down({"SpaceToDepth"}, 28, expand_if(is_channel_first));

  table.define("SequenceMap", sequence_map);
}

}  // namespace nnferry::opset

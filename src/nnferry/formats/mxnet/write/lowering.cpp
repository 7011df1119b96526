#include "nnferry/formats/mxnet/write/lowering.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nnferry/formats/mxnet/write/op.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"

namespace nnferry::mxnet::writing {
namespace {

/// A node cannot be converted because of a problem that has been reported.
class FollowsFailure : public Error {
 public:
  FollowsFailure() : Error("") {}
};

std::string advice_on_sizes(const Graph& graph) {
  Strings options;
  for (const Value* input : graph.inputs) {
    if (!input->type.is_tensor() || input->type.static_dims()) continue;
    Strings dims;
    for (const Dim& size : input->type.shape.value_or(Shape{}))
      dims.push_back(size.is_static() ? size.to_string()
                                      : fmt::format("<{}>", size.name().empty() ? "size" : size.name()));
    options.push_back(fmt::format("--input {}:{}", input->name,
                                  input->type.shape ? fmt::format("{}", fmt::join(dims, ",")) : "<sizes>"));
  }
  return options.empty() ? "" : fmt::format("Give numbers for the free sizes: {}", fmt::join(options, " "));
}

void check_port(const Type& type) {
  if (!type.is_tensor()) fail("MXNet takes and gives only tensors, not {}", type.to_string());
  if (!is_native(type.dtype)) fail("MXNet does not take or give {}", name_of(type.dtype));
}

/// MXNet's JSON reader has no escape for most control characters, and its Python decodes names as UTF-8.
void check_input_name(const std::string& name) {
  if (name.empty() || printable(name) != name) fail("MXNet cannot name an input '{}'", printable(name));
}

/// `x`, through operators that MXNet binds only if it has its fixed sizes. An annotation on the input would not do.
Sym holding_fixed_sizes(const Sym& x) {
  if (std::ranges::none_of(x.shape, &Dim::is_static)) return x;
  // The first takes a size that is the fixed one or 1, and the second fails if the first had to broadcast.
  const Sym wanted = x.net->apply("broadcast_to", {x}, {{"shape", held_dims(x.shape)}}, x.dtype, x.shape);
  return x.net->apply("reshape_like", {x, wanted}, {}, x.dtype, x.shape);
}

/// `x`, made to depend on `other` without a change. MXNet binds only the inputs that an output depends on.
Sym depending_on(const Sym& x, const Sym& other) {
  const Sym wider = unsqueeze(with_rank(x, 1), 0);
  const Settings axes{{"lhs_axes", Ints{0}}, {"rhs_axes", Ints{0}}};
  const Sym tied = x.net->apply("broadcast_like", {wider, unsqueeze(other, 0)}, axes, x.dtype, wider.shape);
  return reshape(squeeze(tied, 0), x.shape);
}

}  // namespace

bool is_native(DType dtype) {
  using enum DType;
  constexpr std::array kNative{Float32, Float64, Float16, UInt8, Int8, Int32, Int64, Bool};
  return std::ranges::find(kNative, dtype) != kNative.end();
}

DType held_type(DType dtype) {
  if (dtype == DType::Bool) return DType::UInt8;
  if (is_native(dtype)) return dtype;
  if (is_float(dtype)) return DType::Float32;
  if (!is_integer(dtype) || dtype == DType::UInt64) fail("MXNet does not compute with {}", name_of(dtype));
  if (is_packed(dtype)) return unpacked(dtype);
  return dtype == DType::UInt32 ? DType::Int64 : DType::Int32;
}

bool is_empty(const Value& value) {
  return value.type.is_tensor() && value.type.shape && std::ranges::count(*value.type.shape, Dim(0)) > 0;
}

void Lowering::emit_model(Graph& graph) {
  size_advice_ = advice_on_sizes(graph);
  const Syms inputs = declare_inputs(graph);
  for (Node& node : graph.nodes()) emit(node);
  declare_outputs(graph, inputs);
}

void Lowering::emit_nested(Graph& graph) {
  const std::size_t reports = diagnostics_->size();
  emitted_nodes_ += graph.nodes().size() + 1;
  if (emitted_nodes_ > limits::kExpandedNodes) fail("it unrolls to more than {} nodes", limits::kExpandedNodes);
  from_data_.insert(graph.inputs.begin(), graph.inputs.end());
  ++depth_;
  for (Node& node : graph.nodes()) emit(node);
  --depth_;
  if (diagnostics_->size() > reports) throw FollowsFailure();
}

Syms Lowering::declare_inputs(const Graph& graph) {
  Syms inputs;
  std::unordered_set<std::string> names;
  for (const Value* input : graph.inputs) {
    from_data_.insert(input);
    try {
      check_port(input->type);
      check_input_name(input->name);
      if (!names.insert(input->name).second) fail("two inputs are named '{}'", input->name);
      if (!input->type.shape) throw UnknownSize("MXNet needs the rank of its input");
      inputs.push_back(net_->input(input->name, input->type.dtype, *input->type.shape));
    } catch (const Error& error) {
      lacks_[input] = Lack::of(error);
    }
  }
  for (auto declared = inputs.begin(); const Value* input : graph.inputs) {
    if (lacks_.contains(input)) continue;
    net_->set_scope(input->name);
    tensors_[input] = holding_fixed_sizes(cast(*declared++, held_type(input->type.dtype)));
  }
  return inputs;
}

void Lowering::declare_outputs(Graph& graph, const Syms& inputs) {
  Syms results;
  for (std::size_t slot = 0; slot < graph.outputs().size(); ++slot) {
    const Value* output = graph.outputs()[slot];
    if (output == nullptr) fail("an output of the model is never computed");
    net_->set_scope(graph.ports()[slot].name);
    try {
      if (lacks_.contains(output)) fail_lacking(*output);
      check_port(output->type);
      results.push_back(tensor(*output));
    } catch (const Error& error) {
      Node port(graph, "", "output");
      port.origin = std::make_shared<Origin>(
          Origin{.name = graph.ports()[slot].name, .op = "output", .version = static_cast<int>(slot)});
      report(output->producer() != nullptr ? *output->producer() : port, Lack::of(error));
    }
  }
  if (!diagnostics_->empty()) return;
  for (const Sym& input : net_->unused(inputs, results)) results.front() = depending_on(results.front(), input);
  for (std::size_t slot = 0; slot < results.size(); ++slot) {
    const std::string& name = graph.ports()[slot].name;
    net_->set_scope(name);
    net_->add_output(cast(results[slot], graph.outputs()[slot]->type.dtype), name);
  }
}

void Lowering::emit(Node& node) {
  const bool reads_data = !node.subgraphs().empty() || node.op.starts_with("Random") ||
                          std::ranges::any_of(node.inputs(), [&](const Value* x) { return from_data_.contains(x); });
  for (const Value* output : node.outputs()) {
    tensors_.erase(output);
    sequences_.erase(output);
    lacks_.erase(output);
    if (output != nullptr && reads_data && !node.is("Shape") && !node.is("Size")) from_data_.insert(output);
  }
  const Converter* convert = registered<Converters>().find(node.full_name());
  if (diagnostics_->has_report_on(node) && convert != nullptr) return give_up(node, {});
  if (std::ranges::all_of(node.outputs(), [](const Value* y) { return y == nullptr || is_empty(*y); })) return;
  net_->set_scope(node.origin->label());
  try {
    if (convert == nullptr) {
      if (node.origin->op == node.full_name()) fail("MXNet has no form of it");
      fail("MXNet has no form of the {} that it is made of", node.full_name());
    }
    Op op(*this, node);
    (*convert)(op);
    op.check_finished();
  } catch (const Error& error) {
    give_up(node, Lack::of(error));
  }
}

void Lowering::give_up(const Node& node, const Lack& lack) {
  // Arithmetic on sizes is mostly needed only for its `elements`.
  const bool may_go_unused = !lack.reason.empty() && std::ranges::all_of(node.outputs(), [&](const Value* y) {
    return y == nullptr || (y->elements && comes_from_sizes(*y));
  });
  if (!may_go_unused) report(node, lack);
  for (const Value* output : node.outputs()) {
    if (output == nullptr) continue;
    tensors_.erase(output);
    lacks_[output] = may_go_unused ? lack : Lack{};
    // A stand-in lets the nodes after it report problems of their own.
    const Type& type = output->type;
    if (may_go_unused || !type.is_tensor() || !type.shape || !is_native(type.dtype)) continue;
    try {
      tensors_[output] = net_->input("", held_type(type.dtype), *type.shape);
    } catch (const Error&) {
      continue;  // It is empty or too large.
    }
  }
}

void Lowering::report(const Node& node, const Lack& lack) {
  if (lack.reason.empty()) return;
  diagnostics_->report(node, lack.reason, lack.of_size ? size_advice_ : "");
}

void Lowering::fail_lacking(const Value& value) const {
  const auto found = lacks_.find(&value);
  if (found == lacks_.end()) fail("the value '{}' is never computed", value.name);
  if (found->second.reason.empty()) throw FollowsFailure();
  if (found->second.of_size) throw UnknownSize(found->second.reason);
  throw Error(found->second.reason);
}

Sym Lowering::tensor(const Value& value) {
  if (const auto found = tensors_.find(&value); found != tensors_.end()) return found->second;
  if (is_empty(value)) fail("MXNet has no empty tensors");
  if (!value.constant) fail_lacking(value);
  const Tensor& stored = *value.constant;
  const DType held = held_type(stored.dtype());
  Sym x = net_->constant(
      stored.dtype() == DType::Bool ? Tensor(held, stored.dims(), stored.bytes()) : view::cast(stored, held),
      value.name);
  x.is_shared = value.uses().size() > 1 && stored.size() > Net::kSmall;
  return tensors_[&value] = x;
}

const Syms& Lowering::sequence(const Value& value) {
  const auto found = sequences_.find(&value);
  if (found == sequences_.end()) fail_lacking(value);
  return found->second;
}

std::optional<Tensor> Lowering::constant(const Value& value) const {
  const auto found = tensors_.find(&value);
  return value.constant || found == tensors_.end() ? value.constant : found->second.constant;
}

bool Lowering::comes_from_sizes(const Value& value) const { return !from_data_.contains(&value); }

void Lowering::bind(const Value& value, Sym x) {
  if (const std::optional<Shape>& inferred = value.type.shape) {
    const auto agree = [](const Dim& a, const Dim& b) { return !a.is_static() || !b.is_static() || a == b; };
    if (!std::ranges::equal(*inferred, x.shape, agree)) {
      fail("its result would be {} in MXNet, not {}", Type::tensor(value.type.dtype, x.shape).to_string(),
           value.type.to_string());
    }
    // Later shapes are spelled in the graph's symbols. In a nested graph, though, one may differ from turn to turn.
    for (std::size_t axis = 0; axis < inferred->size(); ++axis) {
      const Dim& size = (*inferred)[axis];
      if (depth_ > 0 && !size.is_static()) continue;
      if (x.shape[axis].is_static()) net_->note_size(size, x, static_cast<std::int64_t>(axis));
      if (!x.shape[axis].is_static()) x.shape[axis] = size;
    }
    net_->note_sizes(x);
  }
  if (x.constant && x.constant->size() > Net::kSmall && value.uses().size() > 1) x.is_shared = true;
  tensors_[&value] = std::move(x);
}

bool Lowering::is_bound(const Value& value) const { return tensors_.contains(&value) || sequences_.contains(&value); }

}  // namespace nnferry::mxnet::writing

#include "nnferry/formats/torch/write/emit/emitter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "nnferry/analysis/weights.h"
#include "nnferry/formats/torch/write/emit/custom_calls.h"
#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/host.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/registry.h"
#include "nnferry/formats/torch/write/python/tidy.h"
#include "nnferry/graph/element.h"
#include "nnferry/graph/limits.h"

namespace nnferry::pytorch {

namespace {

using Want = Precision::Want;

/// Whether PyTorch widens the operand by itself, to match the other one. It goes by neither if that has no axes.
bool is_promoted(const Node& node, std::size_t slot, const Emitter& emitter) {
  if (!is_any(&node, {"Add", "Sub", "Mul", "Div"})) return false;
  const Value& other = *node.input(1 - slot);
  const bool is_number = other.constant ? other.constant->size() == 1 : emitter.is_on_host(other);
  return emitter.precision().is_precise(other) && other.type.rank() > 0 && !is_number;
}

}  // namespace

Emitter::Emitter(State& state, Diagnostics& diagnostics, DType float_type, const Precision& precision,
                 const CustomCalls& custom)
    : state_(&state),
      diagnostics_(&diagnostics),
      precision_(&precision),
      custom_(&custom),
      facts_{.float_type = float_type} {}

void Emitter::emit(Graph& graph) {
  const Node* outer = node_;
  for (Node& node : graph.nodes()) {
    node_ = &node;
    emit(node);
  }
  node_ = outer;
}

void Emitter::emit(Node& node) {
  const Converter* converter = custom_->converter(node);
  const bool follows_failure = std::ranges::any_of(node.inputs(), [this](const Value* input) {
    return in_doubt_.contains(input) && (input->type.dtype == DType::Undefined || !input->type.shape);
  });
  if (converter == nullptr) {
    report_unconverted(node);
  } else if (!diagnostics_->has_report_on(node)) {
    try {
      if (emit_on_host(*this, node)) return;
      Op op(*this, node, converter->elements);
      converter->convert(op);
      op.check_finished();
      lower_results(node);
      if (!follows_failure) return;
    } catch (const Error& error) {
      if (!follows_failure) diagnostics_->report(node, error.what());
    }
  }
  // The code is lost, but the nodes after this one may have problems of their own to report.
  for (const Value* output : node.outputs()) {
    if (output == nullptr) continue;
    in_doubt_.insert(output);
    objects_.try_emplace(output, py::variable());
  }
}

/// Once and at once, so that the cast stands in the module that makes the value.
void Emitter::lower_results(const Node& node) {
  for (const Value* output : node.outputs()) {
    if (output == nullptr || !precision_->is_precise(*output) || !objects_.contains(output)) continue;
    const auto lowers = [this](const Use& use) { return precision_->wants(*use.node, use.slot) == Want::Lowered; };
    if (std::ranges::any_of(output->uses(), lowers))
      lowered_[output] = described(*output, lowered(*output, objects_[output]));
  }
}

py::Expr Emitter::lowered(const Value& value, const py::Expr& object) {
  return precision_->may_overflow(value) ? helper("saturate", {object, facts_.dtype})
                                         : object.method("to", {facts_.dtype});
}

void Emitter::report_unconverted(const Node& node) {
  const auto is_cut_point = [](const Value* input) {
    return input != nullptr && input->producer() != nullptr && !input->name.empty();
  };
  const auto input = std::ranges::find_if(node.inputs(), is_cut_point);
  if (cut_advice_.empty() && in_doubt_.empty() && input != node.inputs().end()) {
    cut_advice_ = fmt::format(". To convert the part before the first of them, add: --output {}", (*input)->name);
  }
  const bool is_expanded = node.origin->op != node.full_name();
  diagnostics_->report(
      node, is_expanded ? "no converter for the " + node.full_name() + " that it is made of" : "no converter",
      "Supply them with --custom-op: docs/custom-operators.md" + cut_advice_);
}

py::Block Emitter::nested(const std::function<void()>& write) {
  py::Block other = std::exchange(block_, {});
  const std::size_t known = known_dim_order_.size();
  ++depth_;
  const auto leave = [&] {
    --depth_;
    for (; known_dim_order_.size() > known; known_dim_order_.pop_back()) known_dims_.erase(known_dim_order_.back());
    std::swap(block_, other);
  };
  try {
    write();
  } catch (...) {
    leave();
    throw;
  }
  leave();
  return other;
}

void Emitter::add(py::Statement statement) {
  if (node_ != nullptr && node_->origin) statement.origins = {node_->origin};
  block_.push_back(std::move(statement));
}

py::Expr Emitter::local(const py::Expr& value, std::string hint, bool holds_memory) {
  if (value.is_simple()) return value;
  py::Expr variable = py::variable(std::move(hint), holds_memory);
  add(py::assign(variable, value));
  return variable;
}

py::Expr Emitter::described(const Value& value, const py::Expr& object) {
  py::Expr held = local(object);
  if (depth_ == 0 && held.variable() != nullptr) facts_.variables.try_emplace(held.variable(), held, &value.type);
  return held;
}

void Emitter::bind(const Value& value, const py::Expr& object) { objects_[&value] = described(value, object); }

void Emitter::bind_numbers(const Value& value, py::Exprs numbers) { numbers_[&value] = std::move(numbers); }
void Emitter::bind_sizes(const Value& value, const py::Expr& sizes) { sizes_[&value] = local(sizes, "shape", false); }

py::Expr Emitter::object(const Value& value) {
  if (value.constant) return state_->reference(value);
  if (const auto found = objects_.find(&value); found != objects_.end()) return found->second;
  return from_host(value, torch_dtype(value.type.dtype));
}

py::Expr Emitter::from_host(const Value& value, const py::Expr& dtype) {
  const auto tensor_of = [&](const py::Expr& data) {
    return py::torch("tensor", {data, py::kw("dtype", dtype), py::kw("device", device())});
  };
  if (const std::optional<py::Expr> sequence = sizes(value)) return tensor_of(*sequence);
  const std::optional<py::Exprs> items = value.constant ? py::Exprs{saturated(*value.constant, dtype)} : numbers(value);
  if (!items) fail("the value '{}' is never computed", value.name);
  const Ints dims = value.type.static_dims().value_or(Ints{});
  if (items->size() == 1)
    return py::torch("full", {py::ints(dims), items->front(), py::kw("dtype", dtype), py::kw("device", device())});
  const py::Expr flat = tensor_of(py::list(*items));
  return dims.size() == 1 ? flat : flat.method("reshape", py::literals(dims));
}

py::Expr Emitter::operand(const Node& node, std::size_t slot) {
  const Value& value = node.required_input(slot);
  const DType type = value.type.dtype;
  const Want want = precision_->wants(node, slot);
  const bool is_number = value.constant && value.constant->size() == 1 && !value.is_weight &&
                         type == facts_.float_type && !serves_quantization(value);
  if (is_number || is_on_host(value)) return from_host(value, want == Want::Lowered ? facts_.dtype : torch_dtype(type));
  py::Expr held = object(value);
  // `half()` and its kin change every parameter, also one that has another type than the rest.
  if (value.is_weight && type != facts_.float_type) return held.method("to", {torch_dtype(type)});
  if (want == Want::Either || (want == Want::Precise) == precision_->is_precise(value)) return held;
  if (want == Want::Precise) {
    if (type != DType::Float32) return held.method("to", {torch_dtype(type)});
    return is_promoted(node, slot, *this) ? held : helper("full_precision", {held});
  }
  const auto found = lowered_.find(&value);
  return found != lowered_.end() ? found->second : lowered(value, held);
}

py::Expr Emitter::saturated(const Tensor& number, const py::Expr& dtype) const {
  py::Expr literal = element_literals(number)[0];
  const bool is_chosen_later = dtype.variable() != nullptr || dtype.text() == "dtype";
  if (!is_chosen_later || !precision_->is_huge(number)) return literal;
  const double value = number.floats()[0];
  py::Expr limit = py::torch("finfo", {dtype}).attr(value < 0 ? "min" : "max");
  return -std::abs(value) == lowest_finite(number.dtype()) ? limit
                                                           : py::builtin(value < 0 ? "max" : "min", {literal, limit});
}

std::optional<py::Exprs> Emitter::operand_numbers(const Node& node, std::size_t slot) {
  const Value& value = node.required_input(slot);
  if (precision_->is_precise(node) || !precision_->is_limit(node, slot)) return numbers(value);
  // Under autocast, the tensor that it meets may have a lower type than the module.
  for (std::size_t other = 0; other < node.inputs().size() && !node.is("Mul"); ++other) {
    const Value* tensor = node.input(other);
    if (objects_.contains(tensor) && tensor->type.dtype == value.type.dtype)
      return {{saturated(*value.constant, operand(node, other).attr("dtype"))}};
  }
  return {{saturated(*value.constant, facts_.dtype)}};
}

std::optional<py::Exprs> Emitter::numbers(const Value& value) {
  if (const auto found = numbers_.find(&value); found != numbers_.end()) return found->second;
  const DType type = value.type.dtype;
  const bool is_number = is_float(type) || is_integer(type) || type == DType::Bool;
  if (!value.constant || value.is_weight || !is_number || value.constant->size() > limits::kFoldedElements)
    return std::nullopt;
  return element_literals(*value.constant);
}

std::optional<py::Expr> Emitter::sizes(const Value& value) const {
  const auto found = sizes_.find(&value);
  return found == sizes_.end() ? std::nullopt : std::optional(found->second);
}

py::Expr Emitter::number_for(const Dim& dim, const std::function<py::Expr()>& compute) {
  if (const std::optional<std::int64_t> value = dim.value()) return *value;
  std::string key = dim.key();
  if (const auto found = known_dims_.find(key); found != known_dims_.end()) return found->second;
  const std::string name = dim.name();
  py::Expr number = local(compute(), name.empty() ? "n" : name, false);
  if (depth_ == 0 && number.variable() != nullptr)
    facts_.variables.try_emplace(number.variable(), number, nullptr, dim);
  known_dims_[key] = number;
  known_dim_order_.push_back(std::move(key));
  return number;
}

py::Expr Emitter::dtype(DType dtype) {
  return dtype == facts_.float_type && !precision_->is_precise(*node_) ? facts_.dtype : torch_dtype(dtype);
}

py::Expr Emitter::device() { return facts_.device; }

/// A tensor that moves and changes its type with the module. One that has none to follow gets an empty buffer.
py::Expr Emitter::follow(const Graph& graph, std::optional<DType> dtype) {
  if (const std::optional<py::Expr> stored = state_->any_tensor(dtype)) return *stored;
  for (const Value* input : graph.inputs) {
    const Type& type = input->type;
    if (type.is_tensor() && type.dtype != DType::String && type.dtype == dtype.value_or(type.dtype))
      return object(*input);
  }
  return state_->buffer("anchor", Tensor::from_floats(facts_.float_type, {0}, {}));
}

py::Block Emitter::finish(const Graph& graph) {
  py::Block body = std::exchange(block_, {});
  py::remove_unused(body);
  if (facts_.dtype.variable()->reads > 0)
    block_.push_back(py::assign(facts_.dtype, follow(graph, facts_.float_type).attr("dtype")));
  if (facts_.device.variable()->reads > 0)
    block_.push_back(py::assign(facts_.device, follow(graph, std::nullopt).attr("device")));
  body.insert(body.begin(), block_.begin(), block_.end());
  return body;
}

}  // namespace nnferry::pytorch

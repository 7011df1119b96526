#include "nnferry/torch/emitter.h"

#include <algorithm>
#include <utility>

#include "nnferry/graph/element.h"
#include "nnferry/graph/limits.h"
#include "nnferry/torch/custom_calls.h"
#include "nnferry/torch/dtypes.h"
#include "nnferry/torch/host.h"
#include "nnferry/torch/op.h"
#include "nnferry/torch/python/tidy.h"
#include "nnferry/torch/registry.h"

namespace nnferry::pytorch {

Emitter::Emitter(State& state, Diagnostics& diagnostics, DType float_type, const CustomCalls& custom)
    : state_(&state), diagnostics_(&diagnostics), custom_(&custom), facts_{.float_type = float_type} {}

void Emitter::emit(Graph& graph) {
  const std::shared_ptr<const Origin> outer = origin_;
  for (Node& node : graph.nodes()) {
    origin_ = node.origin;
    emit(node);
  }
  origin_ = outer;
}

void Emitter::emit(Node& node) {
  const Converter* converter = custom_->converter(node);
  const bool follows_failure = std::ranges::any_of(node.inputs(), [this](const Value* input) {
    return in_doubt_.contains(input) && (input->type.kind == Type::Kind::Unknown || !input->type.shape);
  });
  if (converter == nullptr) {
    report_unconverted(node);
  } else if (!diagnostics_->has_report_on(node)) {
    try {
      if (emit_on_host(*this, node)) return;
      Op op(*this, node, converter->elements);
      converter->convert(op);
      op.check_finished();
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
  if (origin_) statement.origins = {origin_};
  block_.push_back(std::move(statement));
}

py::Expr Emitter::local(const py::Expr& value, std::string hint, bool holds_memory) {
  if (value.is_simple()) return value;
  py::Expr variable = py::variable(std::move(hint), holds_memory);
  add(py::assign(variable, value));
  return variable;
}

void Emitter::bind(const Value& value, const py::Expr& object) {
  const py::Expr& held = objects_[&value] = local(object);
  if (depth_ == 0 && held.variable() != nullptr) facts_.variables.try_emplace(held.variable(), held, &value.type);
}

void Emitter::bind_numbers(const Value& value, py::Exprs numbers) { numbers_[&value] = std::move(numbers); }
void Emitter::bind_sizes(const Value& value, const py::Expr& sizes) { sizes_[&value] = local(sizes, "shape", false); }

py::Expr Emitter::object(const Value& value) {
  if (value.constant) return state_->reference(value);
  if (const auto found = objects_.find(&value); found != objects_.end()) return found->second;
  const auto tensor_of = [&](const py::Expr& data) {
    return py::torch("tensor", {data, py::kw("dtype", dtype(value.type.dtype)), py::kw("device", device())});
  };
  if (const std::optional<py::Expr> sequence = sizes(value)) return tensor_of(*sequence);
  const auto found = numbers_.find(&value);
  if (found == numbers_.end()) fail("the value '{}' is never computed", value.name);
  const Ints dims = value.type.static_dims().value_or(Ints{});
  if (found->second.size() == 1) {
    return py::torch("full", {py::ints(dims), found->second[0], py::kw("dtype", dtype(value.type.dtype)),
                              py::kw("device", device())});
  }
  const py::Expr flat = tensor_of(py::list(found->second));
  return dims.size() == 1 ? flat : flat.method("reshape", py::literals(dims));
}

std::optional<py::Exprs> Emitter::numbers(const Value& value) {
  if (const auto found = numbers_.find(&value); found != numbers_.end()) return found->second;
  const DType type = value.type.dtype;
  const bool is_number = is_float(type) || is_integer(type) || type == DType::Bool;
  if (!value.constant || value.is_weight || !is_number || value.constant->size() > limits::kFoldedElements)
    return std::nullopt;
  // The usual mask value must stay finite when the module is made `half()`.
  if (type == facts_.float_type && value.constant->size() == 1 && value.constant->floats()[0] == lowest_finite(type)) {
    return {{py::torch("finfo", {dtype(type)}).attr("min")}};
  }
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

py::Expr Emitter::dtype(DType dtype) { return dtype == facts_.float_type ? facts_.dtype : torch_dtype(dtype); }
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

#include "nnferry/formats/tflite/read/translator.h"

#include <algorithm>

#include "nnferry/convert/stand_in.h"
#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/graph/limits.h"

namespace nnferry::tflite {
namespace {

constexpr std::string_view kCustomDomain = "tflite";

const Subgraph& graph_at(const Program& program, std::int64_t index) {
  if (index < 0 || index >= std::ssize(program.graphs)) fail("it refers to graph {}, which the file lacks", index);
  return program.graphs[index];
}

/// The ONNX operator that stands for one which the user supplies or renames.
std::optional<std::string> users_name(const std::string& type, const ReadOptions& options) {
  for (const std::string& name : options.supplied_ops) {
    if (name == type || name.ends_with("::" + type)) return name;
  }
  const auto renamed = options.renamed_ops.find(type);
  if (renamed == options.renamed_ops.end()) return std::nullopt;
  return renamed->second.find("::") == std::string::npos ? fmt::format("{}::{}", kCustomDomain, renamed->second)
                                                         : renamed->second;
}

}  // namespace

std::vector<Held> Translator::call(std::int64_t graph, const std::vector<Held>& arguments) {
  Frame frame(*this, graph);
  if (arguments.size() != frame.graph().inputs.size())
    fail("it gives its graph another number of operands than that takes");
  for (std::size_t i = 0; i < arguments.size(); ++i) frame.bind(frame.graph().inputs[i], arguments[i]);
  frame.run();
  std::vector<Held> results;
  for (const TensorId id : frame.graph().outputs) {
    const Held& held = frame.held(id);
    if (held.imaginary != nullptr) fail("complex numbers pass through it");
    results.push_back(held.value != nullptr ? Held{.value = frame.stored(id, {}).value()} : held);
  }
  return results;
}

void Translator::finish(Model& model) {
  states_.finish(model);
  std::ranges::move(diagnostics_.problems(), std::back_inserter(model.problems));
  for_each_graph(*graph_, [](Graph& each) {
    for (Value& value : each.values()) {
      value.elements.reset();  // The writers' symbols are not ours.
      if (value.uses().empty()) value.constant.reset();
    }
  });
}

Frame::Frame(Translator& translator, std::int64_t graph)
    : translator_(&translator), graph_(&graph_at(translator.program(), graph)) {
  if (translator.depth_ >= limits::kNesting) fail("its graphs nest deeper than {}", limits::kNesting);
  translator.operations_run_ += 1 + graph_->operations.size() + (graph_->tensors.size() / 4);
  if (translator.operations_run_ > limits::kExpandedNodes)
    fail("the model expands to more than {} nodes", limits::kExpandedNodes);
  is_image_ = find_images(*graph_);
  is_pinned_.resize(graph_->tensors.size());
  held_.resize(graph_->tensors.size());
  views_.resize(graph_->tensors.size());
  ++translator.depth_;
}

const Held& Frame::held(TensorId id) {
  const TensorInfo& info = graph_->tensors[id];
  if (!info.problem.empty()) fail("its tensor '{}' {}", printable(info.name), info.problem);
  if (!held_[id].is_there() && info.constant) held_[id].constant = &info;
  if (!held_[id].is_there()) fail("it reads '{}', which nothing computes", printable(info.name));
  return held_[id];
}

void Frame::bind(TensorId id, Held held) {
  if (is_pinned_[id]) return;
  if (held.value != nullptr && held.value->name.empty()) held.value->name = graph_->tensors[id].name;
  held_[id] = std::move(held);
  views_[id].clear();
}

void Frame::pin(TensorId id, Held held) {
  bind(id, std::move(held));
  is_pinned_[id] = true;
}

std::optional<Shape> Frame::dims(TensorId id) {
  const Held& found = held(id);
  if (found.constant != nullptr) return Type::of(found.constant->constant.value()).shape;
  std::optional<Shape> shape = found.value != nullptr ? found.value->type.shape : std::nullopt;
  if (shape && found.is_first && shape->size() > 2) std::rotate(shape->begin() + 1, shape->begin() + 2, shape->end());
  return shape;
}

Term Frame::cached(TensorId id, const Ints& key, const std::function<Term()>& make) {
  const auto found = views_[id].find(key);
  return found != views_[id].end() ? found->second : views_[id].emplace(key, make()).first->second;
}

// The keys start with a negative number, which no order of axes does.
Term Frame::stored(TensorId id, const Form& form) {
  return cached(id, {form.is_imaginary ? -2 : -1, form.is_first ? form.rank : -1},
                [&] { return view(id, form, false); });
}

Term Frame::real(TensorId id, const Form& form) {
  if (!graph_->tensors[id].is_quantized()) return stored(id, form);
  return cached(id, {-3, form.is_first ? form.rank : -1}, [&] { return view(id, form, true); });
}

Term Frame::view(TensorId id, const Form& form, bool is_real) {
  const Held& found = held(id);
  Builder& b = translator_->builder();
  if (!found.handle.empty()) fail("it takes a variable's handle for a tensor");
  const std::optional<Shape> shape = dims(id);
  const std::int64_t own = shape ? std::ssize(*shape) : 0;
  const std::int64_t rank = std::max(form.rank, own);
  if (form.is_first && !shape) throw UnknownShape("it needs the rank of its operand");
  const bool is_turned = form.is_first && (own == rank || product(*shape) != 1);
  Term result;
  if (found.constant != nullptr) {
    result = constant_term(b, is_turned ? permuted(*found.constant, channels_first(iota(rank))) : *found.constant,
                           is_real || found.is_widened);
  } else if (is_real) {
    Quantization quantization = graph_->tensors[id].quantization;
    const Ints order = channels_first(iota(rank));
    if (is_turned) quantization.axis = std::ranges::find(order, quantization.axis + rank - own) - order.begin();
    result = dequantized(stored(id, form), quantization);
  } else {
    result = {b, form.is_imaginary && found.imaginary != nullptr ? found.imaginary : found.value};
    const bool is_ready = found.is_first && is_turned && own == rank;
    const bool is_one_number = shape && own > 0 && product({shape->begin() + 1, shape->end()}) == 1;
    if (found.is_first && !is_ready && !is_one_number) result = result.move_axis(1, -1);
    if (is_turned && !is_ready) result = result.unsqueeze(iota(rank - own)).transpose(channels_first(iota(rank)));
  }
  return result;
}

void Frame::run() {
  const std::shared_ptr<const Origin> outer = translator_->builder().set_origin(nullptr);
  for (const Operation& operation : graph_->operations) run(operation);
  translator_->builder().set_origin(outer);
}

void Frame::run(const Operation& operation) {
  auto origin = std::make_shared<Origin>(Origin{.op = operation.type});
  for (const TensorId id : operation.inputs) origin->inputs.push_back(id < 0 ? "" : graph_->tensors[id].name);
  for (const TensorId id : operation.outputs) origin->outputs.push_back(graph_->tensors[id].name);
  origin->name = origin->outputs.empty() ? operation.type : origin->outputs.front();
  Builder& b = translator_->builder();
  b.set_origin(origin);
  const auto stand_in = [&](std::string reason, std::string advice, bool may_follow) {
    b.set_origin(origin);
    if (operation.outputs.empty()) {
      Node node(*translator_->graph_, "", operation.type);
      node.origin = origin;
      translator_->diagnostics_.report(node, reason, advice);
    }
    Attributes problem{{"reason", std::move(reason)}, {"advice", std::move(advice)}};
    if (may_follow && reads_stand_in(operation)) problem.set("follows", std::int64_t{1});
    add_opaque(operation, kStandIn, std::move(problem));
  };
  try {
    if (const std::optional<std::string> name = users_name(operation.type, translator_->options())) {
      add_opaque(operation, *name, operation.options);
    } else if (registered<Converters>().find(operation.type) != nullptr) {
      convert(operation);
    } else {
      stand_in(operation.type.starts_with("Flex") ? "it is one of TensorFlow's own" : "no converter",
               "Cut the model before it with --output, or supply it with --custom-op tflite::NAME=MODULE:FUNCTION",
               false);
    }
  } catch (const Misfit& error) {
    stand_in(error.what(), "", true);
  } catch (const UnknownShape& error) {
    stand_in(error.what(), "Give the inputs' sizes with --input NAME:DIMS", true);
  } catch (const Error& error) {
    stand_in(error.what(), "", false);
  }
}

void Frame::convert(const Operation& operation) {
  const Converter& converter = *registered<Converters>().find(operation.type);
  const auto results_for = [&](bool is_imaginary) {
    Op op(*this, operation, converter, is_imaginary);
    converter.convert(op);
    return op.finish();
  };
  std::vector<Held> results = results_for(false);
  const auto is_complex = [&](TensorId id) { return id >= 0 && held_[id].imaginary != nullptr; };
  if (converter.elements == Elements::Moved && std::ranges::any_of(operation.inputs, is_complex)) {
    for (std::size_t i = 0; const Held& other : results_for(true)) results[i++].imaginary = other.value;
  }
  for (std::size_t i = 0; i < results.size(); ++i) bind(operation.outputs[i], results[i]);
}

void Frame::add_opaque(const Operation& operation, std::string_view name, Attributes attributes) {
  Values inputs;
  for (const TensorId id : operation.inputs) {
    inputs.push_back(id < 0 ? nullptr : name == kStandIn ? held_[id].value : stored(id, {}).value());
  }
  std::vector<Type> types;
  for (const TensorId id : operation.outputs) {
    Type& type = types.emplace_back(graph_->tensors[id].type());
    // The recorded sizes come from the recorded inputs.
    if (type.shape && !translator_->options().inputs.empty()) type.shape = unknown_shape(std::ssize(*type.shape));
  }
  const Values outputs = translator_->builder().opaque(name, inputs, std::move(attributes), types);
  for (std::size_t i = 0; i < outputs.size(); ++i) bind(operation.outputs[i], {.value = outputs[i]});
}

bool Frame::reads_stand_in(const Operation& operation) const {
  return std::ranges::any_of(operation.inputs, [&](TensorId id) {
    return id >= 0 && held_[id].value != nullptr && is(held_[id].value->producer(), kStandIn);
  });
}

}  // namespace nnferry::tflite

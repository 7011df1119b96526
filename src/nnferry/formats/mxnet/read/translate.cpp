#include "nnferry/formats/mxnet/read/translate.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/analysis/inference.h"
#include "nnferry/formats/mxnet/read/input_types.h"
#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/scopes.h"
#include "nnferry/graph/diagnostics.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry::mxnet::reading {
namespace {

/// Gluon stores a block's constants, such as anchors, beside its parameters. Their initializer's name tells them.
bool is_gluon_constant(const SymbolNode& node) {
  return node.is_variable() && node.annotations.text("__init__", "").starts_with("Constant_");
}

/// What a node has become.
struct Converted {
  Terms outputs;
  Strings names;
  Ints open_axes;  ///< See `Op::leave_open`.
  /// It failed, or comes after a node that did. Later nodes are still tried, for the faults of their own.
  bool is_in_doubt = false;
};

class Translator {
 public:
  Translator(const Symbol& symbol, const Params& params, Plan plan)
      : symbol_(&symbol),
        params_(&params),
        plan_(std::move(plan)),
        scopes_(symbol, params),
        converted_(symbol.nodes.size()) {
    builder_.assume_no_empty_tensors();
  }

  void run(Model& model) {
    for (const Plan::Input& input : plan_.inputs) {
      const std::string& name = symbol_->nodes[input.node].name;
      converted_[input.node] = {{Term(builder_, graph_->inputs.emplace_back(graph_->add_value(name, input.type)))},
                                {name}};
    }
    model.source_operators.clear();
    for (std::size_t place = 0; place < symbol_->nodes.size(); ++place) {
      const SymbolNode& node = symbol_->nodes[place];
      if (!plan_.is_needed[place] || !converted_[place].outputs.empty()) continue;
      if (node.is_variable()) {
        converted_[place] = {{stored_term(builder_, params_->at(node.name), node.name)}, {node.name}};
      } else {
        ++model.source_operators[node.op];
        convert(node, converted_[place]);
      }
    }
    if (model.source_operators.empty()) model.source_operators["null"] = plan_.outputs.size();
    finish_graph();
    model.graph = graph_;
    model.problems = diagnostics_.problems();
  }

  [[nodiscard]] bool lacked_shapes() const { return lacked_shapes_; }

 private:
  void convert(const SymbolNode& node, Converted& result) {
    const auto origin = std::make_shared<Origin>(Origin{.name = node.name, .op = node.op, .scope = scopes_.of(node)});
    builder_.set_origin(origin);
    const std::vector<Entry> entries = live_inputs(node);
    const bool follows_fault =
        std::ranges::any_of(entries, [&](const Entry& entry) { return converted_[entry.node].is_in_doubt; });
    result.is_in_doubt = true;
    const Converter* converter = registered<Converters>().find(node.op);
    if (converter == nullptr) return report(origin, "it has no converter", cut_advice(entries, follows_fault));
    try {
      Op op(node, inputs_of(entries, *origin), builder_, symbol_->has_numpy_shapes);
      const Ints open_axes = pass_open_axes(entries, *converter);
      converter->convert(op);
      result = {op.results(), {}, op.open_axes().empty() ? open_axes : op.open_axes(), follows_fault};
      name_results(op, *origin, result);
      op.finish();
    } catch (const Misfit& error) {
      if (!follows_fault) report(origin, error.what());  // After a fault, the types are guesses.
    } catch (const UnknownShape& error) {
      if (follows_fault) return;
      lacked_shapes_ = true;
      report(origin, error.what(), shape_advice());
    } catch (const Error& error) {
      report(origin, error.what());
    }
  }

  Terms inputs_of(const std::vector<Entry>& entries, Origin& origin) {
    Terms inputs;
    for (const Entry& entry : entries) {
      const Converted& source = converted_[entry.node];
      const bool is_there = entry.output < source.outputs.size();
      if (!is_there && !source.is_in_doubt) {
        fail("it reads output {} of {}, which inference does not give", entry.output, symbol_->nodes[entry.node].name);
      }
      inputs.push_back(is_there ? source.outputs[entry.output]
                                : Term(builder_, graph_->add_value({}, Type::tensor(DType::Float32))));
      origin.inputs.push_back(is_there ? source.names[entry.output] : "");
    }
    return inputs;
  }

  /// A value with open axes is right only where it is broadcast. Returns the axes that stay open in the result.
  [[nodiscard]] Ints pass_open_axes(const std::vector<Entry>& entries, const Converter& converter) const {
    std::optional<Ints> kept;
    for (std::size_t slot = 0; slot < entries.size(); ++slot) {
      const Ints& open = converted_[entries[slot].node].open_axes;
      const char role = converter.role(slot);
      if (role == 'e' || (role == 'r' && open == Ints{0})) {
        if (!kept) kept = open;
        std::erase_if(*kept, [&](std::int64_t axis) { return std::ranges::count(open, axis) == 0; });
      } else if (!open.empty() && (role != 's' || open != Ints{1})) {
        fail("the shape of {} is not given in full", symbol_->nodes[entries[slot].node].name);
      }
    }
    return kept.value_or(Ints{});
  }

  static void name_results(const Op& op, Origin& origin, Converted& result) {
    for (const Term& output : op.results()) {
      result.names.push_back(op.result_name(result.names.size()));
      if (output.value()->name.empty()) output.value()->name = result.names.back();
    }
    origin.outputs = result.names;
  }

  void finish_graph() {
    std::map<std::string, Entry> owners;
    for (const Plan::Input& input : plan_.inputs) owners[symbol_->nodes[input.node].name] = {input.node};
    for (const auto& [entry, given_name] : plan_.outputs) {
      const Converted& source = converted_[entry.node];
      const std::string node = printable(symbol_->nodes[entry.node].name);
      if (source.is_in_doubt) continue;
      if (entry.output >= source.outputs.size()) fail("inference gives no output {} of {}", entry.output, node);
      if (!source.open_axes.empty()) fail("the shape of {} is not given in full", node);
      // Nodes may share a name, which outputs may not.
      const std::string& stem = given_name.empty() ? source.names[entry.output] : given_name;
      std::string name = stem;
      while (owners.try_emplace(name, entry).first->second != entry)
        name = fmt::format("{}_{}", name, graph_->outputs().size());
      graph_->add_output(source.outputs[entry.output].value(), {name, {}});
    }
    if (!diagnostics_.empty()) return;
    remove_dead_nodes(*graph_);
    for (std::size_t place = 0; place < symbol_->nodes.size(); ++place) {
      if (is_gluon_constant(symbol_->nodes[place]) && !converted_[place].outputs.empty())
        converted_[place].outputs[0].value()->is_weight = false;
    }
    for (Value& value : graph_->values()) {
      if (value.uses().empty()) value.constant.reset();
    }
  }

  [[nodiscard]] std::string cut_advice(const std::vector<Entry>& entries, bool follows_fault) const {
    Strings options;
    for (const Entry& entry : entries) {
      const Converted& source = converted_[entry.node];
      if (follows_fault || symbol_->nodes[entry.node].is_variable() || entry.output >= source.names.size()) continue;
      options.push_back("--output " + source.names[entry.output]);
    }
    return options.empty() ? "" : fmt::format("Cut the model before it with {}", fmt::join(options, " "));
  }

  [[nodiscard]] std::string shape_advice() const {
    Strings unranked;
    Strings unsized;
    for (const Value* input : graph_->inputs) {
      if (!input->type.static_dims())
        (input->type.shape ? unsized : unranked).push_back("--input " + input->name + ":DIMS");
    }
    if (!unranked.empty())
      return fmt::format("Give the shapes with {}; a name in DIMS stays free", fmt::join(unranked, " "));
    return unsized.empty() ? "" : fmt::format("Give the sizes with {}", fmt::join(unsized, " "));
  }

  void report(const std::shared_ptr<const Origin>& origin, std::string reason, std::string advice = {}) {
    Node stand_in(*graph_, "", origin->op);
    stand_in.origin = origin;
    diagnostics_.report(stand_in, std::move(reason), std::move(advice));
  }

  const Symbol* symbol_;
  const Params* params_;
  Plan plan_;
  Scopes scopes_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Inference inference_;
  Builder builder_{*graph_, nullptr, nullptr, &inference_};
  std::vector<Converted> converted_;
  Diagnostics diagnostics_;
  bool lacked_shapes_ = false;
};

}  // namespace

void translate(const Symbol& symbol, const Params& params, const ReadOptions& options, Model& model) {
  Plan plan = make_plan(symbol, params, options.outputs);
  check_weights(symbol, params, plan, options.inputs);
  for (const Annotations trusted : {Annotations::RankOnly, Annotations::AllButBatch, Annotations::All}) {
    infer_input_types(plan, symbol, params, options, trusted);
    Translator translator(symbol, params, plan);
    translator.run(model);
    if (!translator.lacked_shapes()) return;
  }
}

}  // namespace nnferry::mxnet::reading

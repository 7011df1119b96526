#include "nnferry/api/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/analysis/costs.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/text.h"
#include "nnferry/passes/normalize/typing.h"

namespace nnferry {
namespace {

using Json = nlohmann::ordered_json;

ValueReport describe_value(const std::string& name, const Type& type) {
  ValueReport report{name, type.to_string(), type.is_tensor() ? std::string(name_of(type.dtype)) : ""};
  if (!type.shape) return report;
  report.shape.emplace();
  for (const Dim& dim : *type.shape) report.shape->push_back(dim.to_string());
  return report;
}

void count_contents(Graph& graph, Report& report) {
  const auto add = [&](const Tensor& tensor) {
    ++report.tensor_count;
    report.weight_bytes += tensor.bytes()->size();
  };
  for_each_graph(graph, [&](const Graph& each) {
    for (const Value& value : each.values()) {
      if (value.constant) add(*value.constant);
    }
    for (const Node& node : each.nodes()) {
      for (const Attribute& attribute : node.attributes) {
        if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) add(*tensor);
      }
    }
  });
}

using Types = std::unordered_map<std::string_view, const Type*>;

/// A line for each node of the source, which a reader may have made several of.
void list_nodes(const Graph& graph, int depth, std::unordered_set<const Origin*>& listed,
                std::vector<NodeReport>& nodes) {
  Types types;
  for (const Value& value : graph.values()) {
    const auto [entry, is_new] = types.try_emplace(value.name, &value.type);
    if (!is_new && !value.uses().empty()) entry->second = &value.type;
  }
  for (std::size_t slot = 0; const Port& port : graph.ports()) {
    if (const Value* output = graph.outputs()[slot++]) types.try_emplace(port.name, &output->type);
  }
  for (const Node& node : graph.nodes()) {
    if (node.origin && listed.insert(node.origin.get()).second) {
      NodeReport& report =
          nodes.emplace_back(NodeReport{node.origin->name, node.origin->op, node.origin->inputs, {}, depth});
      for (const std::string& name : node.origin->outputs) {
        if (!name.empty() && types.contains(name)) report.outputs.push_back(describe_value(name, *types[name]));
      }
    }
    for (const Graph* inner : node.subgraphs()) list_nodes(*inner, depth + 1, listed, nodes);
  }
}

void describe_contents(const Model& source, bool lists_nodes, Report& report) {
  Model model = clone(source);
  if (const auto graph = model.problems.empty() ? infer_types(model).normalized.graph : nullptr) {
    report.parameters = count_parameters(*graph);
    report.multiply_adds = count_text(multiply_adds(*graph));
  } else {
    report.parameters = count_parameters(*model.graph);
  }
  if (!lists_nodes) return;
  model = clone(source);
  if (model.source_operators.empty()) infer_types(model, true);
  std::unordered_set<const Origin*> listed;
  list_nodes(*model.graph, 0, listed, report.nodes.emplace());
}

std::string value_table(const std::vector<ValueReport>& values) {
  std::vector<Strings> rows;
  for (const ValueReport& value : values) rows.push_back({printable(value.name), printable(value.type)});
  return tabulate(rows);
}

Json count_json(const std::string& count) {
  const Json number = Json::parse(count, nullptr, false);
  return number.is_number_integer() ? number : count.empty() ? Json() : Json(count);
}

std::string readable_count(const std::string& count) {
  const Json number = count_json(count);
  if (number.is_number()) return fmt::format("{}", fmt::group_digits(number.get<std::int64_t>()));
  return count.empty() ? "?" : printable(count);
}

std::string node_lines(const std::vector<NodeReport>& nodes) {
  std::string text;
  for (const NodeReport& node : nodes) {
    Strings outputs;
    for (const ValueReport& output : node.outputs) outputs.push_back(output.name + ' ' + output.type);
    const std::string line = fmt::format("{} = {}({}){}{}", fmt::join(outputs, ", "), node.op,
                                         fmt::join(node.inputs, ", "), node.name.empty() ? "" : "  # ", node.name);
    text += fmt::format("{:{}}{}\n", "", 2 + (2 * node.depth), printable(line));
  }
  return text;
}

void add_module_rows(const ModuleReport& module, std::size_t depth, std::vector<Strings>& rows) {
  constexpr std::size_t kMostOutputs = 3;
  std::string head = std::string(2 * depth, ' ') + (depth > 0 ? module.name + ": " : "");
  head += module.repeats > 1 ? fmt::format("{} x {}", module.repeats, module.type) : module.type;
  Strings outputs = module.outputs;
  if (outputs.size() > kMostOutputs) {
    outputs.resize(kMostOutputs);
    outputs.back() = fmt::format("and {} more", module.outputs.size() - kMostOutputs + 1);
  }
  rows.push_back({printable(head), readable_count(std::to_string(module.parameters)),
                  readable_count(module.multiply_adds), printable(fmt::format("{}", fmt::join(outputs, ", ")))});
  for (const ModuleReport& child : module.children) add_module_rows(child, depth + 1, rows);
}

Json module_json(const ModuleReport& module) {
  Json children = Json::array();
  for (const ModuleReport& child : module.children) children.push_back(module_json(child));
  return {{"name", module.name},
          {"type", module.type},
          {"repeats", module.repeats},
          {"outputs", module.outputs},
          {"parameters", module.parameters},
          {"multiply_adds", count_json(module.multiply_adds)},
          {"children", children}};
}

Json values_json(const std::vector<ValueReport>& values) {
  Json list = Json::array();
  for (const ValueReport& value : values) {
    Json shape = value.shape ? Json::array() : Json();
    for (const std::string& dim : value.shape.value_or(Strings{})) shape.push_back(count_json(dim));
    list.push_back({{"name", value.name},
                    {"type", value.type},
                    {"dtype", value.dtype.empty() ? Json() : Json(value.dtype)},
                    {"shape", shape}});
  }
  return list;
}

}  // namespace

Report describe_source(const Model& model, bool lists_nodes) {
  Report report{.format = model.format, .producer = model.producer, .ir_version = model.ir_version};
  if (!model.producer_version.empty()) report.producer += ' ' + model.producer_version;
  for (const auto& [domain, version] : model.opsets) report.opsets[domain.empty() ? "ai.onnx" : domain] = version;
  for (const Value* input : model.graph->inputs) report.inputs.push_back(describe_value(input->name, input->type));
  count_contents(*model.graph, report);
  for (const Function& function : model.functions) count_contents(*function.body, report);
  report.operators = count_operators(model);
  for (const auto& [key, value] : model.metadata) report.metadata[key] = value;
  describe_contents(model, lists_nodes, report);
  if (!model.source_operators.empty()) {
    report.operators = model.source_operators;
    report.opsets.clear();
    report.ir_version = 0;
  }
  return report;
}

std::vector<ValueReport> describe_outputs(const Graph& graph) {
  std::vector<ValueReport> outputs;
  for (std::size_t i = 0; const Port& port : graph.ports()) {
    const Value* value = graph.outputs()[i++];
    const bool is_inferred = value != nullptr && (value->type.shape || value->type.element);
    outputs.push_back(describe_value(
        port.name, is_inferred || (value != nullptr && !port.declared.shape) ? value->type : port.declared));
  }
  return outputs;
}

std::string to_text(const Report& report) {
  Strings opsets;
  for (const auto& [domain, version] : report.opsets)
    opsets.push_back(fmt::format("{} {}", printable(domain), version));
  std::vector<std::pair<std::string, std::size_t>> counts(report.operators.begin(), report.operators.end());
  std::ranges::stable_sort(counts, std::greater(), [](const auto& entry) { return entry.second; });
  std::vector<Strings> operators;
  for (const auto& [op, count] : counts) operators.push_back({printable(op), std::to_string(count)});
  std::vector<Strings> metadata;
  for (const auto& [key, value] : report.metadata) {
    // Such as a thousand labels. The JSON has them all.
    const auto lines = std::ranges::count(value, '\n') + (value.ends_with('\n') ? 0 : 1);
    metadata.push_back({printable(key), lines > 3 ? fmt::format("{}, ... ({} lines)",
                                                                printable(value.substr(0, value.find('\n'))), lines)
                                                  : printable(value)});
  }

  std::string text = fmt::format("format:    {}", report.format);
  text += report.ir_version > 0 ? fmt::format(", IR version {}\n", report.ir_version) : "\n";
  text += fmt::format("producer:  {}\n", report.producer.empty() ? "not recorded" : printable(report.producer));
  if (!opsets.empty()) text += fmt::format("opsets:    {}\n", fmt::join(opsets, ", "));
  text += fmt::format("weights:   {} in {} tensors\n", readable_size(report.weight_bytes), report.tensor_count);
  text += fmt::format("cost:      {} parameters, {}\n", fmt::group_digits(report.parameters),
                      report.multiply_adds.empty() ? "multiply-adds that depend on sizes or data"
                                                   : readable_count(report.multiply_adds) + " multiply-adds");
  if (!metadata.empty()) text += "metadata:\n" + tabulate(metadata);
  text += "inputs:\n" + value_table(report.inputs) + "outputs:\n" + value_table(report.outputs) + "operators:\n" +
          tabulate(operators);
  if (report.nodes) text += "nodes:\n" + node_lines(*report.nodes);
  if (report.modules) {
    std::vector<Strings> rows{{"", "parameters", "multiply-adds", "outputs"}};
    add_module_rows(*report.modules, 0, rows);
    text += "modules:\n" + tabulate(rows);
  }
  if (report.problems.empty()) return text + fmt::format("to {}: converts\n", report.target);
  return text + fmt::format("to {}: refused\n{}\n", report.target, describe(report.problems));
}

std::string to_json(const Report& report) {
  Json problems = Json::array();
  for (const Problem& problem : report.problems) {
    problems.push_back({{"operator", problem.op},
                        {"version", problem.version},
                        {"count", problem.count},
                        {"nodes", problem.nodes},
                        {"reason", problem.reason},
                        {"advice", problem.advice}});
  }
  Json json{{"format", report.format},
            {"ir_version", report.ir_version},
            {"producer", report.producer},
            {"opsets", report.opsets},
            {"inputs", values_json(report.inputs)},
            {"outputs", values_json(report.outputs)},
            {"operators", report.operators},
            {"tensor_count", report.tensor_count},
            {"weight_bytes", report.weight_bytes},
            {"parameters", report.parameters},
            {"multiply_adds", count_json(report.multiply_adds)},
            {"metadata", report.metadata},
            {"target", report.target},
            {"problems", problems}};
  if (report.nodes) {
    Json& nodes = json["nodes"] = Json::array();
    for (const NodeReport& node : *report.nodes) {
      nodes.push_back({{"name", node.name},
                       {"operator", node.op},
                       {"inputs", node.inputs},
                       {"outputs", values_json(node.outputs)},
                       {"depth", node.depth}});
    }
  }
  if (report.modules) json["tree"] = module_json(*report.modules);
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace nnferry

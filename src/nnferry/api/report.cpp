#include "nnferry/api/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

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
      ++report.operators[node.full_name()];
      for (const Attribute& attribute : node.attributes) {
        if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) add(*tensor);
      }
    }
  });
}

std::string readable_size(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} bytes", bytes);
  auto size = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGT";
  for (; size >= 1000 && prefixes.size() > 1; prefixes.remove_prefix(1)) size /= 1000;
  return fmt::format("{:.1f} {}B", size, prefixes[0]);
}

std::string table(const std::vector<std::pair<std::string, std::string>>& rows) {
  std::size_t width = 0;
  for (const auto& row : rows) width = std::max(width, row.first.size());
  std::string text;
  for (const auto& [left, right] : rows) text += fmt::format("  {:{}}  {}\n", left, width, right);
  return text;
}

std::string value_table(const std::vector<ValueReport>& values) {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const ValueReport& value : values) rows.emplace_back(printable(value.name), printable(value.type));
  return table(rows);
}

Json values_json(const std::vector<ValueReport>& values) {
  Json list = Json::array();
  for (const ValueReport& value : values) {
    Json shape = value.shape ? Json::array() : Json();
    for (const std::string& dim : value.shape.value_or(Strings{})) {
      const Json number = Json::parse(dim, nullptr, false);
      shape.push_back(number.is_number_integer() ? number : Json(dim));
    }
    list.push_back({{"name", value.name},
                    {"type", value.type},
                    {"dtype", value.dtype.empty() ? Json() : Json(value.dtype)},
                    {"shape", shape}});
  }
  return list;
}

}  // namespace

Report describe_source(const Model& model) {
  Report report{.format = model.format, .producer = model.producer, .ir_version = model.ir_version};
  if (!model.producer_version.empty()) report.producer += ' ' + model.producer_version;
  for (const auto& [domain, version] : model.opsets) report.opsets[domain.empty() ? "ai.onnx" : domain] = version;
  for (const Value* input : model.graph->inputs) report.inputs.push_back(describe_value(input->name, input->type));
  count_contents(*model.graph, report);
  for (const Function& function : model.functions) count_contents(*function.body, report);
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
  std::vector<std::pair<std::string, std::string>> operators;
  for (const auto& [op, count] : counts) operators.emplace_back(printable(op), std::to_string(count));

  std::string text = fmt::format("format:    {}", report.format);
  text += report.ir_version > 0 ? fmt::format(", IR version {}\n", report.ir_version) : "\n";
  text += fmt::format("producer:  {}\n", report.producer.empty() ? "not recorded" : printable(report.producer));
  if (!opsets.empty()) text += fmt::format("opsets:    {}\n", fmt::join(opsets, ", "));
  text += fmt::format("weights:   {} in {} tensors\n", readable_size(report.weight_bytes), report.tensor_count);
  text += "inputs:\n" + value_table(report.inputs) + "outputs:\n" + value_table(report.outputs) + "operators:\n" +
          table(operators);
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
  const Json json{{"format", report.format},
                  {"ir_version", report.ir_version},
                  {"producer", report.producer},
                  {"opsets", report.opsets},
                  {"inputs", values_json(report.inputs)},
                  {"outputs", values_json(report.outputs)},
                  {"operators", report.operators},
                  {"tensor_count", report.tensor_count},
                  {"weight_bytes", report.weight_bytes},
                  {"target", report.target},
                  {"problems", problems}};
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace nnferry

#include "nnferry/cases/family.h"

#include <algorithm>

#include "nnferry/cases/data.h"
#include "nnferry/formats/onnx/write/encoder.h"
#include "nnferry/formats/onnx/write/versions.h"
#include "nnferry/graph/clone.h"
#include "nnferry/schema/bodies.h"
#include "nnferry/schema/schema.h"

namespace nnferry::cases {
namespace {

constexpr std::size_t kLongestName = 255;

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

void set_opset(onnx::ModelProto& model, const std::string& domain, int version) {
  auto& imports = *model.mutable_opset_import();
  const auto found = std::ranges::find(imports, domain, [](const auto& each) { return domain_of(each.domain()); });
  onnx::OperatorSetIdProto& import = found != imports.end() ? *found : *imports.Add();
  if (!import.has_domain()) import.set_domain(domain);
  import.set_version(version);
}

/// That of the ONNX release which brought the newest of the model's opsets.
int ir_version_for(const onnx::ModelProto& model) {
  constexpr int kFirstWithOpsets = 3;
  constexpr int kFirstOpsetOfVersion4 = 9;
  int version = model.graph().initializer().empty() ? kFirstWithOpsets : onnx_format::kLowestIrVersion;
  if (!model.functions().empty()) version = onnx_format::kIrVersionOfFunctions;
  for (const auto& [domain, opset] : schema::read_opsets(model.opset_import())) {
    const int needed = onnx_format::ir_version_of(domain, opset);
    if (needed > onnx_format::kLowestIrVersion || (domain.empty() && opset >= kFirstOpsetOfVersion4)) {
      version = std::max(version, needed);
    }
  }
  return version;
}

/// Gives the model its operator's opset if it has none. Returns the version that defined the operator, or 0 for one
/// that is not ONNX's.
int settle_opset(onnx::ModelProto& model) {
  const onnx::NodeProto& node = model.graph().node(0);
  const std::string domain = domain_of(node.domain());
  const std::string op = printable(node.op_type());
  const Opsets opsets = schema::read_opsets(model.opset_import());
  const auto own = opsets.find(domain);
  if (!opsets.empty() && own == opsets.end()) fail("its opsets lack the domain '{}' of {}", printable(domain), op);
  const std::optional<int> since =
      schema::since_version(domain, node.op_type(), opsets.empty() ? Node::kNewest : own->second);
  if (opsets.empty() && !since) fail("ONNX has no operator {}; for one of your own, give the opsets", op);
  if (opsets.empty()) set_opset(model, domain, *since);
  if (!since && schema::newest_opset(domain)) fail("opset {} has no operator {}", own->second, op);
  return since.value_or(0);
}

/// The values of the graph that a subgraph of its node can use.
Values outer_values(Graph& graph) {
  Values values;
  for (Value& value : graph.values()) {
    if (value.producer() == nullptr && !graph.first()->subgraphs().empty()) values.push_back(&value);
  }
  return values;
}

/// The graph with the function's body in place of its one node.
onnx::GraphProto expand(const Graph& original, const Function& function) {
  const Model model{.graph = clone(original)};
  Node& call = *model.graph->first();
  const Values captured = outer_values(*model.graph);
  std::size_t slot = function.body->inputs.size() - captured.size();
  for (Value* value : captured) call.set_input(slot++, value);
  inline_call(call, function);
  for_each_node(*model.graph, [](Node& node) {
    // It stands for an output that the call omits.
    if (node.is("Identity") && node.output() != nullptr && node.output()->uses().empty()) node.graph().erase(node);
  });
  onnx::ModelProto encoded;
  const Bytes wire = concat_bytes(onnx_format::encode(model, {}, {}).lay_out("", false).model);
  if (!encoded.ParseFromString(wire->read_all())) fail("its expansion is nested too deeply");
  return std::move(*encoded.mutable_graph());
}

std::vector<Case> derive(onnx::ModelProto& model, const Case& pattern) {
  if (model.graph().node_size() != 1) fail("it has {} nodes, where a case has one", model.graph().node_size());
  const int since = settle_opset(model);
  const bool has_own_ir_version = model.ir_version() != 0;
  if (!model.has_producer_name()) model.set_producer_name("backend-test");
  const onnx::GraphProto original = model.graph();
  std::vector<Case> family;
  const auto add = [&](const std::string& name) {
    model.mutable_graph()->set_name(name);
    if (!has_own_ir_version) model.set_ir_version(ir_version_for(model));
    Case& added = family.emplace_back(pattern);
    added.name = name;
    added.op = original.node(0).op_type();
    added.model = model.SerializeAsString();
  };
  add(original.name());

  const auto graph = schema::read_graph(original, schema::read_opsets(model.opset_import()), no_external_data);
  schema::check(*graph->first());
  Strings captured;
  for (const Value* value : outer_values(*graph)) captured.push_back(value->name);
  for (const Function& function : schema::function_bodies(*graph->first(), original.node(0), captured)) {
    *model.mutable_graph()->mutable_node() = expand(*graph, function).node();
    for (const auto& [domain, version] : function.opsets) set_opset(model, domain, version);
    const int opset = schema::read_opsets(model.opset_import())[""];
    add(original.name() + (opset == since || opset == 0 ? "_expanded" : fmt::format("_expanded_ver{}", opset)));
  }
  return family;
}

}  // namespace

void check_name(const std::string& name) {
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') || name.find('/') != std::string::npos ||
      printable(name) != name) {
    fail("'{}' cannot be the name of a case, since it is also that of its folder", printable(name));
  }
}

std::vector<Case> family_of(onnx::ModelProto model, const Case& pattern) {
  const std::string name = model.graph().name();
  check_name(name);
  try {
    return derive(model, pattern);
  } catch (const Error& error) {
    fail("case {}: {}", name, error.what());
  }
}

std::vector<Case> family_of(const std::string& model) {
  onnx::ModelProto message;
  if (!message.ParseFromString(model)) fail("the case's model is not a valid ONNX message");
  return family_of(std::move(message), {});
}

}  // namespace nnferry::cases

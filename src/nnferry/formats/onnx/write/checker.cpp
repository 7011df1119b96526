#include "nnferry/formats/onnx/write/checker.h"

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/graph/error.h"
#include "nnferry/schema/lookup.h"

namespace nnferry::onnx_format {
namespace {

constexpr const char* kRetiredDomain = "nnferry.retired";

enum class Grade : std::uint8_t { Malformed, Mistyped, Sound };

struct Verdict {
  Grade grade;
  std::string fault;
};

/// The checker stops at the first fault. These are common and harmless, and would hide the others.
void fill_blanks(onnx::GraphProto& graph) {
  if (graph.name().empty()) graph.set_name("graph");
  for (auto* infos : {graph.mutable_input(), graph.mutable_output()}) {
    for (onnx::ValueInfoProto& info : *infos) {
      if (info.type().value_case() != onnx::TypeProto::VALUE_NOT_SET && !info.type().has_tensor_type()) continue;
      onnx::TypeProto::Tensor& tensor = *info.mutable_type()->mutable_tensor_type();
      if (tensor.elem_type() == onnx::TensorProto::UNDEFINED) tensor.set_elem_type(onnx::TensorProto::FLOAT);
      tensor.mutable_shape();
    }
  }
}

/// ONNX's inference of some old operators disagrees with the shapes that they do give.
void forget_declared_shapes(onnx::GraphProto& graph) {
  graph.clear_value_info();
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    if (output.type().has_tensor_type()) output.mutable_type()->mutable_tensor_type()->clear_shape();
  }
}

/// The checker passes over the operators that ONNX has retired, but prints a warning. In a domain of their own they
/// are passed over in silence.
void set_retired_aside(onnx::GraphProto& graph) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (onnx::checker::check_is_experimental_op(node)) node.set_domain(kRetiredDomain);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) set_retired_aside(*attribute.mutable_g());
    }
  }
}

void infer(onnx::ModelProto& model) {
  onnx::shape_inference::InferShapes(model, &schema::registry(),
                                     onnx::ShapeInferenceOptions(/*check_type_val=*/true, /*strict_mode_val=*/1));
}

bool has_subgraph(const onnx::NodeProto& node) {
  return std::ranges::any_of(node.attribute(), &onnx::AttributeProto::has_g);
}

void for_each_use(const onnx::NodeProto& node, const std::function<void(const std::string&)>& visit) {
  std::ranges::for_each(node.input(), visit);
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    for (const onnx::NodeProto& inner : attribute.g().node()) for_each_use(inner, visit);
    for (const onnx::ValueInfoProto& output : attribute.g().output()) visit(output.name());
  }
}

/// ONNX's inference copies all the types that it knows for each subgraph, which takes quadratic time. So it is shown a
/// few nodes at a time, as a graph whose inputs are what they use.
void infer_in_stretches(onnx::ModelProto& model) {
  constexpr int kMostSubgraphs = 64;
  constexpr int kStretch = 16;
  if (std::ranges::count_if(model.graph().node(), has_subgraph) <= kMostSubgraphs) return infer(model);
  onnx::GraphProto whole;
  whole.Swap(model.mutable_graph());
  std::unordered_map<std::string, onnx::ValueInfoProto> types;
  std::unordered_map<std::string, const onnx::TensorProto*> constants;
  std::unordered_map<std::string, const onnx::ValueInfoProto*> outputs;
  for (const onnx::ValueInfoProto& input : whole.input()) types[input.name()] = input;
  for (const onnx::TensorProto& tensor : whole.initializer()) constants[tensor.name()] = &tensor;
  for (const onnx::ValueInfoProto& output : whole.output()) outputs[output.name()] = &output;
  for (int first = 0; first < whole.node_size(); first += kStretch) {
    onnx::GraphProto& part = *model.mutable_graph() = {};
    std::unordered_set<std::string> seen;
    for (int i = first; i < std::min(first + kStretch, whole.node_size()); ++i) {
      onnx::NodeProto& node = *part.add_node() = std::move(*whole.mutable_node(i));
      for_each_use(node, [&](const std::string& name) {
        if (!seen.insert(name).second) return;
        if (const auto type = types.find(name); type != types.end()) *part.add_input() = type->second;
        if (const auto found = constants.find(name); found != constants.end()) *part.add_initializer() = *found->second;
      });
      for (const std::string& name : node.output()) {
        if (const auto output = outputs.find(name); output != outputs.end()) *part.add_output() = *output->second;
      }
    }
    infer(model);
    for (const auto* infos : {&part.value_info(), &part.output()}) {
      for (const onnx::ValueInfoProto& info : *infos) types[info.name()] = info;
    }
  }
}

Verdict judge(const onnx::ModelProto& model) {
  onnx::ModelProto copy = model;
  set_retired_aside(*copy.mutable_graph());
  onnx::OperatorSetIdProto& retired = *copy.add_opset_import();
  retired.set_domain(kRetiredDomain);
  retired.set_version(1);
  Grade grade = Grade::Malformed;
  try {
    fill_blanks(*copy.mutable_graph());
    onnx::checker::check_model(copy, /*full_check=*/false, /*skip_opset_compatibility_check=*/false,
                               /*check_custom_domain=*/false, /*check_external_data_files=*/false);
    grade = Grade::Mistyped;
    *copy.mutable_graph()->mutable_input() = model.graph().input();
    *copy.mutable_graph()->mutable_output() = model.graph().output();
    forget_declared_shapes(*copy.mutable_graph());
    infer_in_stretches(copy);
  } catch (const std::runtime_error& error) {
    return {grade, error.what()};
  } catch (const std::logic_error& error) {
    return {grade, error.what()};
  }
  return {Grade::Sound, {}};
}

}  // namespace

void check_result(const onnx::ModelProto& result, const onnx::ModelProto* source) {
  auto [grade, fault] = judge(result);
  if (grade == Grade::Sound || (source != nullptr && judge(*source).grade <= grade)) return;
  std::ranges::replace(fault, '\n', ' ');
  fail("ONNX's checker rejects the result: {}", printable(fault.substr(0, 400)));
}

}  // namespace nnferry::onnx_format

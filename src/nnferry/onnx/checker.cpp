#include "nnferry/onnx/checker.h"

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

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
    onnx::shape_inference::InferShapes(copy, &schema::registry(),
                                       onnx::ShapeInferenceOptions(/*check_type_val=*/true, /*strict_mode_val=*/1));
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

#include "nnferry/formats/onnx/write/encoder.h"

#include <algorithm>
#include <unordered_map>

#include "nnferry/formats/onnx/write/names.h"
#include "nnferry/formats/onnx/write/versions.h"

namespace nnferry::onnx_format {
namespace {

template <typename Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

/// Messages by name. A name that is not there gives the empty message.
template <typename Message>
class Index {
 public:
  void add(std::string_view name, const Message& message) { messages_[name] = &message; }
  void add(const Repeated<Message>& messages) {
    for (const Message& message : messages) add(message.name(), message);
  }
  const Message& operator[](std::string_view name) const {
    const auto found = messages_.find(name);
    return found == messages_.end() || name.empty() ? Message::default_instance() : *found->second;
  }

 private:
  std::unordered_map<std::string_view, const Message*> messages_;
};

/// A node is known by its first output that is not omitted, since its own name may be empty.
template <typename List>
std::string_view key_of(const List& outputs) {
  const auto found =
      std::find_if(outputs.begin(), outputs.end(), [](const std::string& name) { return !name.empty(); });
  return found == outputs.end() ? std::string_view() : *found;
}

template <typename From, typename To>
void copy_notes(const From& from, To& to) {
  if (from.has_doc_string()) to.set_doc_string(from.doc_string());
  *to.mutable_metadata_props() = from.metadata_props();
}

void write_metadata(const Metadata& metadata, Repeated<onnx::StringStringEntryProto>& entries) {
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& entry = *entries.Add();
    entry.set_key(key);
    entry.set_value(value);
  }
}

/// The same ranks and names of free dimensions, but no sizes.
Type loosened(Type type) {
  if (type.element) type.element = std::make_shared<const Type>(loosened(*type.element));
  if (type.shape) std::ranges::replace_if(*type.shape, &Dim::is_static, Dim::size());
  return type;
}

/// What to say of a value: what was declared, as far as inference does not know better.
Type reconcile(Type declared, const Type& inferred, bool prefers_inferred) {
  if (inferred.kind == Type::Kind::Unknown) return declared;
  if (declared.kind == Type::Kind::Unknown) return inferred;
  if (declared.kind != inferred.kind) return declared;
  if (inferred.dtype != DType::Undefined) declared.dtype = inferred.dtype;
  if (declared.element) {
    declared.element =
        std::make_shared<const Type>(reconcile(*declared.element, inferred.element->without_shape(), false));
  }
  if (!inferred.shape) return declared;
  if (declared.rank() != inferred.rank()) return inferred;
  for (std::size_t axis = 0; Dim& dim : *declared.shape) {
    const Dim& known = (*inferred.shape)[axis++];
    if (known.is_static() ? prefers_inferred || dim.is_static() : prefers_inferred && !known.name().empty())
      dim = known;
  }
  return declared;
}

class Encoder {
 public:
  explicit Encoder(const Changes& changes) : changes_(changes) {}

  Draft run(const Model& model, const onnx::ModelProto& source) {
    onnx::ModelProto& proto = draft_.proto;
    lists_initializers_ = source.ir_version() >= kLowestIrVersion && !changes_.constants;
    write_graph(*model.graph, nullptr, source.graph(), *proto.mutable_graph());
    for (const Function& function : model.functions) write_function(function, source, *proto.add_functions());
    write_opsets(model.opsets, *proto.mutable_opset_import());
    proto.set_ir_version(ir_version_);
    // Tools go by the producer to tell how a model's weights and nodes are named, and that has not changed.
    if (!model.producer.empty()) proto.set_producer_name(model.producer);
    if (!model.producer_version.empty()) proto.set_producer_version(model.producer_version);
    if (source.has_domain()) proto.set_domain(source.domain());
    if (source.has_model_version()) proto.set_model_version(source.model_version());
    if (source.has_doc_string()) proto.set_doc_string(source.doc_string());
    write_metadata(model.metadata, *proto.mutable_metadata_props());
    return std::move(draft_);
  }

 private:
  void need(int ir_version) { ir_version_ = std::max(ir_version_, ir_version); }

  void write_opsets(const Opsets& opsets, Repeated<onnx::OperatorSetIdProto>& imports) {
    for (const auto& [domain, opset] : opsets) {
      onnx::OperatorSetIdProto& import = *imports.Add();
      if (!domain.empty() || !changes_.is_compact) import.set_domain(domain);
      import.set_version(opset);
      need(ir_version_of(domain, opset));
    }
  }

  void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
    need(ir_version_of(Type::tensor(tensor.dtype())));
    draft_.store(tensor, proto);
    if (!changes_.is_compact || tensor.dtype() != DType::Int64 || !proto.has_raw_data()) return;
    onnx::TensorProto packed = proto;
    packed.clear_raw_data();
    for (const std::int64_t number : tensor.ints()) packed.add_int64_data(number);
    if (packed.ByteSizeLong() < proto.ByteSizeLong()) proto = std::move(packed);
  }

  /// Keeps the source's own message where the type is the same, since that may say more than a `Type` can.
  void write_info(const std::string& name, const Type& type, const onnx::ValueInfoProto& source,
                  onnx::ValueInfoProto& proto) {
    proto = source;
    proto.set_name(name);
    need(ir_version_of(type));
    if (type.to_string() == schema::read_type(source.type()).to_string()) return;
    proto.clear_type();
    schema::write_type(type, *proto.mutable_type(), &Dim::name);
    if (source.type().has_denotation()) proto.mutable_type()->set_denotation(source.type().denotation());
  }

  [[nodiscard]] Type type_to_declare(const Type& declared, const Value& value, bool is_nested) const {
    if (!is_nested)
      return reconcile(changes_.input_shapes ? loosened(declared) : declared, value.type, changes_.input_shapes);
    // Inside a loop or a branch, shapes may differ between runs of it. Its own word on them counts.
    const Type type =
        reconcile(declared, declared.kind == Type::Kind::Unknown ? value.type : value.type.without_shape(), false);
    return changes_.input_shapes ? loosened(type) : type;
  }

  void write_graph(const Graph& graph, const Names* outer, const onnx::GraphProto& source, onnx::GraphProto& proto) {
    const Names names(graph, outer);
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    copy_notes(source, proto);
    write_nodes(graph, names, source.node(), *proto.mutable_node());

    Index<onnx::TensorProto> tensors;
    tensors.add(source.initializer());
    for (const Value* value : names.constants()) {
      onnx::TensorProto& tensor = *proto.add_initializer();
      tensor.set_name(names.of(value));
      copy_notes(tensors[value->name], tensor);
      write_tensor(*value->constant, tensor);
    }
    write_interface(graph, names, outer != nullptr, source, proto);
    write_value_info(graph, names, outer != nullptr, source.value_info(), *proto.mutable_value_info());
  }

  void write_interface(const Graph& graph, const Names& names, bool is_nested, const onnx::GraphProto& source,
                       onnx::GraphProto& proto) {
    Index<onnx::ValueInfoProto> inputs;
    inputs.add(source.input());
    for (const Value* input : graph.inputs) {
      const onnx::ValueInfoProto& info = inputs[input->name];
      const Type type = is_nested ? type_to_declare(schema::read_type(info.type()), *input, true) : input->type;
      write_info(names.of(input), type, info, *proto.add_input());
    }
    for (const Value* value : names.constants()) {
      const onnx::ValueInfoProto& info = inputs[names.of(value)];
      if (!is_nested && lists_initializers_ && info.has_name()) *proto.add_input() = info;
    }

    Index<onnx::ValueInfoProto> outputs;
    outputs.add(source.value_info());
    outputs.add(source.output());
    for (std::size_t slot = 0; const Port& port : graph.ports()) {
      const onnx::ValueInfoProto& info = outputs[port.name];
      const Type declared = port.declared.kind != Type::Kind::Unknown ? port.declared : schema::read_type(info.type());
      write_info(names.outputs()[slot], type_to_declare(declared, *graph.outputs()[slot], is_nested), info,
                 *proto.add_output());
      ++slot;
    }
  }

  void write_value_info(const Graph& graph, const Names& names, bool is_nested,
                        const Repeated<onnx::ValueInfoProto>& source, Repeated<onnx::ValueInfoProto>& infos) {
    if (source.empty()) return;
    std::unordered_map<std::string_view, const Value*> values;
    for (const Value* value : names.constants()) values[names.of(value)] = value;
    for (const Node& node : graph.nodes()) {
      for (const Value* output : node.outputs()) values[names.of(output)] = output;
    }
    for (const std::string& name : names.outputs()) values.erase(name);
    for (const onnx::ValueInfoProto& info : source) {
      const auto found = values.find(info.name());
      if (found == values.end() || found->second == nullptr || found->second->name != info.name()) continue;
      const Value& value = *found->second;
      const Type type = value.constant ? Type::of(*value.constant)
                                       : type_to_declare(schema::read_type(info.type()), value, is_nested);
      write_info(info.name(), type, info, *infos.Add());
    }
  }

  void write_nodes(const Graph& graph, const Names& names, const Repeated<onnx::NodeProto>& source,
                   Repeated<onnx::NodeProto>& protos) {
    Index<onnx::NodeProto> nodes;
    for (const onnx::NodeProto& node : source) nodes.add(key_of(node.output()), node);
    for (const Node& node : graph.nodes()) {
      write_node(node, names, nodes[is_original(node) ? key_of(node.origin->outputs) : ""], *protos.Add());
    }
    std::unordered_set<std::string_view> made;
    for (std::size_t slot = 0; const std::string& name : names.outputs()) {
      const std::string& value = names.of(graph.outputs()[slot++]);
      if (value == name || !made.insert(name).second) continue;
      onnx::NodeProto& identity = *protos.Add();
      identity.set_op_type("Identity");
      identity.add_input(value);
      identity.add_output(name);
    }
  }

  void write_node(const Node& node, const Names& names, const onnx::NodeProto& source, onnx::NodeProto& proto) {
    if (!names.of(node).empty()) proto.set_name(names.of(node));
    proto.set_op_type(node.op);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    if (!node.overload.empty()) proto.set_overload(node.overload);
    for (const Value* input : node.inputs()) proto.add_input(names.of(input));
    for (const Value* output : node.outputs()) proto.add_output(names.of(output));
    if (node.origin) {
      if (!node.origin->doc.empty()) proto.set_doc_string(node.origin->doc);
      write_metadata(node.origin->metadata, *proto.mutable_metadata_props());
    }
    write_attributes(node.attributes, &names, source.attribute(), *proto.mutable_attribute());
    // The reader made it dense.
    if (node.is("Constant") && node.attributes.has("sparse_value")) proto.mutable_attribute(0)->set_name("value");
  }

  void write_attributes(const Attributes& attributes, const Names* names, const Repeated<onnx::AttributeProto>& source,
                        Repeated<onnx::AttributeProto>& protos) {
    Index<onnx::AttributeProto> originals;
    originals.add(source);
    for (const Attribute& attribute : attributes)
      write_attribute(attribute, names, originals[attribute.name], *protos.Add());
  }

  void write_attribute(const Attribute& attribute, const Names* names, const onnx::AttributeProto& source,
                       onnx::AttributeProto& proto) {
    proto.set_name(attribute.name);
    if (source.has_doc_string()) proto.set_doc_string(source.doc_string());
    if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) {
      proto.set_type(onnx::AttributeProto::TENSOR);
      write_tensor(*tensor, *proto.mutable_t());
    } else if (const auto* tensors = std::get_if<std::vector<Tensor>>(&attribute.value)) {
      proto.set_type(onnx::AttributeProto::TENSORS);
      for (const Tensor& each : *tensors) write_tensor(each, *proto.add_tensors());
    } else if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.value)) {
      proto.set_type(onnx::AttributeProto::GRAPH);
      write_graph(**graph, names, source.g(), *proto.mutable_g());
    } else {
      schema::write_attribute(attribute, proto);
      if (std::holds_alternative<AttributeReference>(attribute.value)) proto.set_type(source.type());
    }
  }

  void write_function(const Function& function, const onnx::ModelProto& model, onnx::FunctionProto& proto) {
    const auto found = std::ranges::find_if(model.functions(), [&](const onnx::FunctionProto& each) {
      return each.name() == function.name && each.domain() == function.domain && each.overload() == function.overload;
    });
    const onnx::FunctionProto& source =
        found != model.functions().end() ? *found : onnx::FunctionProto::default_instance();
    const Names names(*function.body, nullptr);
    proto.set_domain(function.domain);
    proto.set_name(function.name);
    if (!function.overload.empty()) proto.set_overload(function.overload);
    copy_notes(source, proto);
    write_opsets(function.opsets, *proto.mutable_opset_import());
    for (const Value* input : function.body->inputs) proto.add_input(names.of(input));
    for (const std::string& name : names.outputs()) proto.add_output(name);
    for (const std::string& name : function.parameters) proto.add_attribute(name);
    write_attributes(function.defaults, nullptr, source.attribute_proto(), *proto.mutable_attribute_proto());
    // A function has no initializers.
    for (const Value* value : names.constants()) {
      onnx::NodeProto& node = *proto.add_node();
      node.set_op_type("Constant");
      node.add_output(names.of(value));
      write_attributes({{"value", *value->constant}}, nullptr, {}, *node.mutable_attribute());
    }
    write_nodes(*function.body, names, source.node(), *proto.mutable_node());
    write_value_info(*function.body, names, true, source.value_info(), *proto.mutable_value_info());
    need(proto.attribute_proto().empty() ? kIrVersionOfFunctions : kIrVersionOfDefaults);
    if (proto.has_overload() || !proto.value_info().empty()) need(kIrVersionOfOverloads);
  }

  Changes changes_;
  Draft draft_;
  int ir_version_ = kLowestIrVersion;
  bool lists_initializers_ = false;  ///< Whether initializers that a caller could override stay among the inputs.
};

}  // namespace

Draft encode(const Model& model, const onnx::ModelProto& source, const Changes& changes) {
  return Encoder(changes).run(model, source);
}

}  // namespace nnferry::onnx_format

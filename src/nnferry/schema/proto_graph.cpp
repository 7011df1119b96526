// Graphs and functions, from ONNX's messages.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "nnferry/graph/limits.h"
#include "nnferry/schema/proto.h"
#include "nnferry/schema/schema.h"

namespace nnferry::schema {
namespace {

using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

std::string canonical_domain(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

/// Files of IR version 1 and 2 leave an attribute's type to be told from the field that is set.
onnx::AttributeProto::AttributeType type_of(const onnx::AttributeProto& proto) {
  using Kind = onnx::AttributeProto;
  if (proto.type() != Kind::UNDEFINED) return proto.type();
  if (proto.has_f()) return Kind::FLOAT;
  if (proto.has_i()) return Kind::INT;
  if (proto.has_s()) return Kind::STRING;
  if (proto.has_t()) return Kind::TENSOR;
  if (proto.has_g()) return Kind::GRAPH;
  if (proto.floats_size() > 0) return Kind::FLOATS;
  return proto.strings_size() > 0 ? Kind::STRINGS : Kind::INTS;
}

bool are_equal(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.dims() != b.dims()) return false;
  return a.dtype() == DType::String ? a.strings() == b.strings() : has_same_bytes(*a.bytes(), *b.bytes());
}

/// Moves each node behind those that it needs, keeping the order where it is already right.
void sort_nodes(Graph& graph, const std::vector<std::vector<int>>& needs) {
  enum class State : std::uint8_t { New, Open, Placed };
  std::list<Node>& nodes = graph.nodes();
  std::vector<std::list<Node>::iterator> positions;
  for (auto node = nodes.begin(); node != nodes.end(); ++node) positions.push_back(node);
  std::vector<State> states(needs.size());
  std::vector<std::pair<int, std::size_t>> stack;
  for (int root = 0; root < std::ssize(needs); ++root) {
    if (states[root] == State::New) stack.emplace_back(root, 0);
    while (!stack.empty()) {
      auto& [index, visited] = stack.back();
      states[index] = State::Open;
      if (visited == needs[index].size()) {
        states[index] = State::Placed;
        nodes.splice(nodes.end(), nodes, positions[index]);
        stack.pop_back();
        continue;
      }
      const int needed = needs[index][visited++];
      if (states[needed] == State::Open) {
        fail("the graph has a cycle through node '{}'", printable(positions[needed]->origin->label()));
      }
      if (states[needed] == State::New) stack.emplace_back(needed, 0);
    }
  }
}

/// Reads one graph. Names that it does not define are looked up in the readers of the graphs around it.
class GraphReader {
 public:
  GraphReader(const Opsets& opsets, const ExternalData& external, GraphReader* outer = nullptr)
      : opsets_(&opsets), external_(&external), outer_(outer), depth_(outer != nullptr ? outer->depth_ + 1 : 0) {
    if (depth_ > limits::kNesting) fail("subgraphs are nested more than {} deep", limits::kNesting);
  }

  std::shared_ptr<Graph> read(const onnx::GraphProto& proto) {
    graph_->name = proto.name();
    for (const auto& tensor : proto.initializer()) add_initializer(tensor.name(), tensor);
    for (const auto& tensor : proto.sparse_initializer()) add_initializer(tensor.values().name(), tensor);
    for (const onnx::ValueInfoProto& input : proto.input()) {
      // An initializer that is also listed as an input is a constant: IR version 3 had no other way to write one.
      const auto found = names_.find(input.name());
      if (found != names_.end() && found->second.value->constant) continue;
      graph_->inputs.push_back(define(graph_->add_value(input.name(), read_type(input.type()))));
    }
    read_nodes(proto.node());
    for (const onnx::ValueInfoProto& info : proto.value_info()) note(info);
    for (const onnx::ValueInfoProto& output : proto.output()) {
      note(output);
      graph_->add_output(find(output.name(), "the graph's outputs"), {output.name(), read_type(output.type())});
    }
    return graph_;
  }

  std::shared_ptr<Graph> read(const onnx::FunctionProto& proto) {
    for (const std::string& input : proto.input()) graph_->inputs.push_back(define(graph_->add_value(input)));
    read_nodes(proto.node());
    for (const std::string& output : proto.output())
      graph_->add_output(find(output, "a function's outputs"), {output, {}});
    return graph_;
  }

  AttributeValue read(const onnx::AttributeProto& proto) {
    using Kind = onnx::AttributeProto;
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    switch (type_of(proto)) {
      case Kind::INT: return proto.i();
      case Kind::FLOAT: return double{proto.f()};
      case Kind::STRING: return proto.s();
      case Kind::INTS: return Ints(proto.ints().begin(), proto.ints().end());
      case Kind::FLOATS: return Floats(proto.floats().begin(), proto.floats().end());
      case Kind::STRINGS: return Strings(proto.strings().begin(), proto.strings().end());
      case Kind::TENSOR: return tensor(proto.name(), proto.t());
      case Kind::SPARSE_TENSOR: return tensor(proto.name(), proto.sparse_tensor());
      case Kind::TYPE_PROTO: return read_type(proto.tp());
      case Kind::GRAPH: return GraphReader(*opsets_, *external_, this).read(proto.g());
      case Kind::TENSORS: {
        std::vector<Tensor> tensors;
        for (const onnx::TensorProto& each : proto.tensors()) tensors.push_back(tensor(proto.name(), each));
        return tensors;
      }
      default: fail("attribute {} is a list of a kind that no ONNX operator takes", printable(proto.name()));
    }
  }

 private:
  struct Definition {
    Value* value;
    int node;  ///< The position in the file of the node that makes it, or -1.
  };

  template <typename Proto>
  [[nodiscard]] Tensor tensor(const std::string& name, const Proto& proto) const {
    try {
      return read_tensor(proto, *external_);
    } catch (const Error& error) {
      fail("tensor '{}': {}", printable(name), error.what());
    }
  }

  template <typename Proto>
  void add_initializer(const std::string& name, const Proto& proto) {
    names_.erase(name);  // As in ONNX Runtime, the last of two initializers with one name counts.
    check_hides_nothing(*define(graph_->add_constant(tensor(name, proto), name)));
  }

  /// ONNX forbids that. ONNX Runtime then takes the outer value, and others the inner one.
  void check_hides_nothing(const Value& initializer) const {
    for (const GraphReader* reader = outer_; reader != nullptr; reader = reader->outer_) {
      const auto found = reader->names_.find(initializer.name);
      if (found == reader->names_.end() || found->second.node + 1 >= std::ssize(reader->needs_)) continue;
      const std::optional<Tensor>& hidden = found->second.value->constant;
      if (hidden && are_equal(*hidden, *initializer.constant)) return;
      fail("the initializer '{}' of the subgraph '{}' has the name of a value outside it: rename one of them",
           printable(initializer.name), printable(graph_->name));
    }
  }

  Value* define(Value* value, int node = -1) {
    if (!names_.try_emplace(value->name, Definition{value, node}).second) {
      fail("the value '{}' is defined twice", printable(value->name));
    }
    return value;
  }

  Value* find(const std::string& name, std::string_view user) {
    for (GraphReader* reader = this; reader != nullptr; reader = reader->outer_) {
      const auto found = reader->names_.find(name);
      if (found == reader->names_.end()) continue;
      if (found->second.node >= 0 && !reader->needs_.empty()) reader->needs_.back().push_back(found->second.node);
      return found->second.value;
    }
    fail("the value '{}' is used by {}, but never defined", printable(name), printable(user));
  }

  /// Keeps what inference cannot always find: an element type, and the exporter's word on a constant.
  void note(const onnx::ValueInfoProto& info) {
    const auto found = names_.find(info.name());
    if (found == names_.end()) return;
    Value& value = *found->second.value;
    if (value.producer() != nullptr && info.has_type()) value.type = read_type(info.type()).without_shape();
    bool is_saved = false;
    for (const auto& entry : info.metadata_props()) {
      is_saved |= entry.key() == "pkg.torch.export.graph_signature.InputSpec.persistent" && entry.value() == "True";
      if (entry.key() != "pkg.torch.export.graph_signature.InputSpec.kind") continue;
      if (entry.value() == "PARAMETER") value.role = Role::Parameter;
      if (entry.value() == "BUFFER" || entry.value() == "CONSTANT_TENSOR") value.role = Role::Buffer;
    }
    if (is_saved && value.role == Role::Buffer) value.role = Role::SavedBuffer;
  }

  void read_nodes(const NodeProtos& protos) {
    names_.reserve(names_.size() + static_cast<std::size_t>(protos.size()));
    for (int index = 0; const onnx::NodeProto& proto : protos) {
      Node& node = graph_->insert(nullptr, canonical_domain(proto.domain()), proto.op_type());
      for (std::size_t slot = 0; const std::string& name : proto.output()) {
        node.set_output(slot++, name.empty() ? nullptr : define(graph_->add_value(name), index));
      }
      ++index;
    }
    for (auto proto = protos.begin(); Node& node : graph_->nodes()) {
      needs_.emplace_back();
      read_node(*proto++, node);
    }
    sort_nodes(*graph_, std::exchange(needs_, {}));
  }

  void read_node(const onnx::NodeProto& proto, Node& node) {
    const auto opset = opsets_->find(node.domain);
    if (opset == opsets_->end() && node.domain.empty()) fail("the model does not say which opset it uses");
    node.version = opset == opsets_->end() ? 1 : opset->second;
    node.overload = proto.overload();

    auto origin = std::make_shared<Origin>();
    origin->name = proto.name();
    origin->op = node.full_name();
    origin->version = since_version(node.domain, node.op, node.version).value_or(node.version);
    origin->inputs.assign(proto.input().begin(), proto.input().end());
    origin->outputs.assign(proto.output().begin(), proto.output().end());
    origin->doc = proto.doc_string();
    for (const auto& entry : proto.metadata_props()) origin->metadata.emplace_back(entry.key(), entry.value());
    node.origin = origin;

    const std::string user = "node '" + origin->label() + "'";
    for (std::size_t slot = 0; const std::string& name : proto.input()) {
      node.set_input(slot++, name.empty() ? nullptr : find(name, user));
    }
    for (const onnx::AttributeProto& attribute : proto.attribute())
      node.attributes.set(attribute.name(), read(attribute));
  }

  const Opsets* opsets_;
  const ExternalData* external_;
  GraphReader* outer_;
  int depth_;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::unordered_map<std::string_view, Definition> names_;
  std::vector<std::vector<int>> needs_;  ///< For each node read so far, the nodes whose outputs it uses.
};

}  // namespace

Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const onnx::OperatorSetIdProto& import : imports) {
    if (import.version() < 0 || import.version() >= Node::kNewest) fail("{} is not an opset", import.version());
    opsets[canonical_domain(import.domain())] = static_cast<int>(import.version());
  }
  return opsets;
}

std::shared_ptr<Graph> read_graph(const onnx::GraphProto& proto, const Opsets& opsets, const ExternalData& external) {
  return GraphReader(opsets, external).read(proto);
}

Function read_function(const onnx::FunctionProto& proto, const Opsets& outer, const ExternalData& external) {
  Function function{.domain = canonical_domain(proto.domain()),
                    .name = proto.name(),
                    .overload = proto.overload(),
                    .parameters = {proto.attribute().begin(), proto.attribute().end()},
                    .opsets = read_opsets(proto.opset_import())};
  Opsets opsets = function.opsets;
  opsets.insert(outer.begin(), outer.end());
  for (const onnx::AttributeProto& attribute : proto.attribute_proto()) {
    function.defaults.set(attribute.name(), GraphReader(opsets, external).read(attribute));
  }
  function.body = GraphReader(opsets, external).read(proto);
  return function;
}

}  // namespace nnferry::schema

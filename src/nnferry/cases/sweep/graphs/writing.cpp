// From terms to ONNX's messages.

#include "nnferry/cases/sweep/graphs/writing.h"

#include <fmt/format.h>
#include <onnx/defs/parser.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>

#include "nnferry/formats/onnx/write/versions.h"
#include "nnferry/schema/proto.h"

namespace nnferry::cases::sweep::graphs {
namespace {

Ints dims_in(const Sizes& sizes, std::size_t set) {
  Ints dims;
  for (const Size& size : sizes) dims.push_back(size.at[set]);
  return dims;
}

Tensor filled(const Step& step, Random& random, std::size_t set) {
  const Ints dims = dims_in(step.sizes, set);
  Floats numbers;
  for (const std::int64_t index : iota(element_count(dims))) numbers.push_back(step.fill(random, set, index));
  return Tensor::from_floats(step.dtype, dims, numbers);
}

class Writer {
 public:
  explicit Writer(Random random)
      : random_(random),
        shared_share_(random_.pick({0, 30, 70})),
        miss_share_(random_.pick({0, 0, 15})),
        leak_share_(random_.pick({0, 0, 6})),
        swap_share_(random_.pick({0, 30})),
        exporter_(random_.pick({Exporter::Unknown, Exporter::Unknown, Exporter::TorchScript, Exporter::Dynamo})) {}

  std::optional<DrawnCase> write(const Terms& outputs) {
    onnx::OperatorSetIdProto& opset = *model_.add_opset_import();
    opset.set_domain("");
    opset.set_version(random_.between(18, 21));
    model_.set_ir_version(onnx_format::ir_version_of("", static_cast<int>(opset.version())));
    model_.set_producer_name(exporter_ == Exporter::Unknown ? "nnferry" : "pytorch");
    onnx::GraphProto& graph = *model_.mutable_graph();
    graph.set_name("graph");
    graphs_.push_back(&graph);
    for (const Term& output : outputs) add_output(output);
    for (const Term& output : Terms(leaks_)) add_output(output);
    if (graph.node_size() < kFewestNodes || nodes_ > kMostNodes || graph.input_size() == 0) return std::nullopt;
    return DrawnCase{model_.SerializeAsString(), {inputs_.begin(), inputs_.end()}};
  }

 private:
  enum class Exporter : std::uint8_t { Unknown, TorchScript, Dynamo };

  struct Written {
    std::string name;
    std::size_t depth;  ///< Of the graph that holds it.
  };

  void add_output(const Term& term) {
    const std::string name = name_of(term);
    if (!output_names_.insert(name).second) return;
    onnx::ValueInfoProto& output = *graphs_[0]->add_output();
    output.set_name(name);
    schema::write_type(Type::tensor(term.dtype), *output.mutable_type());
  }

  std::string name_of(const Term& term) {
    if (!term.step) return "";
    const std::string& name = written(term).name;
    return term.slot == 0 ? name : fmt::format("{}_{}", name, term.slot);
  }

  const Written& written(const Term& term) {
    const Step& step = *term.step;
    if (const auto found = written_.find(&step); found != written_.end()) return found->second;
    if (step.kind == Step::Kind::Node) return written_[&step] = write_node(term);
    return written_[&step] = {step.kind == Step::Kind::Input ? write_input(step) : write_constant(step), 0};
  }

  std::string fresh(std::string_view stem) { return fmt::format("{}{}", stem, ++serial_); }

  static void declare(const Sizes& sizes, DType dtype, onnx::ValueInfoProto& info) {
    Shape shape;
    for (const Size& size : sizes) shape.push_back(size.is_free ? Dim::size(size.name) : Dim(size.at[0]));
    schema::write_type(Type::tensor(dtype, shape), *info.mutable_type(), &Dim::name);
  }

  std::string write_input(const Step& step) {
    onnx::ValueInfoProto& info = *graphs_[0]->add_input();
    info.set_name(fresh("x"));
    declare(step.sizes, step.dtype, info);
    for (std::size_t set = 0; set < kDataSets; ++set) {
      onnx::TensorProto tensor;
      schema::write_tensor(filled(step, random_, set), tensor);
      inputs_[set].push_back(tensor.SerializeAsString());
    }
    return info.name();
  }

  Tensor constant_of(const Step& step) {
    if (step.kind == Step::Kind::Weight) return filled(step, random_, 0);
    Ints dims = dims_in(step.sizes, 0);
    if (step.numbers.empty()) return Tensor::from_ints(step.dtype, dims, step.integers);
    Floats numbers = step.numbers;
    if (step.may_miss && random_.percent(miss_share_)) {
      const std::int64_t way = random_.between(0, 3);
      if (way < 2) numbers[0] = way == 0 ? numbers[0] * 1.03125 : numbers[0] + 0.5;
      if (way >= 2) dims.assign(way == 2 ? 1 : 4, 1);
    }
    return Tensor::from_floats(step.dtype, dims, numbers);
  }

  std::string write_constant(const Step& step) {
    Strings& alike = weights_[step.op + list(dims_in(step.sizes, 0))];
    if (step.kind == Step::Kind::Weight && !alike.empty() && random_.percent(shared_share_)) return random_.pick(alike);
    onnx::TensorProto& tensor = *graphs_[0]->add_initializer();
    tensor.set_name(fresh(step.kind == Step::Kind::Weight ? "w" : "c"));
    schema::write_tensor(constant_of(step), tensor);
    if (step.kind == Step::Kind::Weight) alike.push_back(tensor.name());
    return tensor.name();
  }

  void write_body(const Body& body, onnx::NodeProto& node) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(body.attribute);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    onnx::GraphProto& graph = *attribute.mutable_g();
    graph.set_name(fresh("body"));
    const std::size_t depth = graphs_.size();
    graphs_.push_back(&graph);
    for (const Term& term : body.inputs) {
      onnx::ValueInfoProto& info = *graph.add_input();
      info.set_name(fresh("b"));
      schema::write_type(Type::tensor(term.dtype, term.rank() == 0 ? std::optional(Shape{}) : std::nullopt),
                         *info.mutable_type());
      written_[term.step.get()] = {info.name(), depth};
    }
    for (const Term& term : body.own) homes_[term.step.get()] = depth;
    for (const Term& term : body.outputs) {
      // A graph's output must be made in it.
      const Term& own = kept_.emplace_back(op("Identity", {term}));
      const bool is_inside = written(term).depth == depth && term.step->kind == Step::Kind::Node &&
                             std::ranges::count(graph.output(), name_of(term), &onnx::ValueInfoProto::name) == 0;
      homes_[own.step.get()] = depth;
      onnx::ValueInfoProto info;
      info.set_name(name_of(is_inside ? term : own));
      schema::write_type(Type::tensor(term.dtype), *info.mutable_type());
      Sizes sizes = term.sizes;
      for (Size& size : sizes) size.is_free = size != Size(size.at[0]);
      if (body.declares_sizes) declare(sizes, term.dtype, info);
      *graph.add_output() = std::move(info);
    }
    graphs_.pop_back();
  }

  Written write_node(const Term& term) {
    const Step& step = *term.step;
    onnx::NodeProto node;
    const std::string text =
        fmt::format("y = {} {} ()", step.op, step.attributes.empty() ? "" : '<' + step.attributes + '>');
    const auto status = onnx::OnnxParser::Parse(node, text.c_str());
    if (!status.IsOK()) fail("{} does not parse: {}", text, status.ErrorMessage());
    node.clear_input();
    node.clear_output();
    const auto home = homes_.find(&step);
    std::size_t depth = home != homes_.end() ? home->second : 0;
    for (const Term& operand : step.inputs) {
      node.add_input(name_of(operand));
      if (operand.step) depth = std::max(depth, written(operand).depth);
    }
    if ((step.op == "Add" || step.op == "Mul") && random_.percent(swap_share_))
      node.mutable_input()->SwapElements(0, 1);
    for (const Body& body : step.bodies) {
      for (const Term& term : body.outer) depth = std::max(depth, written(term).depth);
    }
    // Graphs that are open further in are not around this node.
    const std::vector<onnx::GraphProto*> open = graphs_;
    graphs_.resize(depth + 1);
    for (const Body& body : step.bodies) write_body(body, node);
    graphs_ = open;
    const std::string name = fresh("v");
    for (std::size_t slot = 0; slot < step.outputs; ++slot)
      node.add_output(slot == 0 ? name : fmt::format("{}_{}", name, slot));
    if (exporter_ == Exporter::TorchScript) node.set_name(fmt::format("{}/{}_{}", step.scope, step.op, serial_));
    if (exporter_ == Exporter::Dynamo) {
      onnx::StringStringEntryProto& entry = *node.add_metadata_props();
      entry.set_key("pkg.torch.onnx.fx_node");
      entry.set_value(name);
    }
    *graphs_[depth]->add_node() = std::move(node);
    ++nodes_;
    if (depth == 0 && random_.percent(leak_share_)) leaks_.push_back(term);
    return {name, depth};
  }

  Random random_;
  int shared_share_;
  int miss_share_;
  int leak_share_;
  int swap_share_;
  Exporter exporter_;
  onnx::ModelProto model_;
  std::vector<onnx::GraphProto*> graphs_;  ///< The open ones, outermost first.
  std::map<const Step*, Written> written_;
  std::map<const Step*, std::size_t> homes_;
  std::map<std::string, Strings> weights_;
  std::array<Strings, kDataSets> inputs_;
  std::set<std::string> output_names_;
  Terms leaks_;           ///< Inner values that are outputs too.
  std::list<Term> kept_;  ///< Their addresses are keys.
  int serial_ = 0;
  int nodes_ = 0;
};

}  // namespace

int count_nodes(const Terms& outputs) {
  std::set<const Step*> seen;
  for (Terms pending = outputs; !pending.empty();) {
    const std::shared_ptr<const Step> step = pending.back().step;
    pending.pop_back();
    if (!step || step->kind != Step::Kind::Node || !seen.insert(step.get()).second) continue;
    pending.insert(pending.end(), step->inputs.begin(), step->inputs.end());
    for (const Body& body : step->bodies) pending.insert(pending.end(), body.outputs.begin(), body.outputs.end());
  }
  return static_cast<int>(seen.size());
}

std::optional<DrawnCase> write_graph(const Terms& outputs, Random random) { return Writer(random).write(outputs); }

}  // namespace nnferry::cases::sweep::graphs

// Scan's first version had a batch axis, and a length for each entry of the batch.

#include "nnferry/build/builder.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// A graph that scans one entry of the batch. It takes the node's inputs, with the entry's length first if it has one.
std::shared_ptr<Graph> scan_one_entry(const Node& node, std::size_t state_count, Attributes attributes) {
  auto graph = std::make_shared<Graph>();
  Builder b(*graph, nullptr, node.origin);
  const auto add_input = [&] { return graph->inputs.emplace_back(graph->add_value()); };
  Value* length = node.input(0) != nullptr ? b.unsqueeze(add_input(), {0}) : nullptr;
  Values inputs;
  while (inputs.size() + 1 < node.inputs().size()) inputs.push_back(add_input());

  Value* padding = nullptr;
  if (length != nullptr) {
    Value* longest = b.op("Shape", {inputs.back()}, {{"end", std::int64_t{1}}});
    padding = b.concat({b.ints({0}), b.sub(longest, length)});
    for (std::size_t i = state_count; i < inputs.size(); ++i)
      inputs[i] = b.op("Slice", {inputs[i], b.ints({0}), length, b.ints({0})});
  }
  const Node& scan = b.node("Scan", inputs, std::move(attributes), node.outputs().size());
  for (std::size_t slot = 0; slot < scan.outputs().size(); ++slot) {
    // What lies past an entry's length is undefined. ONNX Runtime leaves zeros there.
    const bool is_short = padding != nullptr && slot >= state_count;
    graph->add_output(is_short ? b.op("Pad", {scan.output(slot), padding, nullptr, b.ints({0})}) : scan.output(slot));
  }
  return graph;
}

/// Becomes a Scan over the batch, around one over the sequence.
void scan_9(Node& node) {
  const auto scanned = node.attributes.require<std::int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned >= std::ssize(node.inputs())) fail("num_scan_inputs is {}", scanned);
  Attributes inner{{"body", node.attributes.require<std::shared_ptr<Graph>>("body")}, {"num_scan_inputs", scanned}};
  if (const std::optional<Ints> directions = node.attributes.take<Ints>("directions")) {
    if (std::ssize(*directions) != scanned) fail("it has {} directions for {} inputs", directions->size(), scanned);
    inner.set("scan_input_directions", *directions);
  }
  for (const Attribute& attribute : node.attributes) {
    if (attribute.name != "body" && attribute.name != "num_scan_inputs")
      fail("the operator has no attribute {}", attribute.name);
  }
  const std::size_t state_count = node.inputs().size() - 1 - static_cast<std::size_t>(scanned);
  node.attributes.set("body", scan_one_entry(node, state_count, std::move(inner)));
  if (node.input(0) == nullptr) node.set_inputs(Values(node.inputs().begin() + 1, node.inputs().end()));
  node.attributes.set("num_scan_inputs", std::ssize(node.inputs()));
}

}  // namespace

void add_scan_steps(StepTable& table) { table.add("Scan", 9, scan_9); }

}  // namespace nnferry::opset

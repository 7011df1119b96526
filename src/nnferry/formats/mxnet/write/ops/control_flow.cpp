// Branches, loops and sequences. MXNet's graph is flat: loops are unrolled, and both sides of a branch are computed.

#include <algorithm>

#include "nnferry/formats/mxnet/write/lowering.h"
#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kMostTurns = 4096;

/// A tensor, or the items of a sequence.
struct Carried {
  std::optional<Sym> tensor;
  Syms items;
};

Carried read(Lowering& lowering, const Value* value) {
  if (value == nullptr) fail("a value is omitted");
  if (value->type.kind == Type::Kind::Sequence) return {std::nullopt, lowering.sequence(*value)};
  return {lowering.tensor(*value), {}};
}

void give(Op& op, std::size_t slot, const Carried& value) {
  if (value.tensor) return op.result(slot, *value.tensor);
  if (op.wants(slot)) op.lowering().bind(*op.node().output(slot), value.items);
}

std::vector<Carried> run(Op& op, Graph& graph, const std::vector<Carried>& arguments) {
  Lowering& lowering = op.lowering();
  if (arguments.size() != graph.inputs.size())
    fail("its graph has {} inputs, not {}", graph.inputs.size(), arguments.size());
  for (std::size_t i = 0; i < arguments.size(); ++i)
    arguments[i].tensor ? lowering.bind_argument(*graph.inputs[i], *arguments[i].tensor)
                        : lowering.bind(*graph.inputs[i], arguments[i].items);
  lowering.emit_nested(graph);
  std::vector<Carried> results;
  for (const Value* output : graph.outputs()) results.push_back(read(lowering, output));
  return results;
}

const Sym& tensor_of(const Carried& value) {
  if (!value.tensor) fail("MXNet has no sequences at run time");
  return *value.tensor;
}

/// Dividing an integer by zero kills MXNet's process, even on the side that is not taken.
void check_harmless(Graph& branch) {
  for_each_node(branch, [](const Node& node) {
    if ((node.is("Div") || node.is("Mod")) && is_integer(node.required_input(1).type.dtype) && !node.input(1)->constant)
      fail("MXNet computes both branches, and one divides integers");
  });
}

void convert_if(Op& op) {
  op.ignore({"then_branch", "else_branch"});
  Graph& yes = op.node().subgraph("then_branch");
  Graph& no = op.node().subgraph("else_branch");
  const Sym condition = op.scalar(0);
  if (condition.constant) {
    for (std::size_t slot = 0; const Carried& result : run(op, condition.constant->ints().front() != 0 ? yes : no, {}))
      give(op, slot++, result);
    return;
  }
  if (!op.depends_on_data(0)) throw UnknownSize("its condition depends on a free size");
  check_harmless(yes);
  check_harmless(no);
  const std::vector<Carried> if_yes = run(op, yes, {});
  const std::vector<Carried> if_no = run(op, no, {});
  for (std::size_t slot = 0; slot < std::min(if_yes.size(), if_no.size()); ++slot) {
    const Sym& a = tensor_of(if_yes[slot]);
    const Sym& b = tensor_of(if_no[slot]);
    if (a.shape != b.shape) throw UnknownSize("its branches may give different shapes");
    op.result(slot, where(condition, a, b));
  }
}

void check_turns(std::int64_t count) {
  if (count > kMostTurns) fail("MXNet has a form of it only for up to {} turns", kMostTurns);
}

void convert_loop(Op& op) {
  op.ignore({"body"});
  Net& net = op.net();
  Graph& body = op.node().subgraph("body");
  const std::size_t count = std::max<std::size_t>(op.node().inputs().size(), 2) - 2;
  if (body.outputs().size() < count + 1) fail("its body has too few outputs");
  std::vector<Carried> arguments{{}, {op.has(1) ? op.input(1) : net.scalar(DType::UInt8, 1), {}}};
  for (std::size_t i = 0; i < count; ++i) arguments.push_back(read(op.lowering(), op.node().input(i + 2)));
  std::vector<Syms> collected(body.outputs().size() - count - 1);
  const std::optional<std::int64_t> limit =
      op.has(0) ? std::optional(op.known_int(0, "number of turns")) : std::nullopt;
  for (std::int64_t turn = 0; !limit || turn < *limit; ++turn) {
    if (op.has(1)) {
      const std::optional<Tensor>& goes_on = tensor_of(arguments[1]).constant;
      if (!goes_on) fail("MXNet needs its number of turns before the model runs");
      if (goes_on->ints().front() == 0) break;
    }
    check_turns(turn + 1);
    arguments[0].tensor = size_value(net, turn);
    const std::vector<Carried> results = run(op, body, arguments);
    std::copy_n(results.begin(), count + 1, arguments.begin() + 1);
    for (std::size_t i = 0; i < collected.size(); ++i) collected[i].push_back(tensor_of(results[count + 1 + i]));
  }
  for (std::size_t i = 0; i < count; ++i) give(op, i, arguments[i + 2]);
  for (std::size_t i = 0; i < collected.size(); ++i) {
    if (op.wants(count + i)) op.result(count + i, stack(collected[i], 0));
  }
}

void convert_scan(Op& op) {
  op.ignore({"body"});
  Graph& body = op.node().subgraph("body");
  const std::int64_t scanned = op.integer("num_scan_inputs", 0);
  const std::int64_t count = std::ssize(op.node().inputs()) - scanned;
  if (scanned < 1 || count < 0 || std::ssize(body.outputs()) < count) fail("its body does not fit its inputs");
  std::vector<Syms> collected(body.outputs().size() - count);
  const auto list = [&](std::string_view name, std::size_t size) {
    Ints values = op.ints(name);
    values.resize(size);
    return values;
  };
  const Ints axes = list("scan_input_axes", scanned);
  const Ints directions = list("scan_input_directions", scanned);
  std::vector<Carried> inputs;
  for (const Value* input : op.node().inputs()) inputs.push_back(read(op.lowering(), input));
  std::vector<Carried> arguments = inputs;
  const std::int64_t turns = fixed(tensor_of(inputs[count]).size(axes[0]));
  check_turns(turns);
  for (std::int64_t turn = 0; turn < turns; ++turn) {
    for (std::int64_t i = 0; i < scanned; ++i)
      arguments[count + i].tensor =
          pick(tensor_of(inputs[count + i]), axes[i], directions[i] != 0 ? turns - 1 - turn : turn);
    const std::vector<Carried> results = run(op, body, arguments);
    std::copy_n(results.begin(), count, arguments.begin());
    for (std::size_t i = 0; i < collected.size(); ++i) collected[i].push_back(tensor_of(results[count + i]));
  }
  for (std::int64_t i = 0; i < count; ++i) give(op, i, arguments[i]);
  const Ints result_axes = list("scan_output_axes", collected.size());
  const Ints result_directions = list("scan_output_directions", collected.size());
  for (std::size_t i = 0; i < collected.size(); ++i) {
    if (result_directions[i] != 0) std::ranges::reverse(collected[i]);
    op.result(count + i, stack(collected[i], result_axes[i]));
  }
}

Syms items_of(const Op& op) { return op.lowering().sequence(op.node().required_input(0)); }
Sym item(const Op& op, std::size_t slot) { return op.lowering().tensor(op.node().required_input(slot)); }
void give_items(Op& op, Syms items) { give(op, 0, {std::nullopt, std::move(items)}); }

/// A position among `count` items, from 0 to `last`. Without the input, it is `last`.
std::int64_t position_in(const Op& op, std::size_t slot, std::int64_t count, std::int64_t last) {
  std::int64_t position = op.has(slot) ? op.known_int(slot, "position") : last;
  if (position < 0) position += count;
  if (position < 0 || position > last) fail("its position is outside the sequence");
  return position;
}

void convert_split_to_sequence(Op& op) {
  const Sym x = item(op, 0);
  const std::int64_t axis = op.integer("axis", 0);
  const bool keeps_axis = op.flag("keepdims", true) || op.has(1);
  Ints sizes = op.has(1) ? op.known_ints(1, "sizes") : Ints{1};
  if (!op.has(1) || op.input(1).rank() == 0) {
    const std::int64_t chunk = sizes.front();
    const std::int64_t total = fixed(x.size(axis));
    if (chunk < 1) fail("a size is {}", chunk);
    check_turns(total / chunk);
    sizes.assign(total / chunk, chunk);
    if (total % chunk != 0) sizes.push_back(total % chunk);
  }
  Syms items;
  for (std::int64_t first = 0; const std::int64_t size : sizes) {
    const Sym part = narrow(x, axis, first, size);
    items.push_back(keeps_axis ? part : squeeze(part, axis));
    first += size;
  }
  give_items(op, items);
}

}  // namespace

void add_control_flow_ops(Converters& registry) {
  registry.add("If", convert_if);
  registry.add("Loop", convert_loop);
  registry.add("Scan", convert_scan);
  registry.add("SplitToSequence", convert_split_to_sequence);
  registry.add("SequenceEmpty", [](Op& op) {
    op.ignore({"dtype"});
    give_items(op, {});
  });
  registry.add("SequenceConstruct", [](Op& op) {
    Syms items;
    for (std::size_t slot = 0; slot < op.node().inputs().size(); ++slot) items.push_back(item(op, slot));
    give_items(op, items);
  });
  registry.add("SequenceInsert", [](Op& op) {
    Syms items = items_of(op);
    items.insert(items.begin() + position_in(op, 2, std::ssize(items), std::ssize(items)), item(op, 1));
    give_items(op, items);
  });
  registry.add("SequenceErase", [](Op& op) {
    Syms items = items_of(op);
    items.erase(items.begin() + position_in(op, 1, std::ssize(items), std::ssize(items) - 1));
    give_items(op, items);
  });
  registry.add("SequenceAt", [](Op& op) {
    const Syms items = items_of(op);
    op.result(items[position_in(op, 1, std::ssize(items), std::ssize(items) - 1)]);
  });
  registry.add("SequenceLength", [](Op& op) { op.result(size_value(op.net(), std::ssize(items_of(op)))); });
  registry.add("ConcatFromSequence", [](Op& op) {
    const std::int64_t axis = op.integer("axis", 0);
    op.result(op.flag("new_axis") ? stack(items_of(op), axis) : concat(items_of(op), axis));
  });
}

}  // namespace nnferry::mxnet::writing

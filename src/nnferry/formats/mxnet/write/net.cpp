#include "nnferry/formats/mxnet/write/net.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "nnferry/formats/mxnet/format.h"
#include "nnferry/graph/limits.h"

namespace nnferry::mxnet::writing {
namespace {

/// MXNet's wheels index with 32 bits.
void check_size(const Shape& shape) {
  constexpr std::int64_t kMostElements = std::numeric_limits<std::int32_t>::max() - 1;
  std::int64_t count = 1;
  for (const Dim& dim : shape) {
    const std::int64_t size = dim.value().value_or(1);
    if (size < 1) fail("MXNet has no empty tensors");
    if (size > kMostElements / count) fail("MXNet has no tensors of 2^31 elements or more");
    count *= size;
  }
}

Settings annotations(DType dtype, const Shape& shape) {
  const std::optional<std::int32_t> flag = flag_of(dtype);
  if (!flag) fail("MXNet has no {}", name_of(dtype));
  return {{"__dtype__", *flag}, {"__shape__", held_dims(shape)}};
}

std::vector<bool> reachable(const std::vector<SymbolNode>& nodes, const std::vector<Entry>& roots) {
  std::vector<bool> is_reached(nodes.size());
  for (const Entry& root : roots) is_reached[root.node] = true;
  for (std::size_t id = nodes.size(); id-- > 0;) {
    if (!is_reached[id]) continue;
    for (const Entry& input : nodes[id].inputs) is_reached[input.node] = true;
  }
  return is_reached;
}

/// The inputs, and then the nodes that the roots need, depth first. The order in which converters make them depends on
/// the compiler.
std::vector<std::size_t> in_order_of_use(const std::vector<SymbolNode>& nodes, const std::vector<Entry>& roots) {
  std::vector<bool> is_waiting = reachable(nodes, roots);
  std::vector<std::size_t> order;
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    if (!is_waiting[id] || nodes[id].op != "null" || nodes[id].weight) continue;
    order.push_back(id);
    is_waiting[id] = false;
  }
  std::vector<std::pair<std::size_t, bool>> pending;
  for (const Entry& root : roots | std::views::reverse) pending.emplace_back(root.node, false);
  while (!pending.empty()) {
    const auto [id, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) order.push_back(id);
    if (!is_waiting[id]) continue;
    is_waiting[id] = false;
    pending.emplace_back(id, true);
    for (const Entry& input : nodes[id].inputs | std::views::reverse) pending.emplace_back(input.node, false);
  }
  return order;
}

}  // namespace

std::int64_t fixed(const Dim& size) {
  if (const std::optional<std::int64_t> number = size.value()) return *number;
  throw UnknownSize("MXNet needs a size here that is known only at run time");
}

Ints fixed(const Shape& shape) {
  Ints dims;
  for (const Dim& size : shape) dims.push_back(fixed(size));
  return dims;
}

Ints held_dims(const Shape& shape) {
  Ints dims;
  for (const Dim& size : shape) dims.push_back(size.value().value_or(0));
  return dims.empty() ? Ints{1} : dims;
}

Setting::Setting(std::string name, std::int64_t number) : Setting(std::move(name), std::to_string(number)) {}
Setting::Setting(std::string name, double number) : Setting(std::move(name), fmt::format("{}", number)) {}
Setting::Setting(std::string name, bool flag) : Setting(std::move(name), flag ? "True" : "False") {}
Setting::Setting(std::string name, DType dtype) : Setting(std::move(name), std::string(name_of(dtype))) {}
Setting::Setting(std::string name, const Ints& tuple)
    : Setting(std::move(name), fmt::format("({}{})", fmt::join(tuple, ", "), tuple.size() == 1 ? "," : "")) {}

bool Sym::is_foldable() const { return constant && !is_shared && constant->bytes()->depth() < 2 * limits::kViewDepth; }

Sym Sym::viewed(Tensor view, std::string_view step) const {
  Sym result = net->constant(std::move(view), name);
  if (result.constant->size() > Net::kSmall) result.identity = fmt::format("{} {}", identity, step);
  return result;
}

Sym Net::input(const std::string& name, DType dtype, Shape shape) {
  check_size(shape);
  name_counts_.try_emplace(name, 0);
  Sym x;
  x.net = this;
  x.entry = {add({.op = "null", .name = name, .settings = annotations(dtype, shape), .varies = true})};
  x.dtype = dtype;
  x.shape = std::move(shape);
  note_sizes(x);
  return x;
}

Sym Net::constant(Tensor tensor, std::string name) {
  Sym x;
  x.net = this;
  x.dtype = tensor.dtype();
  x.shape.assign(tensor.dims().begin(), tensor.dims().end());
  check_size(x.shape);
  x.name = std::move(name);
  if (tensor.size() > kSmall) {
    x.identity = fmt::format("{}", fmt::ptr(tensor.bytes().get()));
    identified_.push_back(tensor.bytes());
  }
  x.constant = std::move(tensor);
  return x;
}

Sym Net::scalar(DType dtype, double number) { return constant(Tensor::from_floats(dtype, {}, {number})); }

Sym Net::auxiliary(const Sym& constant) {
  Sym x = constant;
  x.entry = {add_weight(constant, true)};
  x.constant.reset();
  return x;
}

Sym Net::apply(std::string_view op, const Syms& inputs, Settings settings, DType dtype, Shape shape) {
  check_size(shape);
  SymbolNode node{.op = std::string(op), .settings = std::move(settings)};
  std::string key(op);
  for (const Sym& input : inputs) {
    const Entry& entry = node.inputs.emplace_back(entry_of(input));
    key += fmt::format(" {}.{}", entry.node, entry.output);
    node.varies = node.varies || nodes_[entry.node].varies;
  }
  for (const Setting& setting : node.settings) key += fmt::format(" {}={}", setting.name, setting.text);
  if (op.starts_with("_random")) {
    key += fmt::format(" draw {}", nodes_.size());
    node.varies = true;
  }

  auto found = known_nodes_.find(key);
  if (found == known_nodes_.end()) {
    node.name = scope_;
    found = known_nodes_.emplace(std::move(key), add(std::move(node))).first;
  }
  Sym y;
  y.net = this;
  y.entry = {found->second};
  y.dtype = dtype;
  y.shape = std::move(shape);
  note_sizes(y);
  return y;
}

Sym Net::sibling(const Sym& first, std::size_t output, DType dtype, Shape shape) {
  Sym y = first;
  y.entry.output = output;
  y.dtype = dtype;
  y.shape = std::move(shape);
  return y;
}

bool Net::is_made_by(const Sym& x, std::string_view op) const { return !x.constant && nodes_[x.entry.node].op == op; }

void Net::note_size(const Dim& size, const Sym& x, std::int64_t axis) {
  if (!size.is_static() && carrier_positions_.try_emplace(size.key(), carriers_.size()).second)
    carriers_.push_back({x, axis, size});
}

void Net::note_sizes(const Sym& x) {
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) note_size(x.shape[axis], x, axis);
}

std::optional<Net::Carrier> Net::carrier(const Dim& size) const {
  const auto found = carrier_positions_.find(size.key());
  return found == carrier_positions_.end() ? std::nullopt : std::optional(carriers_[found->second]);
}

void Net::add_output(const Sym& x, const std::string& name) {
  Entry entry = entry_of(x);
  // An output is named after its node, so it needs one to itself. oneDNN's fusion removes a `_copy`, and would give
  // the result of a BatchNorm in place of that of the Convolution before it.
  const auto is_same = [&](const Entry& other) { return other.node == entry.node; };
  const std::string& op = nodes_[entry.node].op;
  if (op == "null" || op == "RNN" || op == "Convolution" || std::ranges::any_of(outputs_, is_same))
    entry = {add({.op = "Cast", .settings = {{"dtype", x.dtype}}, .inputs = {entry}})};
  if (x.rank() == 0) nodes_[entry.node].settings.emplace_back("__scalar__", true);
  outputs_.push_back(entry);
  output_names_.push_back(name);
}

Syms Net::unused(const Syms& inputs, const Syms& results) const {
  std::vector<Entry> roots;
  for (const Sym& result : results) {
    if (!result.constant) roots.push_back(result.entry);
  }
  const std::vector<bool> is_needed = reachable(nodes_, roots);
  Syms left;
  std::ranges::copy_if(inputs, std::back_inserter(left), [&](const Sym& x) { return !is_needed[x.entry.node]; });
  return left;
}

std::pair<std::vector<SymbolNode>, std::vector<Entry>> Net::finish() {
  std::vector<bool> is_named(nodes_.size());
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    nodes_[outputs_[i].node].name = fresh_name(output_names_[i]);
    is_named[outputs_[i].node] = true;
  }
  std::vector<SymbolNode> kept;
  std::vector<std::size_t> new_ids(nodes_.size());
  for (const std::size_t id : in_order_of_use(nodes_, outputs_)) {
    new_ids[id] = kept.size();
    SymbolNode& node = kept.emplace_back(std::move(nodes_[id]));
    if (!is_named[id] && (node.weight || node.op != "null")) node.name = fresh_name(node.name);
    for (Entry& input : node.inputs) input.node = new_ids[input.node];
  }
  for (Entry& output : outputs_) output.node = new_ids[output.node];
  return {std::move(kept), outputs_};
}

Entry Net::entry_of(const Sym& x) {
  if (x.net == nullptr) fail("a plain number stands where a tensor must");
  if (!x.constant) return x.entry;
  // A weight that has a name stays a variable of its own, whatever it holds.
  const std::string key = fmt::format("{} {} {:?} {}", name_of(x.dtype), fmt::join(held_dims(x.shape), ","), x.name,
                                      x.identity.empty() ? x.constant->bytes()->read_all() : x.identity);
  auto found = known_nodes_.find(key);
  if (found == known_nodes_.end()) found = known_nodes_.emplace(key, add_weight(x, false)).first;
  return {found->second};
}

std::size_t Net::add(SymbolNode node) {
  if (nodes_.size() >= limits::kExpandedNodes) fail("it takes more than {} nodes in MXNet", limits::kExpandedNodes);
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

std::size_t Net::add_weight(const Sym& constant, bool is_auxiliary) {
  return add({.op = "null",
              .name = constant.name.empty() ? scope_ + "_constant" : constant.name,
              .settings = annotations(constant.dtype, constant.shape),
              .weight = constant.constant->reshaped(held_dims(constant.shape)),
              .is_auxiliary = is_auxiliary});
}

std::string Net::fresh_name(std::string_view hint) {
  constexpr std::size_t kLongest = 200;
  std::string stem(hint.empty() ? "node" : hint.substr(0, kLongest));
  std::ranges::replace_if(stem, [](char c) { return c <= ' ' || c > '~' || c == '"' || c == '\\'; }, '_');
  std::string name = stem;
  while (!name_counts_.try_emplace(name, 0).second) name = fmt::format("{}_{}", stem, ++name_counts_[stem]);
  return name;
}

}  // namespace nnferry::mxnet::writing

#include "nnferry/formats/mxnet/read/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "nnferry/formats/mxnet/read/registry.h"
#include "nnferry/graph/text.h"

namespace nnferry::mxnet::reading {
namespace {

/// Which output of a node of that name `name` stands for: the node's name, or one that MXNet lists for an output.
std::optional<std::size_t> output_called(const SymbolNode& node, std::string_view name) {
  if (!name.starts_with(node.name)) return std::nullopt;
  const std::string_view suffix = name.substr(node.name.size());
  if (suffix.empty()) return 0;
  if (node.is_variable()) return std::nullopt;
  if (suffix == "_output" || suffix == "_out" || suffix == "_loss" || suffix == "_loc_target") return 0;
  if (suffix == "_state_output" || suffix == "_loc_mask" || suffix == "_score") return 1;
  if (suffix == "_statecell_output" || suffix == "_cls_target") return 2;
  constexpr std::string_view kNumbered = "_output";
  if (!suffix.starts_with(kNumbered)) return std::nullopt;
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(suffix.data() + kNumbered.size(), suffix.data() + suffix.size(), number);
  return error == std::errc() && end == suffix.data() + suffix.size() ? std::optional(number) : std::nullopt;
}

Entry find_output(const Symbol& symbol, const std::string& name) {
  std::vector<Entry> found;
  for (std::size_t place = 0; place < symbol.nodes.size(); ++place) {
    if (const auto output = output_called(symbol.nodes[place], name)) found.push_back({place, *output});
  }
  if (found.empty()) fail("the model has no node '{}'{}", printable(name), suggest_node(symbol, name));
  // The longest name fits best: `rnn_state_output` may be of `rnn_state` or of `rnn`.
  const auto length = [&](const Entry& entry) { return symbol.nodes[entry.node].name.size(); };
  const std::size_t longest = length(std::ranges::max(found, {}, length));
  std::erase_if(found, [&](const Entry& entry) { return length(entry) < longest; });
  const auto is_head = [&](const Entry& entry) { return std::ranges::count(symbol.heads, entry) > 0; };
  if (std::ranges::count_if(found, is_head) == 1) return *std::ranges::find_if(found, is_head);
  if (found.size() > 1) fail("{} nodes are called '{}'", found.size(), printable(symbol.nodes[found[0].node].name));
  return found.front();
}

}  // namespace

std::string suggest_node(const Symbol& symbol, const std::string& wrong) {
  Strings names;
  for (const SymbolNode& node : symbol.nodes) names.push_back(node.name);
  return suggest_names(wrong, names);
}

void cut_at_inputs(Symbol& symbol, const std::vector<InputSpec>& specs) {
  for (const InputSpec& spec : specs) {
    const auto is_it = [&](const SymbolNode& node) { return node.is_variable() && node.name == spec.name; };
    const auto makes_it = [&](const SymbolNode& node) { return output_called(node, spec.name).has_value(); };
    if (std::ranges::any_of(symbol.nodes, is_it) || std::ranges::none_of(symbol.nodes, makes_it)) continue;
    const Entry inner = find_output(symbol, spec.name);
    // The variable goes before its node, which may have other outputs.
    const auto redirect = [&](Entry& entry) {
      entry = entry == inner ? Entry{inner.node} : Entry{entry.node + (entry.node >= inner.node ? 1 : 0), entry.output};
    };
    for (SymbolNode& node : symbol.nodes) std::ranges::for_each(node.inputs, redirect);
    std::ranges::for_each(symbol.heads, redirect);
    if (symbol.nodes[inner.node].name == spec.name) symbol.nodes[inner.node].name += "_cut";
    symbol.nodes.insert(symbol.nodes.begin() + static_cast<std::ptrdiff_t>(inner.node),
                        {.op = "null", .name = spec.name});
  }
}

void check_weights(const Symbol& symbol, const Params& params, const Plan& plan, const std::vector<InputSpec>& specs) {
  Strings missing;
  for (std::size_t place = 0; place < symbol.nodes.size(); ++place) {
    const SymbolNode& node = symbol.nodes[place];
    const Converter* converter = plan.is_needed[place] ? registered<Converters>().find(node.op) : nullptr;
    for (std::size_t slot = 0; converter != nullptr && slot < node.inputs.size(); ++slot) {
      const SymbolNode& input = symbol.nodes[node.inputs[slot].node];
      if (converter->role(slot) == 'w' && input.is_variable() && !params.contains(input.name) &&
          std::ranges::count(specs, input.name, &InputSpec::name) == 0) {
        missing.push_back(printable(input.name));
      }
    }
  }
  if (missing.empty()) return;
  constexpr std::size_t kNamed = 3;
  const std::string names =
      fmt::format("{}{}", fmt::join(missing.begin(), missing.begin() + std::min(kNamed, missing.size()), ", "),
                  missing.size() > kNamed ? fmt::format(" and {} more", missing.size() - kNamed) : "");
  const auto is_dotted = [](const auto& entry) { return entry.first.ends_with(".weight"); };
  if (std::ranges::any_of(params, is_dotted)) {
    fail(
        "the params lack {}. They look like those of Gluon's save_parameters, whose names are not the symbol's; "
        "use the pair of files that export writes",
        names);
  }
  fail("{} {}. Name the params file with --weights, or make a weight an input with --input NAME:DIMS",
       params.empty() ? "no params file was found for" : "the params lack", names);
}

std::vector<Entry> live_inputs(const SymbolNode& node) {
  const Converter* converter = registered<Converters>().find(node.op);
  const std::size_t count = converter != nullptr ? converter->roles.find('-') : node.inputs.size();
  return {node.inputs.begin(), node.inputs.begin() + std::min(count, node.inputs.size())};
}

Plan make_plan(const Symbol& symbol, const Params& params, const Strings& outputs) {
  Plan plan{.is_needed = std::vector<bool>(symbol.nodes.size())};
  for (const std::string& name : outputs) plan.outputs.push_back({find_output(symbol, name), name});
  if (outputs.empty()) {
    for (const Entry& head : symbol.heads) plan.outputs.push_back({head});
  }
  for (const Plan::Output& output : plan.outputs) plan.is_needed[output.entry.node] = true;
  for (std::size_t place = symbol.nodes.size(); place-- > 0;) {
    if (!plan.is_needed[place]) continue;
    for (const Entry& input : live_inputs(symbol.nodes[place])) plan.is_needed[input.node] = true;
  }
  for (std::size_t place = 0; place < symbol.nodes.size(); ++place) {
    const SymbolNode& node = symbol.nodes[place];
    if (plan.is_needed[place] && node.is_variable() && !params.contains(node.name)) plan.inputs.push_back({place});
  }
  return plan;
}

}  // namespace nnferry::mxnet::reading

// Einsum by transposes, sums and matrix products.

#include <algorithm>
#include <cctype>
#include <map>

#include "nnferry/graph/clone.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// One for each axis: a letter's code, or below zero for an axis of the ellipsis, counted from its end.
using Labels = Ints;

struct Operand {
  Value* value;
  Labels labels;
};

bool has(const Labels& labels, std::int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::int64_t letter_count(std::string_view term) {
  return std::ranges::count_if(term, [](unsigned char c) { return std::isalpha(c) != 0; });
}

Labels parse_term(std::string_view term, std::int64_t hidden) {
  Labels labels;
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i).starts_with("...")) {
      for (; hidden > 0; --hidden) labels.push_back(-hidden);
      i += 2;
    } else if (letter_count(term.substr(i, 1)) == 1) {
      labels.push_back(term[i]);
    } else {
      fail("its equation is malformed");
    }
  }
  return labels;
}

std::vector<Operand> parse_operands(const Node& node, std::string_view terms) {
  if (std::ranges::count(terms, ',') + 1 != std::ssize(node.inputs())) fail("its equation does not fit its inputs");
  std::vector<Operand> operands;
  for (Value* input : node.inputs()) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(terms.size(), term.size() + 1));
    const Labels labels = parse_term(term, rank_of(input) - letter_count(term));
    if (std::ssize(labels) != rank_of(input)) fail("its equation does not fit its inputs");
    if (std::ranges::any_of(labels, [&](std::int64_t label) { return std::ranges::count(labels, label) > 1; }))
      fail("before opset 12, it cannot take a diagonal");
    operands.push_back({input, labels});
  }
  return operands;
}

Labels parse_result(std::string_view equation, const std::vector<Operand>& operands) {
  std::map<std::int64_t, int> counts;
  for (const Operand& operand : operands) {
    for (const std::int64_t label : operand.labels) ++counts[label];
  }
  Labels labels;
  if (const std::size_t arrow = equation.find("->"); arrow != std::string_view::npos) {
    labels = parse_term(equation.substr(arrow + 2), counts.empty() ? 0 : -counts.begin()->first);
    const auto is_sound = [&](std::int64_t label) {
      return counts.contains(label) && std::ranges::count(labels, label) == 1;
    };
    if (!std::ranges::all_of(labels, is_sound)) fail("its equation is malformed");
    return labels;
  }
  for (const auto& [label, count] : counts) {
    if (label < 0 || count == 1) labels.push_back(label);
  }
  return labels;
}

Value* arranged(Builder& b, const Operand& operand, const Labels& order) {
  Ints permutation;
  for (const std::int64_t label : order)
    permutation.push_back(std::ranges::find(operand.labels, label) - operand.labels.begin());
  return std::ranges::is_sorted(permutation) ? operand.value
                                             : b.op("Transpose", {operand.value}, {{"perm", permutation}});
}

Operand summed(Builder& b, const Operand& operand, const Labels& needed) {
  Ints axes;
  Labels left;
  for (std::int64_t axis = 0; const std::int64_t label : operand.labels) {
    has(needed, label) ? left.push_back(label) : axes.push_back(axis);
    ++axis;
  }
  return {axes.empty() ? operand.value : b.op("ReduceSum", {operand.value, b.ints(axes)}, {{"keepdims", 0}}), left};
}

Value* sizes(Builder& b, Value* x, std::size_t first, std::size_t count) {
  return b.op("Shape", {x},
              {{"start", static_cast<std::int64_t>(first)}, {"end", static_cast<std::int64_t>(first + count)}});
}

/// Makes one axis of the `rows` after the `batch` first, and one of the `columns` after those.
Value* as_matrices(Builder& b, Value* x, std::size_t batch, std::size_t rows, std::size_t columns) {
  if (rows == 1 && columns == 1) return x;
  const auto product = [&](std::size_t first, std::size_t count) {
    Value* result = count == 0 ? b.ints({1}) : sizes(b, x, first, 1);
    for (std::size_t i = 1; i < count; ++i) result = b.mul(result, sizes(b, x, first + i, 1));
    return result;
  };
  Value* shape = b.concat({sizes(b, x, 0, batch), product(batch, rows), product(batch + rows, columns)});
  return b.op("Reshape", {x, shape}, {{"allowzero", 1}});
}

Operand contracted(Builder& b, const Operand& first, const Operand& second, const Labels& needed) {
  Labels batch;
  Labels inner;
  Labels rows;
  Labels columns;
  for (const std::int64_t label : first.labels)
    (!has(second.labels, label) ? rows : (has(needed, label) ? batch : inner)).push_back(label);
  std::ranges::copy_if(second.labels, std::back_inserter(columns),
                       [&](std::int64_t label) { return !has(first.labels, label); });
  Value* left = arranged(b, first, joined(joined(batch, rows), inner));
  Value* right = arranged(b, second, joined(joined(batch, inner), columns));
  Value* product = b.op("MatMul", {as_matrices(b, left, batch.size(), rows.size(), inner.size()),
                                   as_matrices(b, right, batch.size(), inner.size(), columns.size())});
  if (rows.size() != 1 || columns.size() != 1) {
    Value* shape = b.concat({sizes(b, product, 0, batch.size()), sizes(b, left, batch.size(), rows.size()),
                             sizes(b, right, batch.size() + inner.size(), columns.size())});
    product = b.op("Reshape", {product, shape}, {{"allowzero", 1}});
  }
  return {product, joined(joined(batch, rows), columns)};
}

void einsum(Node& node) {
  auto equation = node.attributes.require<std::string>("equation");
  std::erase(equation, ' ');
  const std::vector<Operand> operands = parse_operands(node, std::string_view(equation).substr(0, equation.find("->")));
  const Labels result = parse_result(equation, operands);
  const auto needed_from = [&](std::size_t first) {
    Labels needed = result;
    for (; first < operands.size(); ++first) needed = joined(needed, operands[first].labels);
    return needed;
  };
  Builder b(node);
  Operand total = summed(b, operands.front(), needed_from(1));
  for (std::size_t i = 1; i < operands.size(); ++i)
    total = contracted(b, total, summed(b, operands[i], joined(needed_from(i + 1), total.labels)), needed_from(i + 1));
  replace_node(node, {b.op("Identity", {arranged(b, total, result)})});
}

}  // namespace

void add_einsum_definition(StepTable& table) { table.define("Einsum", einsum); }

}  // namespace nnferry::opset

// Blocks that repeat, branches and loops.

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/cases/sweep/graphs/drawing.h"

namespace nnferry::cases::sweep::graphs {
namespace {

using enum Motif::Takes;

/// The nodes that make `y` out of `x`, and that are no part of making `x`.
Terms nodes_between(const Term& x, const Term& y) {
  const auto collect = [](const Term& end, const Terms& known) {
    Terms found;
    const auto has = [](const Terms& terms, const Term& term) {
      return std::ranges::count(terms, term.step, &Term::step) > 0;
    };
    for (Terms pending{end}; !pending.empty();) {
      const Term term = pending.back();
      pending.pop_back();
      if (!term.step || term.step->kind != Step::Kind::Node || has(known, term) || has(found, term)) continue;
      found.push_back(term);
      pending.insert(pending.end(), term.step->inputs.begin(), term.step->inputs.end());
    }
    return found;
  };
  return collect(y, collect(x, {}));
}

Term blocks(Drawing& d, const Term& x) {
  const bool has_shortcut = d.percent(60);
  const std::int64_t list = d.between(0, 99);
  return d.repeated(x, d.between(2, 4), [&](const Term& y, std::int64_t index) {
    Term z = d.keeping_sizes(y, 3);
    if (has_shortcut) z = y + z;
    for (const Term& each : nodes_between(y, z))
      each.step->scope = fmt::format("/blocks{}.{}{}", list, index, each.step->scope);
    return z;
  });
}

Term branch(Drawing& d, const Term& x) {
  Term condition = input({}, DType::Bool, whole(0, 1));
  if (d.percent(50)) condition = compare(d.pick({"Greater", "Equal"}), size_of(x, d.axis(x)), ints({d.between(0, 2)}));
  if (d.percent(10)) condition = table({}, {d.pick({0.0, 1.0})}, DType::Bool);
  const Term y = op("If", {condition}).typed(x.dtype).sized(x.sizes);
  for (const char* name : {"then_branch", "else_branch"}) {
    const Term own = op("Identity", {x});
    const Term result = d.percent(20) ? own : d.in_subgraph([&] { return d.keeping_sizes(own, 2); });
    y.step->bodies.push_back({name, {}, {result}, {own}, {x}});
  }
  return y;
}

Term loop_of(const Term& trips, const Term& x,
             const std::function<Term(const Term& carried, const Term& counter)>& step) {
  const Term counter = body_input({}, DType::Int64);
  const Term running = body_input({}, DType::Bool);
  const Term carried = body_input(x.sizes, x.dtype);
  Term y = op("Loop", {trips, table({}, {1}, DType::Bool), x}).typed(x.dtype).sized(x.sizes);
  y.step->bodies.push_back({"body", {counter, running, carried}, {running, step(carried, counter)}});
  return y;
}

Term trip_count(Drawing& d, const Term& x) {
  if (d.percent(40)) return integer(d.between(0, 3));
  return d.percent(50) ? input({}, DType::Int64, whole(0, 3)) : op("Squeeze", {size_of(x, d.axis(x))}).sized({});
}

Term loop(Drawing& d, const Term& x) {
  const bool counts = d.percent(40);
  const Term y = loop_of(trip_count(d, x), x, [&](const Term& carried, const Term& counter) {
    const Term next = d.in_subgraph([&] { return op("Tanh", {d.keeping_sizes(carried, 2)}); });
    return counts ? next + cast(counter, DType::Float32) : next;
  });
  Body& body = y.step->bodies.back();
  if (d.percent(25)) body.outputs[0] = compare("Less", body.inputs[0], integer(1));
  if (d.percent(50)) {
    body.outputs.push_back(d.percent(70) ? op("Neg", {body.inputs[2]}) : op("Relu", {x}));
    body.declares_sizes = true;  // After no turns, only that tells them.
    y.step->outputs = 2;
    d.expose(y.sibling(1));
  }
  return y;
}

Term nested_loops(Drawing& d, const Term& x) {
  const std::function<Term(const Term&, std::int64_t)> nest = [&](const Term& y, std::int64_t depth) {
    if (depth == 0) return op("Tanh", {y});
    return loop_of(integer(depth == 1 ? 2 : 1), y,
                   [&](const Term& carried, const Term&) { return nest(carried, depth - 1); });
  };
  return nest(x, d.pick({2, 2, 3, 3, 3, 22}));
}

/// What it carries grows with each turn.
Term growing_loop(Drawing& d, const Term& x) {
  const std::int64_t trips = d.between(0, 2);
  const std::int64_t axis = d.axis(x);
  const Term y =
      loop_of(integer(trips), x, [&](const Term& carried, const Term&) { return concat({carried, x}, axis); });
  return y.sized(axis, x.size(axis) * (trips + 1));
}

}  // namespace

void add_structure_motifs(Motifs& motifs) {
  motifs.insert(motifs.end(), {{blocks, Anything, 2, true},
                               {blocks, Rows, 6, true},
                               {blocks, Image, 6, true},
                               {branch, Anything, 3, true},
                               {loop, Anything, 3, true},
                               {nested_loops, Anything, 1},
                               {growing_loop, Anything, 1}});
}

}  // namespace nnferry::cases::sweep::graphs

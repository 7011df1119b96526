#include <algorithm>

#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// The operands from `first` on. Constants and handles pass as they are.
std::vector<Held> arguments_of(Op& op, std::size_t first) {
  std::vector<Held> arguments;
  for (std::size_t slot = first; slot < op.operation().inputs.size(); ++slot) {
    const Held& held = op.held(slot);
    arguments.push_back(held.value != nullptr ? Held{.value = op.stored(slot).value()} : held);
  }
  return arguments;
}

Value* value_of(Builder& b, const Held& held) {
  if (!held.handle.empty()) fail("a variable's handle passes through it");
  return held.value != nullptr ? held.value : constant_term(b, *held.constant, held.is_widened).value();
}

/// Gives the states the last of the values, and returns the others.
Values take_states(States& states, Values values) {
  const auto first = values.end() - std::ssize(states.current());
  states.set_current({first, values.end()});
  values.erase(first, values.end());
  return values;
}

/// Puts the states back as they were, so that none keeps a value of a nested graph.
class Restorer {
 public:
  explicit Restorer(States& states) : states_(&states), before_(states.current()) {}
  Restorer(const Restorer&) = delete;
  Restorer& operator=(const Restorer&) = delete;
  ~Restorer() { states_->restore(before_); }

 private:
  States* states_;
  Values before_;
};

Values with_states(const States& states, Values values) {
  std::ranges::copy(states.current(), std::back_inserter(values));
  return values;
}

void convert_if(Op& op) {
  Translator& translator = op.frame().translator();
  Builder& b = op.builder();
  const std::vector<Held> arguments = arguments_of(op, 1);
  const auto side = [&](std::string_view graph) {
    const Restorer restorer(translator.states());
    Values results;
    for (const Held& held : translator.call(op.integer(graph, 0), arguments)) results.push_back(value_of(b, held));
    return with_states(translator.states(), results);
  };
  op.ignore({"first_graph", "second_graph"});
  const Values results =
      b.branch(op.stored(0).value(), [&] { return side("first_graph"); }, [&] { return side("second_graph"); });
  for (Value* result : take_states(translator.states(), results)) op.result({.value = result});
}

class While {
 public:
  explicit While(Op& op)
      : translator_(&op.frame().translator()),
        test_(op.integer("first_graph", 0)),
        body_(op.integer("second_graph", 0)) {}

  /// A streaming model's loop over time often has one turn. That needs no Loop, and keeps the sizes known.
  std::optional<std::vector<Held>> run_once(const std::vector<Held>& seeds) {
    if (translator_->depth() > 1 || !translator_->states().current().empty()) return std::nullopt;
    if (constant_ints(goes_on(seeds)) != Ints{1}) return std::nullopt;
    std::vector<Held> results = translator_->call(body_, seeds);
    return constant_ints(goes_on(results)) == Ints{0} ? std::optional(results) : std::nullopt;
  }

  std::vector<Held> run(std::vector<Held> all) {
    Builder& b = translator_->builder();
    States& states = translator_->states();
    Value* condition = goes_on(all);
    if (body_ < 0 || body_ >= std::ssize(translator_->program().graphs)) fail("its body is missing");
    const Subgraph& body = translator_->program().graphs[body_];
    if (body.inputs.size() != all.size() || body.outputs.size() != all.size())
      fail("its body does not fit its operands");
    // What the body hands on unchanged, such as a weight, is not carried.
    Ints places = iota(std::ssize(all));
    std::erase_if(places, [&](std::int64_t i) { return body.inputs[i] == body.outputs[i]; });
    Values seeds;
    for (const std::int64_t i : places) seeds.push_back(value_of(b, all[i]));
    const auto with = [&](const Values& carried) {
      std::vector<Held> held = all;
      for (std::size_t i = 0; Value* value : take_states(states, carried)) held[places[i++]] = {.value = value};
      return held;
    };
    const auto turn = [&](Value* /*counter*/, const Values& carried) {
      const Restorer restorer(states);
      const std::vector<Held> results = translator_->call(body_, with(carried));
      Values next;
      for (const std::int64_t i : places) next.push_back(value_of(b, results[i]));
      Value* again = goes_on(results);
      return Builder::Turn{with_states(states, next), again};
    };
    return with(b.loop(nullptr, condition, with_states(states, seeds), turn));
  }

 private:
  Value* goes_on(const std::vector<Held>& values) {
    const std::vector<Held> results = translator_->call(test_, values);
    if (results.size() != 1) fail("its condition has {} results", results.size());
    return value_of(translator_->builder(), results[0]);
  }

  Translator* translator_;
  std::int64_t test_;
  std::int64_t body_;
};

void convert_while(Op& op) {
  While loop(op);
  const std::vector<Held> seeds = arguments_of(op, 0);
  const std::optional<std::vector<Held>> once = loop.run_once(seeds);
  for (const Held& result : once ? *once : loop.run(seeds)) op.result(result);
}

/// A fused operator that brings its own definition.
void convert_composite(Op& op) {
  op.ignore({"name"});
  for (const Held& result : op.frame().translator().call(op.integer("first_graph", 0), arguments_of(op, 0)))
    op.result(result);
}

}  // namespace

void add_control_flow_ops(Converters& r) {
  r.add("IF", convert_if);
  r.add("WHILE", convert_while);
  r.add("STABLEHLO_COMPOSITE", convert_composite);
}

}  // namespace nnferry::tflite

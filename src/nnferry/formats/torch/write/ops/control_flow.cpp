#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

using Kind = py::Statement::Kind;

/// What Python can test for truth: a number, or a tensor of one element.
Expr truth(Emitter& emitter, const Value& value) {
  const std::optional<Exprs> numbers = emitter.numbers(value);
  return numbers && numbers->size() == 1 ? numbers->front() : emitter.object(value);
}

/// A variable that is assigned again later.
Expr start_variable(Emitter& emitter, const Expr& value, std::string hint, bool holds_memory = true) {
  Expr variable = py::variable(std::move(hint), holds_memory);
  emitter.add(py::assign(variable, value));
  return variable;
}

void convert_if(Op& op) {
  op.ignore({"then_branch", "else_branch"});
  Emitter& emitter = op.emitter();
  const auto sizes_in = [&](std::size_t slot) {
    return op.wants(slot) ? op.node().output(slot)->elements : std::nullopt;
  };
  // A variable for each result, or for each of its elements if those are sizes.
  std::vector<Exprs> results(op.node().outputs().size());
  for (std::size_t slot = 0; slot < results.size(); ++slot) {
    for (std::size_t i = 0; i < sizes_in(slot).value_or(Shape(1)).size(); ++i)
      results[slot].push_back(sizes_in(slot) ? py::variable("length", false) : py::variable());
  }
  const auto give = [&](Graph& graph, std::size_t slot) {
    const std::optional<Exprs> numbers =
        sizes_in(slot) ? emitter.numbers(*graph.outputs()[slot]) : Exprs{emitter.operand(graph.sink(), slot)};
    if (!numbers)
      return emitter.add(
          py::assign(py::tuple(results[slot]), emitter.operand(graph.sink(), slot).method("flatten").method("tolist")));
    for (std::size_t i = 0; i < numbers->size(); ++i) emitter.add(py::assign(results[slot][i], (*numbers)[i]));
  };
  const auto branch = [&](std::string_view name) {
    return emitter.nested([&] {
      Graph& graph = op.node().subgraph(name);
      emitter.emit(graph);
      for (std::size_t slot = 0; slot < results.size(); ++slot) {
        if (op.wants(slot)) give(graph, slot);
      }
    });
  };
  const Expr condition = truth(emitter, *op.node().input(0));
  py::Block yes = branch("then_branch");
  emitter.add({Kind::If, {}, condition, std::move(yes), branch("else_branch")});
  for (std::size_t slot = 0; slot < results.size(); ++slot) {
    sizes_in(slot) ? op.result_sizes(slot, results[slot]) : op.result(slot, results[slot][0]);
  }
}

/// What Loop, Scan and SequenceMap share: values that pass from one iteration to the next, and lists that collect one
/// value from each. The node's outputs are the former, then the latter.
class Iteration {
 public:
  Iteration(Op& op, std::size_t first_carried, std::size_t count, std::size_t first_result)
      : op_(&op), body_(&op.node().subgraph("body")), first_result_(first_result) {
    op.ignore({"body"});
    Emitter& emitter = op.emitter();
    for (std::size_t slot = first_carried; slot < first_carried + count; ++slot) {
      carried_.push_back(start_variable(emitter, op.input(slot), "state"));
      emitter.bind(*body_->inputs[slot], carried_.back());
    }
    for (std::size_t slot = count; slot < op.node().outputs().size(); ++slot) {
      lists_.push_back(op.wants(slot) ? start_variable(emitter, py::list({}), "steps") : Expr());
    }
  }

  [[nodiscard]] Graph& body() const { return *body_; }

  /// Writes one iteration. `targets` get `values` along with the carried values.
  void step(const std::function<void(Exprs& targets, Exprs& values)>& more = {}) {
    Emitter& emitter = op_->emitter();
    emitter.emit(*body_);
    const auto result = [&](std::size_t index) { return emitter.operand(body_->sink(), first_result_ + index); };
    for (std::size_t i = 0; i < lists_.size(); ++i) {
      if (!lists_[i].is_none()) emitter.add(py::evaluate(lists_[i].method("append", {result(carried_.size() + i)})));
    }
    Exprs targets;
    Exprs values;
    if (more) more(targets, values);
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      const Expr value = result(i);
      if (value.variable() == carried_[i].variable()) continue;
      targets.push_back(carried_[i]);
      values.push_back(value);
    }
    // All at once: one carried value may be another's next.
    if (targets.size() == 1) emitter.add(py::assign(targets[0], values[0]));
    if (targets.size() > 1) emitter.add(py::assign(py::tuple(targets), py::tuple(values)));
  }

  /// Gives the node's outputs. `collect` makes one from a list, and the index of that among the lists.
  void finish(const std::function<Expr(const Expr&, std::size_t)>& collect) {
    for (std::size_t i = 0; i < carried_.size(); ++i) op_->result(i, carried_[i]);
    for (std::size_t i = 0; i < lists_.size(); ++i) {
      if (!lists_[i].is_none()) op_->result(carried_.size() + i, collect(lists_[i], i));
    }
  }

  /// The list as a tensor. After no iterations, sizes that only an iteration could tell are as the body declares
  /// them, or else 0.
  [[nodiscard]] Expr stacked(const Expr& list, std::size_t index, std::int64_t axis) const {
    const std::size_t slot = first_result_ + carried_.size() + index;
    const Type& type = body_->outputs()[slot]->type;
    const Shape declared = body_->ports()[slot].declared.shape.value_or(Shape{});
    const Shape shape = type.shape.value_or(declared);
    Ints dims;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const Dim& size = shape[i].is_static() || declared.size() != shape.size() ? shape[i] : declared[i];
      dims.push_back(size.value().value_or(0));
    }
    if (type.dtype == DType::String) return helper("stack_strings", {list, axis, py::ints(dims)});
    return helper("stack", {list, axis, py::ints(dims), op_->dtype_of(type.dtype), op_->device()});
  }

 private:
  Op* op_;
  Graph* body_;
  std::size_t first_result_;
  Exprs carried_;
  Exprs lists_;
};

void convert_loop(Op& op) {
  Emitter& emitter = op.emitter();
  const Expr trips = op.has(0) ? py::builtin("range", {op.scalar(0)}) : py::name("itertools").method("count");
  Iteration iteration(op, 2, op.node().inputs().size() - 2, 1);
  const Values& arguments = iteration.body().inputs;
  const Value* goes_on = iteration.body().outputs()[0];
  const bool starts = !op.has(1) || op.constant_ints(1) == Ints{1};
  const bool never_stops = starts && (goes_on == arguments[1] || constant_ints(goes_on) == Ints{1});
  const auto as_bool = [&](const Value& value) {
    return emitter.numbers(value) ? truth(emitter, value) : py::builtin("bool", {emitter.object(value)});
  };
  const Expr running =
      never_stops ? Expr(true)
                  : start_variable(emitter, starts ? Expr(true) : as_bool(*op.node().input(1)), "running", false);
  const Expr counter = py::variable("i", false);

  py::Block body = emitter.nested([&] {
    if (!never_stops) emitter.add({Kind::If, {}, py::unary("not", running), {{Kind::Break}}});
    emitter.bind_numbers(*arguments[0], {counter});
    emitter.ranges().assume(*arguments[0], {0, 0x1p48});  // So many turns would take Python years.
    emitter.bind_numbers(*arguments[1], {running});
    iteration.step([&](Exprs& targets, Exprs& values) {
      if (never_stops || goes_on == arguments[1]) return;
      targets.push_back(running);
      values.push_back(as_bool(*goes_on));
    });
  });
  emitter.add({Kind::For, counter, trips, std::move(body)});
  iteration.finish([&](const Expr& list, std::size_t index) { return iteration.stacked(list, index, 0); });
}

void convert_scan(Op& op) {
  Emitter& emitter = op.emitter();
  const auto scanned = static_cast<std::size_t>(op.integer("num_scan_inputs", 1));
  const std::size_t count = op.node().inputs().size() - scanned;
  const auto entry = [&](std::string_view attribute, std::size_t index) {
    const Ints values = op.ints(attribute);
    return index < values.size() ? values[index] : 0;
  };
  op.ignore({"scan_output_axes", "scan_output_directions"});
  const Exprs inputs = op.inputs();
  const Expr length = op.size(count, entry("scan_input_axes", 0));
  Iteration iteration(op, 0, count, 0);
  const Expr counter = py::variable("i", false);
  py::Block body = emitter.nested([&] {
    for (std::size_t i = 0; i < scanned; ++i) {
      const Expr position = entry("scan_input_directions", i) == 0 ? counter : Expr(-1) - counter;
      const Exprs where{position, entry("scan_input_axes", i)};
      const bool is_text = op.dtype(count + i) == DType::String;
      emitter.bind(*iteration.body().inputs[count + i],
                   is_text ? helper("select_strings", {inputs[count + i], where[1], where[0]})
                           : inputs[count + i].method("select", {where[1], where[0]}));
    }
    iteration.step();
  });
  emitter.add({Kind::For, counter, py::builtin("range", {length}), std::move(body)});
  iteration.finish([&](const Expr& list, std::size_t index) {
    const bool is_reversed = entry("scan_output_directions", index) != 0;
    return iteration.stacked(is_reversed ? list[py::slice({}, {}, -1)] : list, index, entry("scan_output_axes", index));
  });
}

void convert_sequence_map(Op& op) {
  Emitter& emitter = op.emitter();
  const Exprs inputs = op.inputs();
  Iteration iteration(op, 0, 0, 0);
  const Expr counter = py::variable("i", false);
  py::Block body = emitter.nested([&] {
    for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
      emitter.bind(*iteration.body().inputs[slot],
                   op.type(slot).kind == Type::Kind::Sequence ? inputs[slot][counter] : inputs[slot]);
    }
    iteration.step();
  });
  emitter.add({Kind::For, counter, py::builtin("range", {py::builtin("len", {inputs[0]})}), std::move(body)});
  iteration.finish([](const Expr& list, std::size_t /*index*/) { return list; });
}

}  // namespace

void add_control_flow_ops(Converters& registry) {
  registry.add("If", convert_if);
  registry.add("Loop", convert_loop);
  registry.add("Scan", convert_scan);
  registry.add("SequenceMap", convert_sequence_map);
}

}  // namespace nnferry::pytorch

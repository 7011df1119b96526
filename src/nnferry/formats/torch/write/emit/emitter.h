#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "nnferry/analysis/precision.h"
#include "nnferry/analysis/ranges.h"
#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/formats/torch/write/modules/facts.h"
#include "nnferry/formats/torch/write/python/statement.h"
#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

class CustomCalls;

/// Writes the body of `forward`, node by node, and remembers how Python holds each value.
///
/// A value is held as an object (a tensor, a list, ...) or, if it is made from sizes, on the host as one Python number
/// for each element. Either form is made from the other where it is needed.
class Emitter {
 public:
  /// `float_type` is the model's own: it is written as whatever dtype the module has when it runs, except
  /// where it is precise.
  Emitter(State& state, Diagnostics& diagnostics, DType float_type, const Precision& precision,
          const CustomCalls& custom);

  /// Converts the graph's nodes into the current block. Those that cannot be converted are reported.
  void emit(Graph& graph);
  /// Runs `write` with a new current block, and returns that block.
  py::Block nested(const std::function<void()>& write);
  void add(py::Statement statement);
  /// A variable that holds `value`, unless that is as simple as one.
  py::Expr local(const py::Expr& value, std::string hint = {}, bool holds_memory = true);

  void bind(const Value& value, const py::Expr& object);
  void bind_numbers(const Value& value, py::Exprs numbers);
  /// For the shape of a tensor of unknown rank: a Python sequence of any length.
  void bind_sizes(const Value& value, const py::Expr& sizes);

  /// The value as a tensor, or as the list, dict or array that stands for it.
  py::Expr object(const Value& value);
  /// The node's input as an object, in the type that the node computes in. The node may be a graph's sink.
  py::Expr operand(const Node& node, std::size_t slot);
  /// The node's input as Python numbers, as `numbers` gives them. A limit is that of the type that the node computes
  /// in.
  std::optional<py::Exprs> operand_numbers(const Node& node, std::size_t slot);
  /// A number as `dtype` can hold it, if that is smaller than the model's own type.
  [[nodiscard]] py::Expr saturated(const Tensor& number, const py::Expr& dtype) const;
  /// Its elements, if they are on the host or it is a small plain constant.
  std::optional<py::Exprs> numbers(const Value& value);
  [[nodiscard]] bool is_on_host(const Value& value) const { return numbers_.contains(&value); }
  [[nodiscard]] std::optional<py::Expr> sizes(const Value& value) const;
  /// A Python number equal to `dim`: a literal, one that is at hand, or else what `compute` gives.
  py::Expr number_for(const Dim& dim, const std::function<py::Expr()>& compute);

  /// For the node that is being converted.
  py::Expr dtype(DType dtype);
  py::Expr device();
  [[nodiscard]] State& state() { return *state_; }
  [[nodiscard]] const Precision& precision() const { return *precision_; }
  [[nodiscard]] Ranges& ranges() { return ranges_; }
  [[nodiscard]] const Facts& facts() const { return facts_; }

  /// Defines `dtype` and `device` at the top, and returns all that was written. `graph` is the main one.
  py::Block finish(const Graph& graph);

  void note_cached(const py::Expr& variable) { facts_.cached.insert(variable.variable()); }

 private:
  void emit(Node& node);
  /// A variable for the object, whose type the later steps can look up.
  py::Expr described(const Value& value, const py::Expr& object);
  void lower_results(const Node& node);
  py::Expr lowered(const Value& value, const py::Expr& object);
  py::Expr from_host(const Value& value, const py::Expr& dtype);
  void report_unconverted(const Node& node);
  py::Expr follow(const Graph& graph, std::optional<DType> dtype);

  State* state_;
  Diagnostics* diagnostics_;
  const Precision* precision_;
  const CustomCalls* custom_;
  Facts facts_;
  Ranges ranges_;
  int depth_ = 0;  ///< Of the current block.
  py::Block block_;
  const Node* node_ = nullptr;
  std::unordered_map<const Value*, py::Expr> objects_;
  std::unordered_map<const Value*, py::Expr> lowered_;  ///< Precise values, in the module's type.
  std::unordered_map<const Value*, py::Exprs> numbers_;
  std::unordered_map<const Value*, py::Expr> sizes_;
  std::unordered_map<std::string, py::Expr> known_dims_;
  std::vector<std::string> known_dim_order_;   ///< To forget those of a block at its end.
  std::unordered_set<const Value*> in_doubt_;  ///< Made from a node that was reported: their types may be lacking.
  std::string cut_advice_;
};

}  // namespace nnferry::pytorch

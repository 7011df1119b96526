#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/formats/mxnet/write/net.h"
#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/graph.h"

namespace nnferry::mxnet::writing {

/// Whether MXNet takes and gives tensors of this type.
bool is_native(DType dtype);
/// The type that holds elements of `dtype` between nodes. Throws if MXNet has none.
DType held_type(DType dtype);
/// Whether it is a tensor that is known to have no elements.
bool is_empty(const Value& value);

/// Runs the converters over a normalized graph, and knows what stands for each of its values in the Net.
class Lowering {
 public:
  Lowering(Net& net, Diagnostics& diagnostics) : net_(&net), diagnostics_(&diagnostics) {}

  [[nodiscard]] Net& net() const { return *net_; }

  /// Converts the main graph. What stands in the way is reported.
  void emit_model(Graph& graph);
  /// Converts a nested graph whose inputs are bound. It may be converted many times, as a loop is unrolled.
  void emit_nested(Graph& graph);

  /// In its held type. Throws if the value has no form in MXNet.
  Sym tensor(const Value& value);
  /// The items of a sequence, which exists only while converting.
  const Syms& sequence(const Value& value);
  [[nodiscard]] std::optional<Tensor> constant(const Value& value) const;
  /// Whether its elements follow from the shapes of the inputs alone.
  [[nodiscard]] bool comes_from_sizes(const Value& value) const;

  void bind(const Value& value, Sym x);
  /// For an input of a nested graph, whose shape may differ from turn to turn.
  void bind_argument(const Value& value, Sym x) { tensors_[&value] = std::move(x); }
  void bind(const Value& value, Syms items) { sequences_[&value] = std::move(items); }
  [[nodiscard]] bool is_bound(const Value& value) const;

 private:
  /// Why a value has no tensor. That is a problem only for a node that needs one.
  struct Lack {
    std::string reason;  ///< Empty if the cause was reported.
    bool of_size = false;

    static Lack of(const Error& error) { return {error.what(), dynamic_cast<const UnknownSize*>(&error) != nullptr}; }
  };

  void emit(Node& node);
  void give_up(const Node& node, const Lack& lack);
  void report(const Node& node, const Lack& lack);
  Syms declare_inputs(const Graph& graph);
  void declare_outputs(Graph& graph, const Syms& inputs);
  [[noreturn]] void fail_lacking(const Value& value) const;

  Net* net_;
  Diagnostics* diagnostics_;
  std::unordered_map<const Value*, Sym> tensors_;
  std::unordered_map<const Value*, Syms> sequences_;
  std::unordered_map<const Value*, Lack> lacks_;
  std::unordered_set<const Value*> from_data_;
  std::string size_advice_;
  int depth_ = 0;
  std::size_t emitted_nodes_ = 0;
};

}  // namespace nnferry::mxnet::writing

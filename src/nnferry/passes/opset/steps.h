#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/graph/graph.h"

/// Everything that differs between the versions of an operator. Going up, a version without a step only allows more
/// than the one before it. Going down, a node passes only the versions that the table accounts for.
namespace nnferry::opset {

/// Rewrites a node in place or replaces it; new nodes may be built around it. Its inputs are typed. Throws if it can't.
using Rewrite = std::function<void(Node&)>;

struct Step {
  int version;   ///< The first opset with the new form.
  Rewrite up;    ///< Empty if every older node means the same in this version.
  Rewrite down;  ///< Empty if a node that fits the older schema means the same there, or if nobody has checked.
  bool only_widens = false;  ///< Tells those two apart.
};

/// An attribute that a later version takes as an input.
struct MovedAttribute {
  std::string_view name;
  std::size_t slot;
  DType dtype = DType::Int64;  ///< `Undefined` for that of the first input.
};

class StepTable {
 public:
  /// `op` is `Softmax`, or `domain::Name`.
  void add(std::string_view op, int version, Rewrite up);
  void add(std::initializer_list<std::string_view> ops, int version, const Rewrite& up);
  void move_to_inputs(std::initializer_list<std::string_view> ops, int version,
                      const std::vector<MovedAttribute>& moved);
  /// For an operator that no opset has any more. `replace` must leave no node of that name.
  void retire(std::string_view op, Rewrite replace);

  /// `rewrite` gets a node whose version is already `version - 1`.
  void down(std::initializer_list<std::string_view> ops, int version, const Rewrite& rewrite);
  /// Records that this version only added types, attributes or inputs to the operators, whose names spaces separate.
  void widen(int version, std::string_view ops);
  /// How to compute an operator in an opset that lacks it. Without this, its function body is used.
  void define(std::string_view op, Rewrite replace);

  /// Null if the table has nothing on that version.
  [[nodiscard]] const Step* find(const std::string& op, int version) const;
  /// Null if the operator has none.
  [[nodiscard]] const Rewrite* definition(const std::string& op) const;
  /// The first step up that the node has not taken, or null.
  [[nodiscard]] const Step* next(const Node& node) const;
  [[nodiscard]] const std::unordered_map<std::string, std::vector<Step>>& all() const { return steps_; }

 private:
  Step& at(std::string_view op, int version);

  std::unordered_map<std::string, std::vector<Step>> steps_;
  std::unordered_map<std::string, Rewrite> definitions_;
};

const StepTable& steps();

/// Tells the nodes of `com.microsoft.nchwc` their block size, which only the graph as a whole shows. Their steps need
/// it.
void note_channel_blocks(Graph& graph);
/// Erases the hint on memory that every operator once took.
void drop_memory_hint(Node& node);
/// Takes the node's next step towards the newest form, and returns true. If none is left, marks it as the newest.
bool step_up(Node& node);
/// Takes a typed node to the version before its own. Returns whether that may have changed the graph around it.
bool step_down(Node& node);
/// Writes a Resize's omitted inputs and its transformation as its version wants them. Throws if it can't.
void spell_resize(Node& node);

void add_attention_steps(StepTable& table);
void add_attribute_steps(StepTable& table);
void add_down_arithmetic(StepTable& table);
void add_down_indexing(StepTable& table);
void add_down_resize(StepTable& table);
void add_down_steps(StepTable& table);
void add_einsum_definition(StepTable& table);
void add_grid_sample_definition(StepTable& table);
void add_meaning_steps(StepTable& table);
void add_ml_steps(StepTable& table);
void add_microsoft_steps(StepTable& table);
void add_nchwc_steps(StepTable& table);
void add_qonnx_steps(StepTable& table);
void add_quantized_steps(StepTable& table);
void add_resize_steps(StepTable& table);
void add_retired_steps(StepTable& table);
void add_scan_steps(StepTable& table);
void add_widenings(StepTable& table);

}  // namespace nnferry::opset

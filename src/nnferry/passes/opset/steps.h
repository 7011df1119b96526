#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/graph/graph.h"

/// Everything that differs between the versions of an operator. A version without a step only allows more than the
/// one before it.
namespace nnferry::opset {

/// Rewrites a node in place or replaces it; new nodes may be built around it. Its inputs are typed. Throws if it can't.
using Rewrite = std::function<void(Node&)>;

struct Step {
  int version;  ///< The first opset with the new form.
  Rewrite up;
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

  /// The first step that the node has not taken, or null.
  [[nodiscard]] const Step* next(const Node& node) const;
  [[nodiscard]] const std::unordered_map<std::string, std::vector<Step>>& all() const { return steps_; }

 private:
  std::unordered_map<std::string, std::vector<Step>> steps_;
};

const StepTable& steps();

/// Takes the node's next step towards the newest form, and returns true. If none is left, marks it as the newest.
bool step_up(Node& node);

void add_attention_steps(StepTable& table);
void add_attribute_steps(StepTable& table);
void add_meaning_steps(StepTable& table);
void add_ml_steps(StepTable& table);
void add_microsoft_steps(StepTable& table);
void add_resize_steps(StepTable& table);
void add_retired_steps(StepTable& table);
void add_scan_steps(StepTable& table);

}  // namespace nnferry::opset

#pragma once

#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "nnferry/build/term.h"
#include "nnferry/formats/tflite/read/files/program.h"
#include "nnferry/graph/model.h"

namespace nnferry::tflite {

/// What an interpreter keeps from one call to the next. Each state that changes becomes an input and an output of the
/// model. It holds real numbers, in the layout that the inside of the model has.
class States {
 public:
  struct State {
    std::string key;
    Value* input;
    Value* current;
    Tensor initial;
    bool is_first = false;
    const TensorInfo* levels = nullptr;  ///< For a variable that is quantized in the file.
  };

  States(const Program& program, Graph& graph);

  /// The name under which a VAR_HANDLE's variable is kept.
  static std::string key_of(const Operation& handle);

  /// Whether a CALL_ONCE calls the graph.
  [[nodiscard]] bool initializes(const Subgraph& graph) const { return initializers_.contains(&graph); }
  /// Gives a variable its first value. One that nothing assigns to later is no state, and stays this constant.
  void initialize(const std::string& key, const TensorInfo& value);
  /// Null for a state, and for a variable that has no first value.
  [[nodiscard]] const TensorInfo* constant(const std::string& key) const;
  /// A state that starts as float32 zeros, unless it is there already.
  State& with_zeros(const std::string& key, const std::string& name, const Shape& dims);
  /// Null if there is none.
  State* find(const std::string& key);

  /// For a branch or a loop, which must carry them.
  [[nodiscard]] Values current() const;
  void set_current(const Values& values);
  /// Those that are newer than these values go back to their inputs.
  void restore(const Values& values) noexcept;

  /// Adds the inputs and outputs of those that the model's outputs depend on, and removes dead nodes.
  void finish(Model& model);

  /// The keys and the values of each hash table.
  std::map<std::string, std::pair<Tensor, Tensor>> tables;

 private:
  void survey(const Subgraph& graph);
  State& add(const std::string& key, const std::string& name, Type type, Tensor initial);

  Graph* graph_;
  std::set<const Subgraph*> initializers_;
  std::set<std::string> assigned_;
  bool assigns_to_any_ = false;
  /// How each variable is first read: as which tensor, and whether that is an image.
  std::map<std::string, std::pair<const TensorInfo*, bool>> readings_;
  std::map<std::string, TensorInfo> constants_;
  std::list<State> states_;
};

}  // namespace nnferry::tflite

#pragma once

#include <map>
#include <string>
#include <vector>

#include "nnferry/analysis/inference.h"
#include "nnferry/build/builder.h"
#include "nnferry/convert/reader.h"
#include "nnferry/formats/paddle/read/files/program.h"
#include "nnferry/formats/paddle/read/sequences.h"
#include "nnferry/graph/model.h"

namespace nnferry::paddle {

struct Converter;

/// The program as a graph. The operators that have no form in it, and that an output needs, are its `problems`.
Model translate(Program& program, const std::map<std::string, Tensor>& weights, const ReadOptions& options);

/// Runs a program's operations in order, with the values of a graph in its variables.
class Translator {
 public:
  Translator(const Program& program, Graph& graph, const ReadOptions& options)
      : program_(&program),
        options_(&options),
        builder_(graph, nullptr, nullptr, &inference_),
        values_(program.variables.size()),
        lods_(program.variables.size()) {}

  void run(const Block& block);
  /// Runs a nested block with `values` in the variables `bound`. Returns what `results` then hold, with null for one
  /// that nothing wrote. Afterwards every variable is as it was before.
  Values call(const Block& block, const VariableIds& bound, const Values& values, const VariableIds& results);

  [[nodiscard]] Builder& builder() { return builder_; }
  [[nodiscard]] const Variable& variable(VariableId id) const { return program_->variables[id]; }
  /// The recorded type of each tensor in the slot.
  [[nodiscard]] std::vector<Type> declared(const Slot& slot) const;

  /// What a variable holds now: one value, or those of a list. Empty if nothing has written it.
  [[nodiscard]] Values& held(VariableId id) { return values_[id]; }
  [[nodiscard]] const Lod& lod(VariableId id) const { return lods_[id]; }
  void set_lod(VariableId id, Lod lod);
  /// Whether no tensor so far has held more than one sequence.
  [[nodiscard]] bool has_lone_sequences() const { return has_lone_sequences_; }
  /// Whether just one operation reads the value, so that it may be taken into that one's node.
  [[nodiscard]] bool is_read_once(const Value* value) const;
  /// The one value in a variable, or null.
  Value* current(VariableId id);
  /// What these hold, end to end. Throws if one was never written, but for a tensor array, which is then empty.
  Values read(const VariableIds& ids);
  /// The variables outside the block that it writes, and that anything reads.
  [[nodiscard]] VariableIds written_by(const Block& block) const;

 private:
  void run(const Operation& operation);
  std::vector<Values> convert(const Operation& operation, const Converter& converter, std::map<VariableId, Lod>& lods);
  std::vector<Values> convert_custom(const Operation& operation, const std::string& name);
  /// A node with all of the operation's operands, and results of their recorded types.
  std::vector<Values> opaque(const Operation& operation, std::string_view name, Attributes attributes);
  [[nodiscard]] Values operands_of(const Operation& operation) const;
  [[nodiscard]] bool reads_stand_in(const Operation& operation) const;
  [[nodiscard]] bool reads_untyped(const Operation& operation) const;
  void bind(const Slot& slot, const Values& values);
  /// The LoD that each of the results' variables gets, unless the converter says otherwise.
  [[nodiscard]] std::map<VariableId, Lod> inherited_lods(const Operation& operation,
                                                         const std::vector<Values>& results) const;
  [[nodiscard]] std::shared_ptr<const Origin> origin_of(const Operation& operation, const Converter* converter) const;

  const Program* program_;
  const ReadOptions* options_;
  Inference inference_;
  Builder builder_;
  std::vector<Values> values_;
  std::vector<Lod> lods_;
  bool has_lone_sequences_ = true;
};

}  // namespace nnferry::paddle

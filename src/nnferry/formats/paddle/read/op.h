#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/build/builder.h"
#include "nnferry/convert/attribute_reader.h"
#include "nnferry/formats/paddle/read/sequences.h"

namespace nnferry::paddle {

class Translator;
struct Operation;
struct Signature;

/// One operation as its converter sees it, whichever format it came from.
///
/// Operands, attributes and results go by their names in the registered signature, which are PIR's. Any other name is
/// looked up as the file spells it. An attribute or operand that the converter never asks for is a refusal, unless it
/// is known to be harmless. To refuse, call `fail` with a reason like "its mode 'x' has no converter".
class Op {
 public:
  Op(Translator& translator, const Operation& operation, const Signature& signature);

  /// The operator's name in the file, like `elementwise_add` or `add`, without the `_` of PIR's in-place spelling.
  [[nodiscard]] const std::string& type() const;
  /// A legacy program means what Paddle 2.6.2 computes, and a PIR program what 3.3.1 does.
  [[nodiscard]] bool is_legacy() const;

  /// Whether the operand or attribute is given.
  bool has(std::string_view name);
  Value* input(std::string_view name);
  /// Null when it is omitted.
  Value* optional_input(std::string_view name);
  /// The tensors of a list. Empty when it is omitted.
  Values inputs(std::string_view name);
  /// ONNX computes nothing with complex numbers, so they travel as a last axis of their two parts. Only this gives such
  /// an operand, and it gives null for a real one.
  Value* complex_input(std::string_view name);

  /// The LoD of one of the operand's tensors. Empty if that is plain, or omitted.
  Lod lod(std::string_view name, std::size_t index = 0);
  /// Its last level. Throws if it has none.
  Sequences sequences(std::string_view name, std::size_t index = 0);

  /// Settings that must be known when converting. Each may be an attribute of any numeric width, a constant tensor or
  /// a list of them. Without a fallback it is required. One that is computed at run time is refused.
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
  double real(std::string_view name, std::optional<double> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  Ints ints(std::string_view name, Ints fallback = {});
  Floats reals(std::string_view name, Floats fallback = {});
  std::string text(std::string_view name, std::string_view fallback = {});
  /// `fallback` also stands for -1 and "undefined".
  DType dtype(std::string_view name, DType fallback = DType::Undefined);
  /// The axis `name`, counted from the front of `x`. A 0-D tensor counts as 1-D.
  std::int64_t axis(std::string_view name, const Value* x, std::int64_t fallback);

  /// Settings that may be computed at run time, from an attribute, a tensor or a list of tensors.
  /// A 1-D int64 tensor; empty when the setting is omitted.
  Value* int_list(std::string_view name);
  /// A 0-D tensor of this type.
  Value* scalar(std::string_view name, DType dtype, std::optional<double> fallback = std::nullopt);

  /// Accepts attributes or operands that make no difference to this operator's results.
  void ignore(std::initializer_list<std::string_view> names);

  /// Whether anything in the program reads this result. One that nothing reads need not be computed.
  [[nodiscard]] bool wants(std::string_view result) const;
  /// How many tensors the result holds: 0 if it is omitted, and the length of a list.
  [[nodiscard]] std::size_t count(std::string_view result) const;
  /// The type that the file records for the result. Its sizes are only hints.
  [[nodiscard]] Type declared(std::string_view result, std::size_t index = 0) const;
  /// Gives a result by name, where returning it will not do. An omitted result is dropped.
  void set(std::string_view result, const Values& values);

  /// For a result that does not simply keep an operand's LoD.
  void set_lod(std::string_view result, Lod lod, std::size_t index = 0);
  [[nodiscard]] const std::map<std::size_t, Lod>& result_lods() const { return lods_; }

  /// For control flow.
  [[nodiscard]] Translator& translator() const { return *translator_; }
  [[nodiscard]] const Operation& operation() const { return *operation_; }

  /// Takes what the converter returned, and throws if it left anything unread. Returns the tensors of each of the
  /// operation's output slots.
  std::vector<Values> finish(const Values& returned);

 private:
  struct Found;
  [[nodiscard]] Found locate(std::string_view name) const;
  Found read(std::string_view name);
  [[nodiscard]] std::optional<std::size_t> output_slot(std::string_view result) const;

  Translator* translator_;
  const Operation* operation_;
  const Signature* signature_;
  AttributeReader attributes_;
  std::set<std::string, std::less<>> read_operands_;
  std::vector<Values> results_;
  std::map<std::size_t, Lod> lods_;  ///< By variable.
};

}  // namespace nnferry::paddle

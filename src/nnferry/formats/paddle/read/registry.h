#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "nnferry/convert/registry.h"
#include "nnferry/formats/paddle/read/op.h"

namespace nnferry::paddle {

/// An operator's results, in its signature's order. Null, or too few, leaves some uncomputed: the model is refused
/// only if it needs those. If the first result is a list, all the values go into it.
struct Results {
  Results() = default;
  Results(Value* value) : values{value} {}           // NOLINT(google-explicit-constructor)
  Results(Values list) : values(std::move(list)) {}  // NOLINT(google-explicit-constructor)
  Results(std::initializer_list<Value*> list) : values(list) {}
  Values values;
};

using Convert = std::function<Results(Op& op, Builder& b)>;

/// What one operator name means in one format.
struct Converter {
  std::shared_ptr<const Signature> signature;
  Convert convert;
};

/// The converters from Paddle's operators to ONNX's newest forms. One converter serves both formats.
class Converters {
 public:
  /// PIR lists operands by position and the legacy format by slot, so `signature` names both:
  ///
  ///     "sum: x axis -> out | reduce_sum: X @dim -> Out {dtype=out_dtype keepdim=keep_dim}"
  ///
  /// PIR's name, operands and results come first; its in-place spelling `sum_` is implied. `out*` is a list of results.
  /// Each `|` adds a legacy operator, whose slots line up with PIR's operands; `=` is one of the same name. Without
  /// slots it has `X`, or `X Y`, and `Out`. `A/B/@c` is the first that is given of slots A and B and attribute c, and
  /// `-` is none. Braces rename attributes as PIR=legacy. The marks `?`, `!` and `*` on operands are for people.
  /// `...` stands for any number of results, or of operands, which the converter reads from `Op::operation()`.
  void add(std::string_view signature, const Convert& convert);
  /// An operator that only the legacy format has: `"mul: x y -> out | =: X Y -> Out"`, or just `"mul: X Y -> Out"` to
  /// call the operands by their slots.
  void add_legacy(std::string_view signature, const Convert& convert);
  /// Operators of either format that have no exact form, and why, like "it works on LoD sequences, which ONNX lacks".
  void refuse(std::initializer_list<std::string_view> names, std::string_view reason);

  [[nodiscard]] const Registry<Converter>& of_format(bool is_legacy) const { return is_legacy ? legacy_ : pir_; }
  /// These count only in a format that has no converter of the name.
  [[nodiscard]] const Registry<std::string>& refusals() const { return refusals_; }

 private:
  Registry<Converter> legacy_;
  Registry<Converter> pir_;
  Registry<std::string> refusals_;
};

void add_all_ops(Converters& registry);

}  // namespace nnferry::paddle

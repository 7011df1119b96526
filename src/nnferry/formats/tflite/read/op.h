#pragma once

#include "nnferry/convert/attribute_reader.h"
#include "nnferry/formats/tflite/read/registry.h"
#include "nnferry/formats/tflite/read/translator.h"

namespace nnferry::tflite {

/// One operation as its converter sees it. An option that the converter neither reads nor ignores is a refusal, and so
/// is `fail`.
class Op : public AttributeReader {
 public:
  Op(Frame& frame, const Operation& operation, const Converter& converter, bool is_imaginary);

  [[nodiscard]] const Operation& operation() const { return *operation_; }
  [[nodiscard]] Frame& frame() const { return *frame_; }
  [[nodiscard]] Builder& builder() const { return frame_->translator().builder(); }
  [[nodiscard]] bool has(std::size_t slot) const {
    return slot < operation_->inputs.size() && operation_->inputs[slot] >= 0;
  }
  /// These throw if there is no such operand or result.
  [[nodiscard]] const TensorInfo& info(std::size_t slot) const { return frame_->graph().tensors[id(slot)]; }
  [[nodiscard]] const TensorInfo& result_info(std::size_t slot = 0) const;
  [[nodiscard]] const Held& held(std::size_t slot) const { return frame_->held(id(slot)); }
  /// In TFLite's layout. Throws `UnknownShape` if the rank is not known.
  [[nodiscard]] Shape dims(std::size_t slot) const;

  /// In the converter's layout and elements.
  Term input(std::size_t slot = 0);
  Terms inputs();
  /// As it is stored, in the converter's layout.
  Term stored(std::size_t slot);
  /// Integers such as sizes or indices, as int64 in TFLite's layout.
  Term integers(std::size_t slot);
  /// The same, as a list.
  Sizes sizes(std::size_t slot);
  Size one_size(std::size_t slot);
  /// These throw unless it is a constant.
  Ints known(std::size_t slot, std::string_view what);
  double known_number(std::size_t slot, std::string_view what);

  /// A layer's weight as real numbers, with its axes in this order.
  Term weight(std::size_t slot, const Ints& order = {});
  /// Weights as real numbers, one below the other. Omitted ones are left out.
  Term stacked(const Ints& slots);
  /// The real bias of a layer with this input and this weight. Omitted if that is.
  Term bias(std::size_t slot, std::size_t input, std::size_t weight);
  /// A kernel with quantized weights and float inputs rounds each of those, over its last `axes`, to 8 bits.
  Term rounded_for(std::size_t weight, const Term& x, std::int64_t axes, bool is_symmetric);
  /// Applies the fused activation.
  Term activated(const Term& x);

  /// For `Layout::Any`. To opt out, call `keep_plain` before reading an operand.
  [[nodiscard]] bool is_first() const { return is_first_; }
  void keep_plain() { is_first_ = false; }
  /// Where TFLite's `axis` of the operands is.
  [[nodiscard]] std::int64_t axis(std::int64_t axis) const;
  /// A list with an entry for each of TFLite's axes, in the operands' order.
  template <typename Entry>
  [[nodiscard]] std::vector<Entry> arranged(std::vector<Entry> list) const {
    return is_first_ ? channels_first(std::move(list)) : list;
  }
  /// For `Elements::Moved`, where the operands' levels differ from the result's.
  void use_real_numbers() { is_real_ = true; }
  /// Lets a complex operand, or the indices of maxima, come as their `Held` has them.
  void take_any_operand() { takes_any_ = true; }

  /// Adds the next result. With another rank than the operands', it has TFLite's layout.
  void result(const Term& value);
  void results(const Terms& values);
  void result(Held held) { results_.push_back(std::move(held)); }
  /// Throws if an option was not read, or a result is missing.
  std::vector<Held> finish();

 private:
  [[nodiscard]] TensorId id(std::size_t slot) const;
  [[nodiscard]] Frame::Form form(std::size_t slot) const;
  /// With the levels of a kernel that takes floats.
  [[nodiscard]] TensorInfo stored_weight(std::size_t slot) const;

  Frame* frame_;
  const Operation* operation_;
  bool is_real_;
  bool is_imaginary_;
  bool takes_any_ = false;
  bool is_first_ = false;
  std::int64_t rank_ = 0;
  std::vector<Held> results_;
};

/// `x` times the rows of `weight`, plus any `bias`.
Term linear(const Term& x, const Term& weight, const Term& bias = {});

}  // namespace nnferry::tflite

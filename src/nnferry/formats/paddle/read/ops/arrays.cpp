// Tensor arrays, as ONNX sequences. One whose elements are known when converting leaves no node behind.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/formats/paddle/read/translator.h"

namespace nnferry::paddle {
namespace {

const Type& element_type(const Value* array) {
  if (array->type.kind != Type::Kind::Sequence) fail("an operand is {}, not a tensor array", array->type.to_string());
  return *array->type.element;
}

std::optional<Values> known_elements(const Value* array) {
  const Node* source = array->producer();
  const bool is_listed = source != nullptr && (source->is("SequenceEmpty") || source->is("SequenceConstruct"));
  return is_listed ? std::optional(source->inputs()) : std::nullopt;
}

/// Notes in the type of `array` that it holds `element` and whatever `before` held.
Value* holding(Value* array, const Type& before, const Value* element) {
  array->type = join_sequences(before, Type::container(Type::Kind::Sequence, element->type));
  return array;
}

Value* array_of(Builder& b, const Values& elements, DType dtype) {
  if (elements.empty()) return b.op("SequenceEmpty", {}, {{"dtype", static_cast<std::int64_t>(dtype)}});
  Value* array = b.op("SequenceConstruct", elements);
  array->type = array->type.without_shape();
  for (const Value* element : elements) holding(array, array->type, element);
  return array;
}

/// ONNX's inference forgets the shapes in a sequence. A Reshape that changes nothing tells it the rank again.
Value* with_shape(Builder& b, Value* x, const std::optional<Shape>& shape) {
  x->type.shape.reset();
  if (!shape) return x;
  Ints sizes;
  for (const Dim& dim : *shape) sizes.push_back(dim.value().value_or(0));
  return b.reshape(x, sizes);
}

Value* length_of(Builder& b, Value* array) {
  const std::optional<Values> elements = known_elements(array);
  return elements ? b.integer(std::ssize(*elements)) : b.op("SequenceLength", {array});
}

bool is_length_of(const Value* index, const Value* array) {
  while (index->producer() != nullptr && keeps_element_order(*index->producer())) index = index->producer()->input(0);
  return index->producer() != nullptr && index->producer()->is("SequenceLength") &&
         index->producer()->input(0) == array;
}

/// A write replaces an element, or adds one at the end.
Value* write(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* index = op.scalar("i", DType::Int64);
  const std::vector<Slot>& outputs = op.operation().outputs;
  if (op.is_legacy() && (outputs.empty() || outputs.front().variables.size() != 1)) fail("it names no array");
  Value* array = op.is_legacy() ? op.translator().read(outputs.front().variables).front() : op.input("array");
  std::optional<Values> elements = known_elements(array);
  if (const std::optional<Ints> position = constant_ints(index); position && elements) {
    if (position->front() < 0 || position->front() > std::ssize(*elements))
      fail("it writes element {} of an array of {}", position->front(), elements->size());
    elements->resize(std::max<std::size_t>(elements->size(), position->front() + 1));
    (*elements)[position->front()] = x;
    return array_of(b, *elements, dtype_of(x));
  }
  if (!element_type(array).shape && element_type(array).dtype != dtype_of(x))
    array = array_of(b, {}, dtype_of(x));  // It is empty.
  const auto append = [&] { return Values{holding(b.op("SequenceInsert", {array, x}), array->type, x)}; };
  const auto replace = [&] {
    return Values{holding(b.op("SequenceInsert", {b.op("SequenceErase", {array, index}), x, index}), array->type, x)};
  };
  return (is_length_of(index, array) ? append() : b.branch(b.op("Less", {index, length_of(b, array)}), replace, append))
      .front();
}

Value* read(Op& op, Builder& b) {
  op.ignore({"X_W"});
  return array_element(b, op.input("array"), op.scalar("i", DType::Int64));
}

Results to_tensor(Op& op, Builder& b) {
  Value* array = op.input("x");
  const std::int64_t axis = op.integer("axis", 0);
  const bool is_stacked = op.flag("use_stack");
  Value* tensor = array_joined(b, array, axis, is_stacked);
  if (!op.wants("out_index")) return tensor;
  const auto size_of = [&](Value* element) { return b.int_list({b.size(element, axis)}); };
  const auto turn = [&](Value* counter, const Values& sizes) {
    return Builder::Turn{{b.concat({sizes[0], size_of(array_element(b, array, counter))})}};
  };
  return {tensor, b.cast(b.loop(length_of(b, array), nullptr, {b.ints({})}, turn).front(), DType::Int32)};
}

Results pop(Op& op, Builder& b) {
  Value* array = op.input("input");
  const std::int64_t index = op.integer("index", -1);
  Value* element = array_element(b, array, b.integer(index));
  if (std::optional<Values> elements = known_elements(array)) {
    elements->erase(elements->begin() + normalize_axis(index, std::ssize(*elements)));
    return {array_of(b, *elements, dtype_of(element)), element};
  }
  return {holding(b.op("SequenceErase", {array, b.integer(index)}), array->type, element), element};
}

}  // namespace

Value* array_element(Builder& b, Value* array, Value* index) {
  const std::optional<Values> elements = known_elements(array);
  const std::int64_t position = constant_ints(index).value_or(Ints{0}).at(0);
  if (elements && index->constant && position >= -std::ssize(*elements) && position < std::ssize(*elements))
    return (*elements)[normalize_axis(position, std::ssize(*elements))];
  const std::optional<Shape> shape = element_type(array).shape;
  return with_shape(b, b.op("SequenceAt", {array, index}), shape);
}

Value* array_joined(Builder& b, Value* array, std::int64_t axis, bool is_stacked) {
  if (const std::optional<Values> elements = known_elements(array))
    return is_stacked ? b.stack(*elements, axis) : b.concat(*elements, axis);
  std::optional<Shape> shape = element_type(array).shape;
  if (shape) {
    const auto position = shape->begin() + normalize_axis(axis, std::ssize(*shape) + (is_stacked ? 1 : 0));
    *(is_stacked ? shape->insert(position, 0) : position) = Dim::size();
  }
  return with_shape(b, b.op("ConcatFromSequence", {array}, {{"axis", axis}, {"new_axis", std::int64_t{is_stacked}}}),
                    shape);
}

Value* array_part(Builder& b, Value* array, std::int64_t begin, std::int64_t end) {
  const std::optional<Values> elements = known_elements(array);
  if (!elements) fail("it cuts a tensor array whose length is not known before the model runs");
  const SliceRange range = SliceRange::clamp(begin, end, 1, std::ssize(*elements));
  return array_of(b, {elements->begin() + range.first, elements->begin() + range.first + range.count},
                  element_type(array).dtype);
}

void add_arrays_ops(Converters& r) {
  r.add("create_array: -> out", [](Op& op, Builder& b) { return array_of(b, {}, op.dtype("dtype", DType::Float32)); });
  r.add("array_write: array x i -> out | write_to_array: - X I -> Out", write);
  r.add("array_read: array i -> out | read_from_array: X I -> Out", read);
  r.add("slice_array_dense: array i -> out", read);
  r.add("slice_array: input starts ends -> out",
        [](Op& op, Builder& b) { return array_part(b, op.input("input"), op.integer("starts"), op.integer("ends")); });
  r.add("array_length: x -> out | lod_array_length",
        [](Op& op, Builder& b) { return b.flatten(length_of(b, op.input("x"))); });
  r.add("array_to_tensor: x -> out out_index | tensor_array_to_tensor: X -> Out OutIndex", to_tensor);
  r.add("array_pop: input -> array_out out", pop);
}

}  // namespace nnferry::paddle

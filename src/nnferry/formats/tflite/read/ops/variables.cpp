// Variables and hash tables. A graph that is called once gives them their first values.

#include <utility>

#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/graph/limits.h"

namespace nnferry::tflite {
namespace {

const std::string& handle_of(Op& op) {
  if (op.held(0).handle.empty()) fail("its first operand is no handle");
  return op.held(0).handle;
}

TensorInfo stored_value(Op& op, std::size_t slot) {
  TensorInfo info = op.info(slot);
  const Value* value = op.frame().stored(op.operation().inputs[slot], {}).value();
  const Node* fill = value->producer();
  info.constant = value->constant;
  if (const std::optional<Ints> dims = small_dims(value, limits::kLoadedElements); dims && is(fill, "ConstantOfShape"))
    info.constant = Tensor::from_floats(
        info.dtype, *dims, Floats(element_count(*dims), fill->attributes.require<Tensor>("value").floats()[0]));
  if (!info.constant) fail("a first value is not constant");
  return info;
}

void convert_call_once(Op& op) {
  Translator& translator = op.frame().translator();
  if (translator.depth() > 1) fail("it stands inside a branch or a loop");
  translator.call(op.integer("first_graph", 0), {});
}

void convert_assign(Op& op) {
  States& states = op.frame().translator().states();
  if (states.initializes(op.frame().graph())) return states.initialize(handle_of(op), stored_value(op, 1));
  States::State* state = states.find(handle_of(op));
  // Without a first value, a variable is assigned before it is read, so its input will not be needed.
  if (state == nullptr) state = &states.with_zeros(handle_of(op), {}, {});
  const Term value = op.frame().stored(op.operation().inputs[1], {state->is_first, std::ssize(op.dims(1))});
  state->current = (state->levels != nullptr ? dequantized(value, state->levels->quantization) : value).value();
}

void convert_read(Op& op) {
  States& states = op.frame().translator().states();
  if (const TensorInfo* constant = states.constant(handle_of(op))) return op.result({.constant = constant});
  const States::State* state = states.find(handle_of(op));
  if (state == nullptr) fail("it reads a variable that has no value yet");
  const Term value(op.builder(), state->current);
  op.result({.value = (state->levels != nullptr ? quantized(value, *state->levels) : value).value(),
             .is_first = state->is_first});
}

void convert_import(Op& op) {
  States& states = op.frame().translator().states();
  const Tensor keys = stored_value(op, 1).constant.value();
  const Tensor values = stored_value(op, 2).constant.value();
  if (keys.size() != values.size()) fail("it has {} keys for {} values", keys.size(), values.size());
  states.tables.try_emplace(handle_of(op), keys, values);  // A table is filled only once.
}

const std::pair<Tensor, Tensor>& table_of(Op& op) {
  const auto& tables = op.frame().translator().states().tables;
  const auto found = tables.find(handle_of(op));
  if (found == tables.end()) fail("its table is never filled");
  return found->second;
}

/// A table maps strings to int64, or back.
void convert_find(Op& op) {
  const auto& [keys, values] = table_of(op);
  const Tensor fallback = stored_value(op, 2).constant.value();
  if (fallback.size() != 1 || fallback.dtype() != values.dtype()) fail("its default does not fit its table");
  const bool finds_strings = keys.dtype() == DType::String;
  const Attributes table = finds_strings ? Attributes{{"keys_strings", keys.strings()},
                                                      {"values_int64s", values.ints()},
                                                      {"default_int64", fallback.ints()[0]}}
                                         : Attributes{{"keys_int64s", keys.ints()},
                                                      {"values_strings", values.strings()},
                                                      {"default_string", fallback.strings()[0]}};
  op.result(op.input(1).apply("ai.onnx.ml::LabelEncoder", table));
}

}  // namespace

void add_variables_ops(Converters& r) {
  r.add("CALL_ONCE", convert_call_once);
  r.add("VAR_HANDLE", [](Op& op) {
    op.ignore({"container", "name"});
    op.result({.handle = States::key_of(op.operation())});
  });
  r.add("ASSIGN_VARIABLE", convert_assign);
  r.add("READ_VARIABLE", convert_read);
  r.add("HASHTABLE", [](Op& op) { op.result({.handle = fmt::format("table {}", op.integer("table", 0))}); });
  r.add("HASHTABLE_IMPORT", convert_import);
  r.add("HASHTABLE_FIND", convert_find);
  r.add("HASHTABLE_SIZE", [](Op& op) { op.result(ints_of(op.builder(), {table_of(op).first.size()})); });
}

}  // namespace nnferry::tflite

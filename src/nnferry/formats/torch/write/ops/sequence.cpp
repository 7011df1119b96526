#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

bool holds_strings(const Type& type) { return (type.element ? type.element->dtype : type.dtype) == DType::String; }

// Lists are never changed in place: an earlier value may still be in use.
void convert_sequence_insert(Op& op) {
  const Expr items = op.input(0);
  if (!op.has(2)) {
    op.result(py::list({py::star(items), op.input(1)}));
    return;
  }
  const Expr position = op.scalar(2);
  op.result(py::list({py::star(items[py::slice({}, position)]), op.input(1), py::star(items[py::slice(position)])}));
}

void convert_sequence_erase(Op& op) {
  const Expr items = op.input(0);
  const Expr position = op.scalar(1);
  op.result(op.has(1) ? items[py::slice({}, position)] + items[py::slice(position)][py::slice(1)]
                      : items[py::slice({}, -1)]);
}

void convert_concat_from_sequence(Op& op) {
  const bool stacks = op.flag("new_axis");
  const Exprs arguments{op.input(), op.integer("axis", 0)};
  op.result(holds_strings(op.type()) ? py::name("np").method(stacks ? "stack" : "concatenate", arguments)
                                     : torch(stacks ? "stack" : "cat", arguments));
}

void convert_split_to_sequence(Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  const bool keeps_axis = op.flag("keepdims", true);
  Expr sizes;
  if (op.has(1)) sizes = op.known_rank(1) == 0 ? op.scalar(1) : op.list(1);
  op.result(helper("split_to_list", {op.input(), sizes, axis, kw_unless(keeps_axis || op.has(1), "keep_axis", false)}));
}

void convert_optional_has_element(Op& op) {
  const bool is_optional = op.has(0) && op.type().kind == Type::Kind::Optional && !op.input().is_none();
  const Expr answer = is_optional ? py::binary(op.input(), "is not", {}) : Expr(!op.input().is_none());
  op.result(op.create("full", {py::tuple({}), answer}, DType::Bool));
}

}  // namespace

void add_sequence_ops(Converters& registry) {
  registry.add("SequenceEmpty", [](Op& op) {
    op.ignore({"dtype"});
    op.result(py::list({}));
  });
  registry.add("SequenceConstruct", [](Op& op) { op.result(py::list(op.inputs())); });
  registry.add("SequenceAt", [](Op& op) { op.result(op.input()[op.scalar(1)]); });
  registry.add("SequenceInsert", convert_sequence_insert);
  registry.add("SequenceErase", convert_sequence_erase);
  registry.add("ConcatFromSequence", convert_concat_from_sequence);
  registry.add("SplitToSequence", convert_split_to_sequence);
  registry.add("Optional", [](Op& op) {
    op.ignore({"type"});
    op.result(op.input());
  });
  registry.add("OptionalGetElement", [](Op& op) { op.result(op.input()); });
  registry.add("nnferry::Default",
               [](Op& op) { op.result(py::if_else(py::binary(op.input(), "is", {}), op.input(1), op.input())); });
  registry.add("OptionalHasElement", convert_optional_has_element);
}

}  // namespace nnferry::pytorch

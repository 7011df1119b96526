// Operators that move elements without choosing among them.

#include <algorithm>

#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// The operand with its elements in TFLite's order, in whatever shape that needs no transposition.
Term in_order(Op& op) {
  const Held& x = op.held(0);
  const bool is_ready = x.is_first && x.imaginary == nullptr && !x.has_maxima && has_one_order(op.dims(0));
  return is_ready ? Term(op.builder(), x.value) : op.input();
}

void reshape_to(Op& op, const Term& sizes) {
  Builder& b = op.builder();
  const Term x = in_order(op);
  const std::optional<Shape> wanted = elements_of(sizes.value());
  const auto is_one = [](const Dim& dim) { return dim == 1; };
  const bool is_first = wanted && wanted->size() > 3 && op.frame().is_image(op.operation().outputs.at(0)) &&
                        (wanted->back() == 1 || std::all_of(wanted->begin() + 1, wanted->end() - 1, is_one));
  const Term own = is_first ? call("Gather", {sizes, ints_of(b, channels_first(iota(std::ssize(*wanted))))}) : sizes;
  const bool has_zero = wanted && std::ranges::count(*wanted, Dim(0)) > 0;
  Value* y = has_zero ? b.reshape_exactly(x.value(), own.value()) : b.reshape(x.value(), own.value());
  op.result({.value = y, .is_first = is_first, .image = op.held(0).is_first ? op.held(0).value : nullptr});
}

/// The shape is the second operand if that is a list, and else an option.
void convert_reshape(Op& op) {
  if (op.operation().outputs.size() != 1) fail("it needs one result");
  Ints listed = op.ints("numbers");
  if (listed == Ints{0}) listed.clear();
  const bool has_list = op.has(1) && op.dims(1).size() == 1 && is_integer(op.info(1).dtype);
  reshape_to(op, has_list ? op.integers(1) : ints_of(op.builder(), listed));
}

void convert_squeeze(Op& op) {
  const Shape dims = op.dims(0);
  Ints axes = op.ints("numbers");
  if (axes.empty() && !static_values(dims)) {
    throw UnknownShape("it drops every axis of size 1, so its result's rank depends on free sizes");
  }
  for (const std::int64_t axis : axes.empty() ? iota(std::ssize(dims)) : Ints()) {
    if (dims[axis] == 1) axes.push_back(axis);
  }
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, std::ssize(dims));
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  // Without all its spatial axes, an image has one layout.
  const bool drops_space =
      dims.size() == 4 && axes == Ints{1, 2} && op.held(0).is_first && op.held(0).imaginary == nullptr;
  op.result(drops_space ? Term(op.builder(), op.held(0).value).squeeze({2, 3}) : op.input().squeeze(axes));
}

void convert_expand_dims(Op& op) {
  const Ints axis = op.known(1, "axis");
  if (axis.size() != 1) fail("it needs one axis");
  op.result(op.input().unsqueeze(axis));
}

/// A model from a channels-first framework has one of these before and after its convolutions. They cancel.
void convert_transpose(Op& op) {
  Ints order = op.known(1, "permutation");
  for (std::int64_t& axis : order) axis = normalize_axis(axis, std::ssize(order));
  op.result(op.input().transpose(order));
}

/// Operands at other scales than the result's are rounded anew.
Terms joined_parts(Op& op) {
  for (std::size_t slot = 0; slot < op.operation().inputs.size(); ++slot) {
    if (op.info(slot).is_quantized() && op.info(slot).quantization != op.result_info().quantization)
      op.use_real_numbers();
  }
  return op.inputs();
}

void convert_concatenation(Op& op) {
  if (op.integer("activation", 0) != 0) op.use_real_numbers();
  op.result(op.activated(concat(joined_parts(op), op.axis(op.integer("axis", 0)))));
}

void convert_pack(Op& op) {
  op.result(Term(op.builder(), op.builder().stack(values_of(joined_parts(op)), op.integer("axis", 0))));
}

void convert_unpack(Op& op) {
  const Term x = op.input();
  for (const std::int64_t index : iota(std::ssize(op.operation().outputs)))
    op.result(x.select(x.axis(op.integer("axis", 0)), index));
}

std::int64_t one_axis(Op& op, std::size_t slot) {
  const Ints axis = op.known(slot, "axis");
  if (axis.size() != 1) fail("it needs one axis");
  return op.axis(axis[0]);
}

void convert_split(Op& op) {
  const std::size_t count = op.operation().outputs.size();
  const Attributes attributes{{"axis", one_axis(op, 0)}, {"num_outputs", static_cast<std::int64_t>(count)}};
  op.results(count == 1 ? Terms{op.input(1)} : call_many("Split", {op.input(1)}, attributes, count));
}

/// One size may be -1, for the rest.
void convert_split_v(Op& op) {
  const Term x = op.input();
  const std::int64_t axis = one_axis(op, 2);
  Sizes sizes = op.sizes(1);
  Size rest = x.size(axis) - 1;
  for (const Size& size : sizes) rest = rest - size;
  for (Size& size : sizes) {
    if (!size.known())
      size = Size(where(size.term(op.builder()) < 0, rest.term(op.builder()), size.term(op.builder())));
    if (size.known() == -1) size = rest;
  }
  op.results(call_many("Split", {x, list_of(op.builder(), sizes)}, {{"axis", axis}}, op.operation().outputs.size()));
}

void convert_tile(Op& op) {
  const Term x = op.input();
  op.result(call("Tile", {x, list_of(op.builder(), op.arranged(op.sizes(1)))}));
}

void convert_reverse(Op& op) {
  Term x = op.input();
  for (const std::int64_t axis : op.known(1, "axes"))
    x = {op.builder(), op.builder().slice(x.value(), op.axis(axis), -1, -kEnd, -1)};
  op.result(x);
}

void convert_reverse_sequence(Op& op) {
  const Term x = op.input();
  Ints order{x.axis(op.integer("time_axis", 0)), x.axis(op.integer("batch_axis", 0))};
  for (const std::int64_t axis : iota(x.rank())) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  Ints back = iota(std::ssize(order));
  std::ranges::sort(back, {}, [&](std::int64_t place) { return order[place]; });
  op.result(call("ReverseSequence", {x.transpose(order), op.integers(1)}).transpose(back));
}

Term shape_of(Op& op) {
  const Held& x = op.held(0);
  if (!x.is_first) return op.frame().stored(op.operation().inputs[0], {}).apply("Shape");
  const Term sizes = Term(op.builder(), x.value).apply("Shape");
  Ints order = iota(rank_of(x.value));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return call("Gather", {sizes, ints_of(op.builder(), order)});
}

void convert_broadcast_args(Op& op) {
  Sizes longer = op.sizes(0);
  Sizes shorter = op.sizes(1);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  shorter.insert(shorter.begin(), longer.size() - shorter.size(), 1);
  const Term first = list_of(op.builder(), longer);
  op.result(where(equal(first, first.scalar(1)), list_of(op.builder(), shorter), first));
}

}  // namespace

void add_shaping_ops(Converters& r) {
  const auto moves = [&](std::string_view names, std::function<void(Op&)> convert, Layout layout = Layout::Plain) {
    r.add(names, std::move(convert), layout, Elements::Moved);
  };
  moves("RESHAPE", convert_reshape);
  moves("SQUEEZE", convert_squeeze);
  moves("EXPAND_DIMS", convert_expand_dims);
  moves("TRANSPOSE", convert_transpose);
  moves("CONCATENATION", convert_concatenation, Layout::Any);
  moves("PACK", convert_pack);
  moves("UNPACK", convert_unpack);
  moves("SPLIT", convert_split, Layout::Any);
  moves("SPLIT_V", convert_split_v, Layout::Any);
  moves("TILE", convert_tile, Layout::Any);
  moves("REVERSE_V2", convert_reverse, Layout::Any);
  moves("REVERSE_SEQUENCE", convert_reverse_sequence);
  moves("BROADCAST_TO", [](Op& op) { op.result(op.input().expand(op.sizes(1))); });
  r.add("BROADCAST_ARGS", convert_broadcast_args);
  r.add("SHAPE", [](Op& op) { op.result(shape_of(op)); });
  r.add("RANK", [](Op& op) { op.result(Term(op.builder(), op.builder().integer(std::ssize(op.dims(0))))); });
}

}  // namespace nnferry::tflite

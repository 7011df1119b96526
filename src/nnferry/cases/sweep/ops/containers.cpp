// Sequences, optionals, and the operators that hold graphs.

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

std::vector<Ints> item_shapes(Draw& d, std::int64_t count) {
  std::vector<Ints> shapes;
  for (std::int64_t i = 0; i < count; ++i) shapes.push_back(d.shape(0, 2));
  return shapes;
}

/// Draws the first input, and returns its length.
std::int64_t first_sequence(Draw& d, std::int64_t least) {
  const DType dtype = d.dtype(0);
  const std::int64_t count = d.size(least, 3);
  d.sequence(0, dtype, item_shapes(d, count));
  return count;
}

void sequence_item(Draw& d) {
  const std::int64_t count = first_sequence(d, 1);
  if (d.wants(1)) d.ints(1, {}, {d.between(-count, count - 1)});
}

void sequence_insert(Draw& d) {
  const std::int64_t count = first_sequence(d, 0);
  d.set_dtype(1, d.dtype(0));
  d.input(1, d.shape(0, 2));
  if (d.wants(2)) d.ints(2, {}, {d.between(-count, count)});
}

void sequence_construct(Draw& d) {
  const std::int64_t count = d.between(1, 3);
  for (std::int64_t slot = 0; slot < count; ++slot) d.input(slot, d.shape(0, 2), kAnything);
}

void concat_from_sequence(Draw& d) {
  const DType dtype = d.dtype(0);
  const bool stacks = d.flag("new_axis");
  const Ints dims = d.shape(stacks ? 0 : 1, 3);
  const std::int64_t axis = d.axis(std::ssize(dims) + (stacks ? 1 : 0));
  std::vector<Ints> shapes(d.size(1, 3), dims);
  for (Ints& shape : shapes) shape = stacks ? shape : with(shape, axis, d.extent());
  d.sequence(0, dtype, shapes);
}

void split_to_sequence(Draw& d) {
  Ints dims = d.shape(1, 3);
  const std::int64_t axis = d.axis(std::ssize(dims));
  const std::int64_t form = d.between(0, 2);
  const Ints lengths = d.list(d.between(1, 3), 1, 3);
  if (form == 0) {
    dims[axis] = 0;
    for (const std::int64_t length : lengths) dims[axis] += length;
  }
  d.flag("keepdims");
  d.input(0, dims, kAnything);
  if (form == 0) d.list_operand("split", lengths);
  if (form == 1) d.ints(1, {}, {lengths[0]});
}

/// A tensor, or now and then a sequence.
Operand& any_value(Draw& d, bool may_be_sequence) {
  const DType dtype = d.dtype(0);
  if (may_be_sequence && d.percent(30)) return d.sequence(0, dtype, item_shapes(d, d.size(1, 2)));
  return d.typed_input(0, dtype, d.shape(0, 3), kAnything);
}

void make_optional(Operand& operand, bool is_absent) {
  operand.is_optional = true;
  operand.is_constant = false;
  operand.is_absent = is_absent;
}

void identity(Draw& d) {
  Operand& operand = any_value(d, d.opset() >= 14);
  if (d.opset() >= 16 && d.percent(20)) make_optional(operand, d.percent(30));
}

void optional(Draw& d) {
  if (d.wants(0, 70)) {
    any_value(d, true);
    return;
  }
  const Type type = Type::tensor(d.dtype(0), Shape{2});
  d.set("type", d.percent(70) ? type : Type::container(Type::Kind::Sequence, type));
}

void optional_element(Draw& d) {
  if (!d.wants(0, 90)) return;
  Operand& operand = any_value(d, true);
  if (d.opset() < 18 || d.percent(75)) make_optional(operand, d.is("OptionalHasElement") && d.percent(40));
}

/// A type that the arithmetic in a graph attribute takes, with its name in ONNX's text syntax.
std::pair<DType, std::string> body_type(Draw& d) {
  if (d.opset() < 7 || d.percent(65)) return {DType::Float32, "float"};
  return d.pick<std::pair<DType, std::string>>(
      {{DType::Float64, "double"}, {DType::Int32, "int32"}, {DType::Int64, "int64"}});
}

const char* arithmetic(Draw& d) { return d.pick({"Add", "Sub", "Mul"}); }

void if_else(Draw& d) {
  const auto [dtype, type] = body_type(d);
  const Ints dims = d.shape(1, 3);
  const std::int64_t count = d.between(1, 2);
  d.input(0, d.percent(70) ? Ints{} : Ints{1});
  d.outer("z0", dtype, dims);
  d.outer("z1", dtype, dims);
  for (const std::string branch : {"then", "else"}) {
    const std::string first = d.opset() >= 11 && d.percent(25) ? "Concat<axis = 0>" : arithmetic(d);
    const std::string second = d.pick({"Identity(z0)", "Neg(z1)", "Abs(z0)"});
    d.graph(branch + "_branch",
            count == 1 ? fmt::format("{0}_branch () => ({1}[] {0}0) {{ {0}0 = {2}(z0, z1) }}", branch, type, first)
                       : fmt::format("{0}_branch () => ({1}[] {0}0, {1}[] {0}1) {{ {0}0 = {2}(z0, z1) {0}1 = {3} }}",
                                     branch, type, first, second));
  }
  d.outputs(count);
}

void loop(Draw& d) {
  const auto [dtype, type] = body_type(d);
  const Ints dims = d.shape(1, 2);
  const bool has_condition = d.wants(1, 75);
  const bool breaks = has_condition && d.opset() >= 9 && d.percent(50);
  const bool grows = d.opset() >= 11 && d.percent(20);
  const bool scans = d.percent(60);
  if (!breaks || d.wants(0)) d.ints(0, {}, {d.extent()});
  if (has_condition) d.ints(1, {}, {d.percent(90) ? 1 : 0});
  d.typed_input(2, dtype, dims, {-2, 2});
  d.outer("z", dtype, dims);
  const std::string condition =
      breaks ? fmt::format("last = Constant<value = int64 {{{}}}>() more = Less(i, last)", d.between(0, 3))
             : "more = Identity(going)";
  const std::string step = grows ? "Concat<axis = 0>" : arithmetic(d);
  const std::string scanned = grows ? "Neg(z)" : d.pick({"Identity(next)", "Neg(state)"});
  d.graph("body", fmt::format("body (int64 i, bool going, {0}[] state) => (bool more, {0}[] next{1}) "
                              "{{ {2} next = {3}(state, z) {4} }}",
                              type, scans ? fmt::format(", {}[] item", type) : "", condition, step,
                              scans ? "item = " + scanned : ""));
  d.outputs(scans ? 2 : 1);
}

void scan(Draw& d) {
  const auto [dtype, type] = body_type(d);
  const Ints dims = d.full_shape(0, 2);
  const std::int64_t rank = std::ssize(dims) + 1;
  const std::int64_t steps = d.size();
  const std::int64_t count = d.between(1, 2);
  // The first version has a batch axis, and the lengths as its first input.
  const Ints batch = d.opset() < 9 ? Ints{d.size(1, 2)} : Ints{};
  const std::size_t first = batch.size();
  if (first > 0) d.maybe_input(0, batch, {static_cast<double>(steps), static_cast<double>(steps)});
  Ints axes = d.list(count, 0, rank - 1);
  if (!d.maybe("scan_input_axes", d.either_end(axes, rank), 25)) axes.assign(count, 0);
  d.maybe("scan_output_axes", d.either_end(d.list(1, 0, rank - 1), rank), 25);
  d.maybe("directions", d.list(count, 0, 1), 25);
  d.maybe("scan_input_directions", d.list(count, 0, 1), 25);
  d.maybe("scan_output_directions", d.list(1, 0, 1), 25);
  d.set("num_scan_inputs", count);
  d.typed_input(first, dtype, joined(batch, dims), {-2, 2});
  for (std::int64_t i = 0; i < count; ++i) {
    Ints shape = dims;
    shape.insert(shape.begin() + axes[i], steps);
    d.typed_input(first + 1 + i, dtype, joined(batch, shape), {-2, 2});
  }
  const std::string step = arithmetic(d);
  d.graph("body", fmt::format("body ({0}[] state, {0}[] a{1}) => ({0}[] next, {0}[] item) "
                              "{{ next = {2}(state, a) item = {3} }}",
                              type, count > 1 ? fmt::format(", {}[] b", type) : "", step,
                              count > 1 ? "Sub(next, b)" : "Identity(next)"));
  d.outputs(2);
}

void sequence_map(Draw& d) {
  const auto [dtype, type] = body_type(d);
  const std::vector<Ints> shapes = item_shapes(d, d.size(1, 3));
  const bool has_shapes = d.percent(40);
  d.sequence(0, dtype, shapes);
  if (d.percent(50)) {
    d.sequence(1, dtype, shapes);
  } else {
    d.typed_input(1, dtype, {});
  }
  d.graph("body",
          fmt::format("body ({0}[] a, {0}[] b) => ({0}[] item{1}) {{ item = {2}(a, b) {3} }}", type,
                      has_shapes ? ", int64[] sizes" : "", arithmetic(d), has_shapes ? "sizes = Shape(a)" : ""));
  d.outputs(has_shapes ? 2 : 1);
}

}  // namespace

void add_containers_ops(Recipes& registry) {
  registry.add("SequenceAt SequenceErase", sequence_item);
  registry.add("SequenceInsert", sequence_insert);
  registry.add("SequenceLength", [](Draw& d) { first_sequence(d, 0); });
  registry.add("SequenceConstruct", sequence_construct);
  registry.add("SequenceEmpty", [](Draw& d) {
    if (d.percent(80)) d.set_type("dtype", d.output_dtype(0, true));
  });
  registry.add("ConcatFromSequence", concat_from_sequence);
  registry.add("SplitToSequence", split_to_sequence);
  registry.add("SequenceMap", sequence_map);
  registry.add("Identity", identity);
  registry.add("Optional", optional);
  registry.add("OptionalGetElement OptionalHasElement", optional_element);
  registry.add("If", if_else);
  registry.add("Loop", loop);
  registry.add("Scan", scan);
}

}  // namespace nnferry::cases::sweep

// Follows the batch from the inputs through the frozen shapes. Each node must treat the samples alike and apart; then
// whatever it has built in of their number is made to follow the inputs.

#include "nnferry/passes/batch/dynamic_batch.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/analysis/axis_flow.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/resize_shape.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/batch/inputs.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/normalize.h"

namespace nnferry {
namespace {

using namespace batching;

/// Where the samples are in a tensor. An axis may hold more than the batch: it is then [outer, batch, inner], merged.
struct Place {
  std::int64_t axis = 0;
  Dim outer = 1;
  const Node* reshape = nullptr;  ///< The last one that it went through.
};

const Shape& shape_of(const Value& value) {
  if (!value.type.shape) fail("the batch cannot be followed through a value of unknown rank");
  return *value.type.shape;
}

class Freer {
 public:
  Freer(Graph& graph, const BatchAxes& axes, Diagnostics& diagnostics)
      : graph_(&graph),
        diagnostics_(&diagnostics),
        first_(graph.inputs[axes[0].first]),
        first_axis_(axes[0].second),
        frozen_(*shape_of(*first_)[first_axis_].value()) {
    for (const auto& [index, axis] : axes) places_[graph.inputs[index]] = {axis};
  }

  void run() {
    for (Node* node = graph_->first(); node != nullptr;) {
      Node* const next = node->next();
      const Values outputs = node->outputs();
      const bool follows_failure =
          std::ranges::any_of(node->inputs(), [&](Value* each) { return lost_.contains(each); });
      try {
        if (follows_failure) lost_.insert(outputs.begin(), outputs.end());
        if (!follows_failure) visit(*node);
      } catch (const Error& error) {
        diagnostics_->report(*node, error.what(), kAdvice);
        lost_.insert(outputs.begin(), outputs.end());
      }
      lost_.erase(nullptr);
      node = next;
    }
    for (const Value* output : graph_->outputs()) {
      const auto found = places_.find(output);
      if (found != places_.end() && shape_of(*output)[found->second.axis] != frozen_)
        diagnostics_->report(*found->second.reshape, "it merges the batch with another axis of an output", kAdvice);
    }
  }

 private:
  [[nodiscard]] bool has_samples(const Value* value) const { return places_.contains(value); }

  [[nodiscard]] bool takes_samples(const Node& node) const {
    const auto any = [&](const Values& values) {
      return std::ranges::any_of(values, [&](Value* each) { return has_samples(each); });
    };
    bool takes = any(node.inputs());
    for (Graph* inner : node.subgraphs()) {
      for_each_graph(*inner, [&](const Graph& graph) {
        takes = takes || any(graph.outputs()) || std::ranges::any_of(graph.nodes(), any, &Node::inputs);
      });
    }
    return takes;
  }

  void visit(Node& node) {
    if (!takes_samples(node)) {
      if (node.op.starts_with("Random") || node.is("Bernoulli") || node.is("Multinomial"))
        fail("all samples would get the same random numbers");
    } else if (node.is("Shape")) {
      keep_frozen_shape(node);
    } else if ((node.is("Reshape") || node.is("Flatten")) && !has_samples(node.input(1))) {
      free_reshape(node);
    } else if (!free_own_rows(node)) {
      follow(node);
    }
  }

  /// The batch size, as a list of one number, times `factor`.
  Value* batch_size(Builder& b, std::int64_t factor = 1) const {
    Value* size = b.op("Gather", {b.op("Shape", {first_}), b.ints({first_axis_})});
    return factor == 1 ? size : b.mul(size, b.ints({factor}));
  }

  static Value* item(Builder& b, Value* list, std::int64_t index) { return b.op("Gather", {list, b.ints({index})}); }

  static Value* with_item(Builder& b, Value* list, std::int64_t count, std::int64_t index, Value* item) {
    Values parts{item};
    if (index > 0) parts.insert(parts.begin(), b.op("Slice", {list, b.ints({0}), b.ints({index})}));
    if (index + 1 < count) parts.push_back(b.op("Slice", {list, b.ints({index + 1}), b.ints({count})}));
    return b.concat(parts);
  }

  static void set_item(Node& node, std::size_t slot, std::int64_t index, Value* item) {
    const std::optional<Ints> dims = node.input(slot)->type.static_dims();
    if (!dims || dims->size() != 1) fail("the number of its sizes is not known");
    Builder b(node);
    node.set_input(slot, with_item(b, node.input(slot), dims->front(), index, item));
  }

  /// All arithmetic on sizes goes on with the frozen batch size, as that which was folded has.
  void keep_frozen_shape(Node& node) {
    const Shape& shape = shape_of(*node.input(0));
    const std::int64_t axis = places_.at(node.input(0)).axis;
    const SliceRange range = SliceRange::clamp(node.attributes.integer("start", 0),
                                               node.attributes.integer("end", kEnd), 1, std::ssize(shape));
    const std::int64_t index = axis - range.first;
    if (index < 0 || index >= range.count) return;
    Builder b(node);
    Value* sizes = b.op("Shape", node.inputs(), node.attributes);
    Value* size = shape[axis].is_static() ? b.ints({*shape[axis].value()})
                                          : b.mul(b.div(item(b, sizes, index), batch_size(b)), b.ints({frozen_}));
    Value* result = with_item(b, sizes, range.count, index, size);
    result->type = node.output()->type;
    result->elements = node.output()->elements;
    replace_node(node, {result});
  }

  /// The place in `to` that has the same elements. A batch of 1 may fit several, which are all true, so this takes
  /// what was most likely meant: an axis of its own, or else the outside of one that is not the features'.
  [[nodiscard]] std::optional<Place> after_reshape(const Place& place, const Shape& from, const Shape& to) const {
    std::optional<Dim> outer = product({from.begin(), from.begin() + place.axis}) * place.outer;
    std::optional<Place> best;
    int best_score = -1;
    for (std::int64_t axis = 0; outer && axis < std::ssize(to); outer = outer->divided_by(to[axis++])) {
      if (!to[axis].divided_by(*outer * frozen_)) continue;
      int score = *outer == 1 && axis + 1 < std::ssize(to) ? 1 : 0;
      if (to[axis] == frozen_) score = axis == place.axis ? 3 : 2;
      if (score > best_score) best = Place{axis, *outer};
      best_score = std::max(best_score, score);
    }
    return best;
  }

  void free_reshape(Node& node) {
    const Place from = places_.at(node.input(0));
    const Shape& shape = shape_of(*node.output());
    std::optional<Place> place = after_reshape(from, shape_of(*node.input(0)), shape);
    if (node.is("Flatten")) {
      const Shape& all = shape_of(*node.input(0));
      std::int64_t split = node.attributes.integer("axis", 1);
      if (split < 0) split += std::ssize(all);
      const std::int64_t first = from.axis < split ? 0 : split;
      place = Place{from.axis < split ? 0 : 1, product({all.begin() + first, all.begin() + from.axis}) * from.outer};
    }
    if (!place) fail("it cuts the samples apart");
    place->reshape = &node;
    if (node.is("Reshape")) free_sizes(node, from, *place);
    places_[node.output()] = *place;
  }

  void free_sizes(Node& node, const Place& from, const Place& to) {
    Builder b(node);
    const Shape& shape = shape_of(*node.output());
    const std::int64_t count = std::ssize(shape);
    Shape wanted = shape;
    wanted[to.axis] = -1;
    if (const std::optional<Ints> fixed = static_values(wanted); fixed && std::ranges::count(*fixed, 0) == 0) {
      node.set_input(1, b.ints(*fixed));
      return;
    }
    const Shape given = elements_of(node.input(1)).value_or(Shape{});
    if (std::ssize(given) != count || (from.axis != to.axis && from.axis < count && given[from.axis] == 0))
      fail("its sizes cannot be followed");
    if (given[to.axis] == -1 || (given[to.axis] == 0 && from.axis == to.axis)) return;
    if (shape[to.axis].is_static()) return set_item(node, 1, to.axis, batch_size(b, *shape[to.axis].value() / frozen_));
    if (!given[to.axis].at_least(0) || given[to.axis] == 0) fail("its sizes cannot be followed");
    Value* each = b.div(item(b, node.input(1), to.axis), b.ints({frozen_}));
    set_item(node, 1, to.axis, b.mul(each, batch_size(b)));
  }

  /// `x[arange(batch)[:, None], columns]`, where every sample takes the same columns of its own row.
  bool free_own_rows(Node& node) {
    const bool is_flat = node.is("Gather") && node.attributes.integer("axis", 0) == 0;
    if (!is_flat && !(node.is("GatherND") && node.attributes.integer("batch_dims", 0) == 0)) return false;
    Value* x = node.input(0);
    Value* indices = node.input(1);
    if (has_samples(indices) || places_.at(x).axis != 0 || places_.at(x).outer != 1) return false;
    const Shape& dims = shape_of(*indices);
    const Shape& shape = shape_of(*x);
    if (dims.size() < 2 || dims[0] != frozen_ || (!is_flat && (dims.back() != 2 || shape[0] != frozen_))) return false;
    if (frozen_ > 1 && !counts_rows(node)) return false;

    Builder b(node);
    Value* columns = b.op("Gather", {indices, b.scalar(DType::Int64, 0)});
    if (is_flat) {
      Values sizes{batch_size(b), b.ints({-1})};
      if (shape.size() > 1) sizes.push_back(b.op("Shape", {x}, {{"start", std::int64_t{1}}}));
      x = b.op("Reshape", {x, b.concat(sizes)});
    } else {
      columns = b.op("Gather", {columns, b.scalar(DType::Int64, 1)}, {{"axis", std::int64_t{-1}}});
    }
    Value* result = b.op("Gather", {x, columns}, {{"axis", std::int64_t{1}}});
    result->type = node.output()->type;
    places_[result] = {};
    replace_node(node, {result});
    return true;
  }

  /// Whether the indices of each sample are those of the first, moved to its own row.
  [[nodiscard]] bool counts_rows(const Node& node) const {
    constexpr std::int64_t kMostIndices = 1 << 22;
    const std::optional<Ints> all =
        small_dims(node.input(1), kMostIndices) ? constant_ints(node.input(1)) : std::nullopt;
    const std::optional<std::int64_t> size = shape_of(*node.input(0))[0].value();
    if (!all || !size) return false;
    const std::int64_t row = *size / frozen_;
    const std::int64_t count = std::ssize(*all) / frozen_;
    return std::ranges::all_of(iota(std::ssize(*all)), [&](std::int64_t i) {
      const std::int64_t first = (*all)[i % count];
      if (node.is("GatherND") && i % 2 == 1) return (*all)[i] == first;
      return first >= 0 && first < row && (*all)[i] == first + (i / count * row);
    });
  }

  static Ints flow_of(const Node& node, std::size_t slot) {
    std::optional<Ints> flow = axis_flow(node, slot);
    if (!flow) fail("the batch cannot be followed through it");
    return *std::move(flow);
  }

  void follow(Node& node) {
    std::optional<Place> place;
    Dim size;
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (!has_samples(node.input(slot))) continue;
      Place each = places_.at(node.input(slot));
      const Dim own = shape_of(*node.input(slot))[each.axis];
      each.axis = flow_of(node, slot)[each.axis];
      if (each.axis == kMixed)
        fail("{}", node.is("Squeeze") ? "it drops the batch's axis" : "it works across the samples");
      if (place && (each.axis != place->axis || each.outer != place->outer || own != size))
        fail("its inputs have the batch on different axes");
      place = each;
      size = own;
    }
    if (!place) fail("the batch cannot be followed into its graphs");
    if (node.is("MaxPool") && is_used(node.output(1))) fail("its indices count across the samples");
    const auto place_in = [&](std::size_t slot) {
      // The last states of a recurrent layer lack the axis of time.
      return Place{place->axis - (slot > 0 && place->axis > 0 && is_recurrent(node) ? 1 : 0), place->outer,
                   place->reshape};
    };
    for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
      const Value* output = node.output(slot);
      if (is_used(output) && shape_of(*output).at(place_in(slot).axis) != size)
        fail("it changes the size of the batch's axis");
    }
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      if (node.input(slot) != nullptr && !has_samples(node.input(slot))) share(node, slot, *place, size);
    }
    free_settings(node, place->axis);
    for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
      if (is_used(node.output(slot))) places_[node.output(slot)] = place_in(slot);
    }
  }

  /// For an input without samples. If it has a part for each, these must be the same: then the first serves all.
  void share(Node& node, std::size_t slot, const Place& place, const Dim& size) {
    const Ints flow = flow_of(node, slot);
    const std::int64_t axis = std::ranges::find(flow, place.axis) - flow.begin();
    if (axis == std::ssize(flow)) return;
    Value* part = node.input(slot);
    const Dim own = shape_of(*part)[axis];
    if (own == 1 && broadcasts(node, slot)) return;
    int budget = kFarthest;
    if (own != size || place.outer != 1 || (frozen_ > 1 && !(own.is_static() && repeats(*part, {axis}, budget))))
      fail("its input {} is not shown to be the same for every sample", slot);
    Builder b(node);
    const std::int64_t rank = *part->type.rank();
    if (frozen_ > 1) part = b.op("Slice", {part, b.ints({0}), b.ints({*own.value() / frozen_}), b.ints({axis})});
    if (own != frozen_ || !broadcasts(node, slot)) {
      Value* counts = with_item(b, b.ints(Ints(rank, 1)), rank, axis, batch_size(b));
      part = b.op(own == frozen_ ? "Expand" : "Tile", {part, counts});
    }
    part->type = node.input(slot)->type;
    node.set_input(slot, part);
  }

  /// Whether a value without samples holds the same for each of them.
  bool repeats(const Value& value, const Place& place, int& budget) const {
    const Shape& shape = shape_of(value);
    if (value.constant) return constant_repeats(*value.constant, place);
    const Node* node = value.producer();
    if (node == nullptr || node->output() != &value || --budget < 0) return false;
    if (node->is("ConstantOfShape")) return true;
    if (node->is("Reshape") || node->is("Flatten")) {
      const std::optional<Place> source = after_reshape(place, shape, shape_of(*node->input(0)));
      return source && repeats(*node->input(0), *source, budget);
    }
    bool is_explained = false;
    for (std::size_t slot = 0; slot < node->inputs().size(); ++slot) {
      const Value* input = node->input(slot);
      const std::optional<Ints> flow = input != nullptr ? axis_flow(*node, slot) : Ints{};
      if (!flow) return false;
      const std::int64_t axis = std::ranges::find(*flow, place.axis) - flow->begin();
      if (axis == std::ssize(*flow)) continue;
      is_explained = true;
      const Dim& own = shape_of(*input)[axis];
      if (own == 1 && broadcasts(*node, slot)) continue;
      if (node->is("Tile") && place.outer == 1 && shape[place.axis].divided_by(own * frozen_)) continue;
      if (own != shape[place.axis] || !repeats(*input, {axis, place.outer}, budget)) return false;
    }
    // An axis that no input has is new, or one that the node works along.
    return is_explained || node->is("Expand");
  }

  [[nodiscard]] bool constant_repeats(const Tensor& tensor, const Place& place) const {
    const std::optional<std::int64_t> outer = place.outer.value();
    if (!outer || tensor.size() == 0 || !view::is_addressable(tensor)) return false;
    const std::int64_t runs = element_count({tensor.dims().begin(), tensor.dims().begin() + place.axis}) * *outer;
    const std::int64_t run = tensor.bytes()->size() / runs;
    for (std::int64_t start = 0; start < tensor.bytes()->size(); start += run) {
      const auto from = [&](std::int64_t first) { return slice_bytes(tensor.bytes(), first, run - (run / frozen_)); };
      if (!has_same_bytes(*from(start), *from(start + (run / frozen_)))) return false;
    }
    return true;
  }

  /// For the operators that name the size of an axis that they leave alone.
  static void free_settings(Node& node, std::int64_t axis) {
    Builder b(node);
    if (node.is("Expand")) {
      const std::int64_t count = node.input(1)->type.static_dims().value_or(Ints{0}).at(0);
      const std::int64_t index = axis + count - *node.output()->type.rank();
      if (index >= 0) set_item(node, 1, index, b.ints({1}));
    } else if (node.is("Squeeze") && node.input(1) == nullptr) {
      const Ints flow = flow_of(node, 0);
      Ints axes = iota(std::ssize(flow));
      std::erase_if(axes, [&](std::int64_t each) { return flow[each] != kMixed; });
      node.set_input(1, b.ints(axes));
    } else if (node.is("Slice") || (node.is("Resize") && node.input(3) != nullptr)) {
      const std::int64_t rank = *node.input(0)->type.rank();
      const Ints axes = node.is("Slice") ? *slice_axes(node) : resize_axes(node, rank);
      for (const std::int64_t index : iota(std::ssize(axes))) {
        if (normalize_axis(axes[index], rank) != axis) continue;
        if (node.is("Resize")) return set_item(node, 3, index, item(b, b.op("Shape", {node.input(0)}), axis));
        const DType dtype = node.input(1)->type.dtype;
        const std::int64_t end = dtype == DType::Int64 ? kEnd : std::numeric_limits<std::int32_t>::max();
        set_item(node, 1, index, b.constant(Tensor::from_ints(dtype, {1}, {0})));
        set_item(node, 2, index, b.constant(Tensor::from_ints(dtype, {1}, {end})));
      }
    }
  }

  static constexpr int kFarthest = 256;

  Graph* graph_;
  Diagnostics* diagnostics_;
  Value* first_;
  std::int64_t first_axis_;
  std::int64_t frozen_;
  std::unordered_map<const Value*, Place> places_;
  std::unordered_set<const Value*> lost_;
};

}  // namespace

void free_batch(Model& model, Diagnostics& diagnostics) {
  Graph& graph = *model.graph;
  const BatchAxes axes = find_batch_axes(graph);
  if (axes.empty()) return;
  report_counting(model, axes, diagnostics);
  normalize(model, [](const Node& /*node*/) { return true; }, diagnostics);
  if (!diagnostics.empty()) return;
  Freer(graph, axes, diagnostics).run();
  if (!diagnostics.empty()) return;
  free_inputs(graph, axes);
  remove_dead_nodes(graph);
  forget_shapes(graph);
}

}  // namespace nnferry

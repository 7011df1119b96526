// softmax(q @ k.T * scale + mask) @ v becomes `nnferry::Attention`, whose inputs are [batch, heads, sequence, size].
//
// Scores that are replaced, as by `masked_fill`, stay spelled out. A sum does not discard a NaN, and no finite number
// that is added hides every score.

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"
#include "nnferry/passes/idioms/sizes.h"

namespace nnferry::idioms {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The positive number by which a node scales its input `slot`.
std::optional<double> factor_on(const Node& node, std::size_t slot) {
  if (!node.is("Mul") && !(node.is("Div") && slot == 0)) return std::nullopt;
  const std::optional<double> number = constant_number(node.input(1 - slot));
  if (!number || !(*number > 0) || std::isinf(*number)) return std::nullopt;
  if (node.input(slot)->type.rank() != node.output()->type.rank()) return std::nullopt;
  return node.is("Mul") ? *number : 1 / *number;
}

/// The node that makes a value for one other in its graph. Null if there is none.
Node* private_producer(const Value& value) {
  Node* node = value.producer();
  return node != nullptr && value.sole_user() != nullptr && &node->graph() == &value.sole_user()->graph() ? node
                                                                                                          : nullptr;
}

/// The way from the product of queries and keys to the Softmax, as the uses of the scores. Empty if there is none.
/// A Reshape stands for itself, the Add before it and the Reshape before that, and has the Add's slot.
bool trace_scores(const Value& scores, std::vector<Use>& way, int depth = 0) {
  constexpr int kLongest = 6;
  Node* node = private_producer(scores);
  if (node == nullptr) return false;
  if (node->is("MatMul")) {
    way.push_back({node, 0});
    return true;
  }
  for (std::size_t slot = 0; slot < 2 && depth < kLongest && node->is("Reshape"); ++slot) {
    const Node* add = private_producer(*node->input(0));
    const Node* split = is(add, "Add") ? private_producer(*add->input(slot)) : nullptr;
    if (!is(split, "Reshape") || !trace_scores(*split->input(0), way, depth + 1)) continue;
    way.push_back({node, slot});
    return true;
  }
  for (std::size_t slot = 0; slot < node->inputs().size() && depth < kLongest; ++slot) {
    const bool passes = node->is("Add") || factor_on(*node, slot);
    if (!passes || !trace_scores(*node->input(slot), way, depth + 1)) continue;
    way.push_back({node, slot});
    return true;
  }
  return false;
}

/// The tensor whose heads are each repeated to give `x`. Null if it is not made so.
Value* before_repetition(const Value& x) {
  const Node* merge = x.producer();
  const Node* repeat = is(merge, "Reshape") ? merge->input(0)->producer() : nullptr;
  const Node* split = is(repeat, "Expand") ? repeat->input(0)->producer() : nullptr;
  if (split == nullptr || !keeps_element_order(*split) || split->input(0)->type.rank() != 4) return nullptr;
  const Shape& few = *split->input(0)->type.shape;
  if (repeat->output()->type.rank() != 5) return nullptr;
  const Dim& copies = (*repeat->output()->type.shape)[2];
  const bool fits = few[1].value() > 0 && copies.value() > 0 &&
                    split->output()->type.shape == Shape{few[0], few[1], 1, few[2], few[3]} &&
                    repeat->output()->type.shape == Shape{few[0], few[1], copies, few[2], few[3]} &&
                    x.type.shape == Shape{few[0], few[1] * copies, few[2], few[3]};
  return fits ? split->input(0) : nullptr;
}

/// The mask without the steps that only broadcast it.
Value* compact(Value* mask) {
  for (int step = 0; step < 4 && mask->producer() != nullptr; ++step) {
    const Node& node = *mask->producer();
    if (node.is("Expand") || (node.is("And") && uniform_value(*node.input(1)) == 1)) {
      mask = node.input(0);
    } else if (node.is("And") && uniform_value(*node.input(0)) == 1) {
      mask = node.input(1);
    }
  }
  return mask;
}

class Fusion {
 public:
  Fusion(const Match& match, Builder& maker, Masks& masks, NanSources& nans)
      : m_(&match), b_(&maker), masks_(&masks), nans_(&nans) {}

  Value* fuse() {
    const Match& m = *m_;
    std::vector<Use> way;
    if (!trace_scores(*m["scores"], way)) return nullptr;
    const Node& product = *way.front().node;
    query_ = unscaled(product.input(0));
    key_ = unscaled(product.input(1));
    value_ = m["value"];
    if (!has_fitting_types(product)) return nullptr;
    scores_ = *product.output()->type.shape;
    guards_operands_ = m["guard"] != nullptr && (nans_->may_reach(*query_) || nans_->may_reach(*key_));
    for (const Use& step : way | std::views::drop(1)) {
      if (!repeat_on_mask(step)) return nullptr;
    }
    if (mask_ != nullptr && !settle_mask()) return nullptr;
    if (!std::isnormal(static_cast<float>(scale_))) return nullptr;
    operands_widen_query_ = !fits_query(*key_, 3) || !fits_query(*value_, 3);
    transpose_key();
    group_heads();
    return build();
  }

 private:
  Value* unscaled(Value* x) {
    for (const std::size_t slot : {0, 1}) {
      const Node* node = x->sole_user() != nullptr ? x->producer() : nullptr;
      const std::optional<double> factor = node != nullptr ? factor_on(*node, slot) : std::nullopt;
      if (!factor) continue;
      scale_ *= *factor;
      return node->input(slot);
    }
    return x;
  }

  [[nodiscard]] std::int64_t rank() const { return query_->type.rank().value_or(0); }

  [[nodiscard]] bool has_fitting_types(const Node& product) const {
    const Match& m = *m_;
    const DType dtype = query_->type.dtype;
    const DType precision = m["weights"]->type.dtype;
    const std::int64_t axis = m.node("weights").attributes.integer("axis", -1);
    const auto has_rank = [&](const Value* each) { return each->type.rank() == rank(); };
    if ((rank() != 3 && rank() != 4) || (axis != -1 && axis != rank() - 1)) return false;
    if (!std::ranges::all_of(Values{key_, value_, product.output(), m["scores"], m.result()}, has_rank)) return false;
    return is_trainable(dtype) && value_->type.dtype == dtype &&
           (precision == dtype || (precision == DType::Float32 && bit_width(dtype) == 16));
  }

  /// Does to the mask what a step does to the scores, so that their sum is what the Softmax gets.
  bool repeat_on_mask(const Use& step) {
    const Node& node = *step.node;
    Builder b = b_->as(node);
    if (const std::optional<double> factor = factor_on(node, step.slot)) {
      int exponent = 0;
      if (!mask_commutes_ && std::frexp(*factor, &exponent) != 0.5) return false;
      scale_ *= *factor;
      if (mask_ != nullptr) mask_ = b.op(node.op, {mask_, node.input(1 - step.slot)});
      return true;
    }
    // Beside a large term, the scores lose their last bits, or all of them. In another order they would not.
    const Node& add = node.is("Add") ? node : *node.input(0)->producer();
    mask_commutes_ = mask_commutes_ && masks_->commutes(*add.input(1 - step.slot));
    if (mask_ != nullptr && !mask_commutes_) return false;
    Value* term = node.is("Add") ? node.input(1 - step.slot) : for_each_group(step, b);
    if (term == nullptr) return false;
    mask_ = mask_ != nullptr ? b.add(mask_, term) : term;
    return true;
  }

  /// The mask for the whole batch, where the scores' first axis is split into groups of a fixed size so as to add one
  /// mask for each member, as attention within windows does. Null for anything else.
  Value* for_each_group(const Use& step, Builder& b) const {
    const Node& add = *step.node->input(0)->producer();
    Value* mask = add.input(1 - step.slot);
    const std::optional<Shape>& split = add.input(step.slot)->type.shape;
    const std::optional<Shape>& given = mask->type.shape;
    if (rank() < 3 || !split || std::ssize(*split) != rank() + 1 || add.output()->type.shape != split || !given)
      return nullptr;
    if (add.input(step.slot)->producer()->input(0)->type.shape != scores_ || step.node->output()->type.shape != scores_)
      return nullptr;
    const Dim& members = (*split)[1];
    if (!(members.value() > 0) || !std::equal(scores_.begin() + 1, scores_.end(), split->begin() + 2) ||
        scores_[0] != query_->type.shape->front() || std::ssize(*given) < rank() || given->end()[-rank()] != members) {
      return nullptr;
    }
    if (std::ssize(*given) > rank() && given->front() != 1) return nullptr;
    if (std::ssize(*given) > rank()) mask = b.squeeze(mask, {0});
    Value* groups = b.div(b.op("Shape", {query_}, {{"end", std::int64_t{1}}}), b.ints({*members.value()}));
    return b.op("Tile", {mask, b.concat({groups, b.ints(Ints(rank() - 1, 1))})});
  }

  /// Whether broadcasting with `x` provably leaves the queries' axes as they are, from this one back to the first.
  [[nodiscard]] bool fits_query(const Value& x, std::int64_t first_from_back) const {
    const Shape& shape = *x.type.shape;
    for (std::int64_t back = first_from_back; back <= std::ssize(shape); ++back) {
      const Dim& have = shape.end()[-back];
      const Dim& want = query_->type.shape->end()[-back];
      if (have != 1 && have != want && !want.at_least(2)) return false;
    }
    return true;
  }

  bool settle_mask() {
    if (!mask_->type.shape || mask_->type.rank() > rank()) return false;
    // The product with the values holds the last axis to their number, but a single key could be broadcast to that.
    const Dim& keys = scores_.back();
    const Dim columns = mask_->type.rank() == 0 ? 1 : mask_->type.shape->back();
    widens_key_ = columns != 1 && columns != keys && !keys.at_least(2) && keys != value_->type.shape->end()[-2];
    mask_widens_query_ = !fits_query(*mask_, 2);
    const std::optional<Masks::Triangle> triangle = masks_->triangle(*mask_);
    is_causal_ = !guards_operands_ && triangle && triangle->lower == 0 && triangle->upper == -kInfinity &&
                 fits_query(*mask_, 3) && triangle->rows == scores_.end()[-2] && triangle->columns == keys;
    if (is_causal_ || (!mask_widens_query_ && uniform_value(*mask_) == 0)) {
      mask_ = nullptr;
      mask_widens_query_ = false;
      return true;
    }
    // A Softmax gives NaN for a row without a finite maximum, and the guard makes zeros of that. PyTorch gives zeros if
    // the maximum is minus infinity, and NaN otherwise. A mask that the caller gives is finite or hides keys.
    const bool is_guarded = (*m_)["guard"] != nullptr;
    const Value* source = compact(mask_);
    mends_rows_ = is_guarded ? source->producer() != nullptr && !masks_->stays_below_infinity(*mask_)
                             : !masks_->leaves_every_row_open(*mask_);
    if (mask_widens_query_) return true;
    if (const Node* choice = mask_->producer(); is(choice, "Where") && !mends_rows_) simplify_choice(*choice);
    if (compact(mask_)->type.shape) mask_ = compact(mask_);
    return true;
  }

  /// A choice between 0 and minus infinity is what PyTorch makes of a boolean mask.
  void simplify_choice(const Node& choice) {
    const std::optional<double> yes = constant_number(choice.input(1));
    const std::optional<double> no = constant_number(choice.input(2));
    Value* condition = compact(choice.input(0));
    if (!yes || !no || !condition->type.shape) return;
    if (yes == 0 && no == -kInfinity) {
      mask_ = condition;
    } else if (yes == -kInfinity && no == 0) {
      mask_ = b_->as(choice).op("Not", {condition});
    } else if (condition != choice.input(0)) {
      mask_ = b_->as(choice).op("Where", {condition, choice.input(1), choice.input(2)});
    }
  }

  void transpose_key() {
    Node* node = key_->producer();
    const bool is_transposed = is(node, "Transpose");
    Ints order = is_transposed ? permutation_of(*node, rank()) : iota(rank());
    std::swap(order.end()[-1], order.end()[-2]);
    if (is_transposed) key_ = node->input(0);
    if (std::ranges::is_sorted(order)) return;
    // In the old one's place, it stays with the rest of what makes the keys.
    key_ = (is_transposed ? Builder(*node, b_->inference()) : *b_).op("Transpose", {key_}, {{"perm", order}});
  }

  void group_heads() {
    Value* keys = rank() == 4 ? before_repetition(*key_) : nullptr;
    Value* values = rank() == 4 ? before_repetition(*value_) : nullptr;
    const auto heads = [](const Value* each) { return (*each->type.shape)[1]; };
    is_grouped_ = keys != nullptr && values != nullptr && heads(keys) == heads(values) &&
                  heads(key_) == heads(query_) && heads(value_) == heads(query_);
    if (!is_grouped_) return;
    key_ = keys;
    value_ = values;
  }

  Value* build() {
    Builder& b = *b_;
    Type type = m_->result()->type;
    if (!mask_widens_query_) {
      Shape values = *m_->root().input(1)->type.shape;
      values.resize(values.size() - 2);
      Shape shape = b.inference()->symbols().broadcast(Shape(scores_.begin(), scores_.end() - 2), values);
      shape.insert(shape.end(), {scores_.end()[-2], value_->type.shape->back()});
      type.shape = shape;
    }
    Attributes attributes;
    const std::optional<std::int64_t> width = query_->type.shape->back().value();
    const bool is_usual = width > 0 && is_close(scale_, 1 / std::sqrt(static_cast<double>(*width)), type.dtype);
    if (!is_usual) attributes.set("scale", scale_);
    if (is_causal_) attributes.set("is_causal", std::int64_t{1});
    if (is_grouped_) attributes.set("is_grouped", std::int64_t{1});
    if (mask_widens_query_ || operands_widen_query_) attributes.set("widens_query", std::int64_t{1});
    if (widens_key_) attributes.set("widens_key", std::int64_t{1});

    // PyTorch's fast kernels, and its dynamo exporter, take only four axes.
    const auto with_rank = [&](Value* x, std::int64_t wanted) {
      const std::int64_t lacking = wanted - *x->type.rank();
      return lacking > 0 ? b.op("Unsqueeze", {x, b.ints(iota(lacking))}) : x;
    };
    Values inputs{with_rank(query_, 4), with_rank(key_, 4), with_rank(value_, 4)};
    if (mask_ != nullptr) inputs.push_back(with_rank(mask_, mask_->type.rank() <= 2 ? 2 : 4));
    if (mends_rows_) {
      const std::string_view mend = (*m_)["guard"] != nullptr ? "nnferry::HideNanRows" : "nnferry::NanForHiddenRows";
      inputs.back() = b.op(mend, {inputs.back()}, {}, inputs.back()->type);
    }
    if (rank() == 3) type.shape->insert(type.shape->begin(), 1);
    Value* result = b.op("nnferry::Attention", inputs, attributes, type);
    if (rank() == 3) result = b.squeeze(result, {0});
    if (!guards_operands_) return result;
    // The guard turns a row of NaN into zeros, which only values that are not finite turn into NaN again.
    Value* values = m_->root().input(1);
    Value* unweighted = b.op("ReduceSum", {b.sub(values, values), b.ints({-2})});
    return b.where(b.op("IsNaN", {result}), unweighted, result);
  }

  const Match* m_;
  Builder* b_;
  Masks* masks_;
  NanSources* nans_;
  Value* query_ = nullptr;
  Value* key_ = nullptr;
  Value* value_ = nullptr;
  Value* mask_ = nullptr;
  Shape scores_;  ///< Before any mask.
  double scale_ = 1;
  bool mask_commutes_ = true;
  bool guards_operands_ = false;  ///< The source makes zeros of NaN that the queries or the keys may bring.
  bool is_causal_ = false;
  bool is_grouped_ = false;
  bool mask_widens_query_ = false;     ///< The mask may have more batch entries, heads or rows than the queries.
  bool operands_widen_query_ = false;  ///< The keys or the values may.
  bool widens_key_ = false;            ///< The mask may broadcast one key to all values.
  bool mends_rows_ = false;            ///< The mask may have rows on which PyTorch and the source differ.
};

/// `mask.expand_as(scores)` would keep the scores alive, so their shape is read from the queries and the keys.
Value* shape_of_scores(const Match& m, Builder& b) {
  const std::optional<Shape>& scores = m.root().input(0)->type.shape;
  const std::optional<Shape>& key = m["key"]->type.shape;
  std::optional<Shape> wanted = m["query"]->type.shape;
  if (!wanted || !key || wanted->size() < 3 || key->size() < 3) return nullptr;
  // Those that this makes are left, or it would work its way back along a chain of products.
  const Attributes& part = m.root().attributes;
  if (part.integer("start", 0) == -1 || part.integer("end", 0) == -1) return nullptr;
  wanted->back() = key->back();
  if (scores != wanted) return nullptr;
  const auto read = [&](const char* name, const char* bound) {
    return b.op("Shape", {m[name]}, {{bound, std::int64_t{-1}}});
  };
  Value* all = b.concat({read("query", "end"), read("key", "start")});
  return b.op("Slice", {all, b.ints({part.integer("start", 0)}), b.ints({part.integer("end", std::ssize(*scores))})});
}

}  // namespace

void add_attention_rules(Rules& rules) {
  const Pattern products = shared("MatMul", {"query", "key"});
  const Pattern scaled =
      either({shared("Mul", {products, scalar("scale")}), shared("Div", {products, scalar("scale")})});
  rules.add(op("Shape", {either({products, scaled})}), shape_of_scores);

  const Pattern softmax = op("Softmax", {either({op("Cast", {"scores"}), "scores"})}).as("weights");
  const Pattern guarded = op("Where", {op("IsNaN", {softmax}), 0.0, "weights"}).as("guard");
  const Pattern weights = either({softmax, guarded});
  rules.add(op("MatMul", {either({weights, op("Cast", {weights})}), "value"}),
            [masks = std::make_shared<Masks>(), nans = std::make_shared<NanSources>()](const Match& m, Builder& b) {
              return Fusion(m, b, *masks, *nans).fuse();
            });
}

}  // namespace nnferry::idioms

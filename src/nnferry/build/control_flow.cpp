// The Builder's nested graphs, branches and loops.

#include <algorithm>
#include <span>
#include <utility>

#include "nnferry/build/builder.h"
#include "nnferry/graph/draft.h"

namespace nnferry {
namespace {

bool is_sequence(const Type& type) { return type.kind == Type::Kind::Sequence; }

Type join_values(const Type& a, const Type& b) {
  return is_sequence(a) && is_sequence(b) ? join_sequences(a, b) : join(a, b);
}

/// Whether a turn leaves true what was assumed of a carried value. Only sizes that came from `initial` are claims.
bool holds(const Type& assumed, const Type& result, const Type& initial) {
  if (is_sequence(assumed)) return join_sequences(assumed, result).to_string() == assumed.to_string();
  if (!assumed.shape) return true;
  if (!result.shape || !initial.shape || result.rank() != assumed.rank()) return false;
  for (std::size_t axis = 0; axis < assumed.shape->size(); ++axis) {
    const Dim& dim = (*assumed.shape)[axis];
    if (dim == (*initial.shape)[axis] && dim != (*result.shape)[axis]) return false;
  }
  return true;
}

}  // namespace

/// While it lives, the Builder builds in a nested graph.
class Builder::Inside {
 public:
  Inside(Builder& b, const DraftGraph& draft)
      : builder_(&b),
        outer_(std::exchange(b.graph_, draft.graph().get())),
        before_(std::exchange(b.before_, nullptr)),
        known_(std::exchange(b.known_, {})),
        origin_(b.origin_) {
    ++b.depth_;
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() {
    --builder_->depth_;
    builder_->graph_ = outer_;
    builder_->before_ = before_;
    builder_->known_ = std::move(known_);
    builder_->origin_ = origin_;
  }

 private:
  Builder* builder_;
  Graph* outer_;
  Node* before_;
  Known known_;
  std::shared_ptr<const Origin> origin_;
};

Type join_sequences(const Type& a, const Type& b) {
  if (!is_sequence(a) || !is_sequence(b)) fail("a value is both {} and {}", a.to_string(), b.to_string());
  Type element = join(*(a.element->shape ? a : b).element, *(b.element->shape ? b : a).element);
  if (!element.shape && a.element->shape) fail("a tensor array holds tensors of different ranks");
  // A symbol would claim that all elements have the same size.
  if (element.shape)
    std::ranges::replace_if(*element.shape, [](const Dim& dim) { return !dim.is_static(); }, Dim::size());
  return Type::container(Type::Kind::Sequence, element);
}

std::shared_ptr<Graph> Builder::subgraph(const std::vector<Type>& inputs,
                                         const std::function<Values(const Values&)>& body) {
  const DraftGraph draft;
  Graph& graph = *draft.graph();
  for (const Type& type : inputs) graph.inputs.push_back(graph.add_value({}, type));
  const Inside inside(*this, draft);
  for (Value* result : body(graph.inputs)) graph.add_output(result);
  return draft.graph();
}

Values Builder::branch(Value* condition, const std::function<Values()>& yes, const std::function<Values()>& no,
                       const Reconcile& reconcile) {
  if (const std::optional<Ints> known = constant_ints(condition); known && known->size() == 1)
    return known->front() != 0 ? yes() : no();
  // Two branches on one condition can be joined later, so it is traced to its source.
  bool is_negated = false;
  for (const Node* source = condition->producer(); source != nullptr; source = condition->producer()) {
    if (!source->is("Not") && !(source->is("Cast") && source->input(0)->type.dtype == DType::Bool)) break;
    is_negated = is_negated != source->is("Not");
    condition = source->input(0);
  }
  const DraftGraph first;
  const DraftGraph second;
  const auto build = [this](const DraftGraph& draft, const std::function<Values()>& side) {
    const Inside inside(*this, draft);
    for (Value* result : side()) draft.graph()->add_output(result);
  };
  build(first, yes);
  build(second, no);
  if (first.graph()->outputs().size() != second.graph()->outputs().size())
    fail("its branches differ in their number of results");

  std::vector<Type> types;
  for (std::size_t slot = 0; slot < first.graph()->outputs().size(); ++slot) {
    for (const auto& [own, other] : {std::pair(&first, &second), std::pair(&second, &first)}) {
      if (!reconcile) break;
      const Inside inside(*this, *own);
      own->graph()->sink().set_input(slot, reconcile(own->graph()->outputs()[slot], other->graph()->outputs()[slot]));
    }
    types.push_back(join_values(first.graph()->outputs()[slot]->type, second.graph()->outputs()[slot]->type));
  }
  if (types.empty()) return {};
  return opaque(
      "If", {cast(condition, DType::Bool)},
      {{"then_branch", (is_negated ? second : first).graph()}, {"else_branch", (is_negated ? first : second).graph()}},
      types);
}

Values Builder::loop(Value* count, Value* condition, Values seeds, const Body& body, const Reseed& reseed) {
  constexpr int kGuesses = 3;
  constexpr int kDeepestGuess = 4;  // Each guess converts the loops inside again.
  const auto truth = [this](Value* x) { return cast(as_scalar(x), DType::Bool); };
  const auto run_turn = [&](const Values& inputs) {
    Turn turn = body(inputs[0], {inputs.begin() + 2, inputs.end()});
    if (turn.carried.size() != seeds.size()) fail("its body gives {} values for {}", turn.carried.size(), seeds.size());
    turn.carried.insert(turn.carried.begin(), turn.condition != nullptr ? truth(turn.condition) : inputs[1]);
    return turn.carried;
  };
  std::vector<Type> inputs{Type::tensor(DType::Int64, Shape{}), Type::tensor(DType::Bool, Shape{})};
  for (const Value* seed : seeds) inputs.push_back(seed->type);
  const std::span assumed = std::span(inputs).subspan(2);
  for (int attempt = depth_ > kDeepestGuess ? kGuesses : 0; attempt < kGuesses + std::ssize(seeds) + 2; ++attempt) {
    for (Type& type : assumed) {
      if (attempt == kGuesses && type.shape) type.shape = unknown_shape(std::ssize(*type.shape));
    }
    const DraftGraph draft(subgraph(inputs, run_turn));
    bool is_settled = true;
    std::vector<Type> types;
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      Value* carried = draft.graph()->inputs[i + 2];
      const Type& result = draft.graph()->outputs()[i + 1]->type;
      if (Value* other = reseed ? reseed(seeds[i], carried, result) : nullptr) {
        seeds[i] = other;
        carried->type = assumed[i] = join_values(other->type, result);
        is_settled = is_settled && carried->uses().empty();
      }
      const Type joined = join_values(assumed[i], result);
      if (!holds(assumed[i], result, seeds[i]->type)) {
        is_settled = false;
        assumed[i] = joined;
      }
      types.push_back(join_values(seeds[i]->type, assumed[i]));
    }
    if (!is_settled) continue;
    seeds.insert(seeds.begin(), {count, condition != nullptr ? truth(condition) : scalar(DType::Bool, 1)});
    return opaque("Loop", seeds, {{"body", draft.graph()}}, types);
  }
  fail("the types of what it carries do not settle");
}

}  // namespace nnferry

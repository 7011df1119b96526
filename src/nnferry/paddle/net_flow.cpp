// Net's branches and loops.

#include <algorithm>
#include <cmath>
#include <utility>

#include "nnferry/graph/draft.h"
#include "nnferry/paddle/net.h"

namespace nnferry::paddle {
namespace {

bool is_array(const Type& type) { return type.kind == Type::Kind::Sequence; }

Type join_values(const Type& a, const Type& b) { return is_array(a) && is_array(b) ? join_arrays(a, b) : join(a, b); }

/// Paddle gives a variable that has no value yet a number of any type, which an outer loop may carry.
bool is_placeholder(const Value* value) { return value->producer() == nullptr && is_single(value); }

/// Whether it is the number by which Paddle marks such a variable.
bool is_unassigned(const Value* value) {
  constexpr double kMark = 1.77113e27;
  return is_single(value) && std::abs((constant_floats(value).value_or(Floats{0}).front() / kMark) - 1) < 1e-6;
}

/// Whether nothing computes with it: it only ends up among the results of its graph and of loops.
bool is_only_passed_on(const Value* value) {
  return std::ranges::all_of(value->uses(), [](const Use& use) {
    Node& node = *use.node;
    if (node.is("Loop")) return use.slot >= 2 && is_only_passed_on(node.subgraph("body").inputs[use.slot]);
    const auto is_end = [](const Use& next) {
      return next.node->is("Loop") || next.node == &next.node->graph().sink();
    };
    const bool is_adapter = (node.is("Cast") || node.is("Reshape")) && use.slot == 0;
    const Node* next = is_adapter ? node.output()->sole_user() : nullptr;
    const bool is_near_end = is_adapter && (std::ranges::all_of(node.output()->uses(), is_end) ||
                                            (node.is("Cast") && next != nullptr && next->is("Reshape")));
    return is_end(use) || (is_near_end && is_only_passed_on(node.output()));
  });
}

/// The placeholder with the element type and the rank of `type`.
Value* placeholder_like(Net& b, Value* placeholder, const Type& type) {
  if (is_array(type)) return b.op("SequenceEmpty", {}, {{"dtype", static_cast<std::int64_t>(type.element->dtype)}});
  Value* number = is_unassigned(placeholder) ? b.scalar(type.dtype, 0) : b.cast(placeholder, type.dtype);
  return b.reshape(number, Ints(type.rank().value_or(0), 1));
}

/// Whether one side of a branch only fills the place of what the other side computes.
bool gives_way(const Value* own, const Value* other) {
  if (is_unassigned(own)) return !is_unassigned(other);
  return is_placeholder(own) && own->type.dtype != other->type.dtype && !is_unassigned(other) &&
         (!is_placeholder(other) || is_float(own->type.dtype));
}

/// Whether a turn leaves true what was assumed of a carried value. Only sizes that came from `initial` are claims.
bool holds(const Type& assumed, const Type& result, const Type& initial) {
  if (is_array(assumed)) return join_arrays(assumed, result).to_string() == assumed.to_string();
  if (!assumed.shape) return true;
  if (!result.shape || !initial.shape || result.rank() != assumed.rank()) return false;
  for (std::size_t axis = 0; axis < assumed.shape->size(); ++axis) {
    const Dim& dim = (*assumed.shape)[axis];
    if (dim == (*initial.shape)[axis] && dim != (*result.shape)[axis]) return false;
  }
  return true;
}

}  // namespace

/// While it lives, the Net builds in a nested graph.
class Net::Inside {
 public:
  Inside(Net& net, const DraftGraph& draft)
      : net_(&net),
        outer_(std::exchange(net.graph_, draft.graph().get())),
        known_(std::exchange(net.known_, {})),
        origin_(net.origin_) {
    ++net.depth_;
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside() {
    --net_->depth_;
    net_->graph_ = outer_;
    net_->known_ = std::move(known_);
    net_->origin_ = origin_;
  }

 private:
  Net* net_;
  Graph* outer_;
  Known known_;
  std::shared_ptr<const Origin> origin_;
};

Type join_arrays(const Type& a, const Type& b) {
  if (!is_array(a) || !is_array(b)) fail("a value is both {} and {}", a.to_string(), b.to_string());
  Type element = join(*(a.element->shape ? a : b).element, *(b.element->shape ? b : a).element);
  if (!element.shape && a.element->shape) fail("a tensor array holds tensors of different ranks");
  // A symbol would claim that all elements have the same size.
  if (element.shape)
    std::ranges::replace_if(*element.shape, [](const Dim& dim) { return !dim.is_static(); }, Dim::size());
  return Type::container(Type::Kind::Sequence, element);
}

Values Net::branch(Value* condition, const std::function<Values()>& yes, const std::function<Values()>& no) {
  if (const std::optional<Ints> known = constant_ints(condition); known && known->size() == 1)
    return known->front() != 0 ? yes() : no();
  // The sides of a legacy branch are told to be one by their condition, so it is traced to its source.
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
      Value* result = own->graph()->outputs()[slot];
      const Type& wanted = other->graph()->outputs()[slot]->type;
      if (!gives_way(result, other->graph()->outputs()[slot])) continue;
      const Inside inside(*this, *own);
      own->graph()->sink().set_input(slot, placeholder_like(*this, result, wanted));
    }
    types.push_back(join_values(first.graph()->outputs()[slot]->type, second.graph()->outputs()[slot]->type));
  }
  if (types.empty()) return {};
  return opaque(
      "If", {cast(condition, DType::Bool)},
      {{"then_branch", (is_negated ? second : first).graph()}, {"else_branch", (is_negated ? first : second).graph()}},
      types);
}

Values Net::loop(Value* count, Value* condition, const Values& initial,
                 const std::function<Turn(Value*, const Values&)>& body) {
  constexpr int kGuesses = 3;
  constexpr int kDeepestGuess = 4;  // Each guess converts the loops inside again.
  Values seeds = initial;
  std::vector<Type> assumed;
  for (const Value* seed : seeds) assumed.push_back(seed->type);
  for (int attempt = depth_ > kDeepestGuess ? kGuesses : 0; attempt < kGuesses + std::ssize(seeds) + 2; ++attempt) {
    const DraftGraph draft;
    Graph& graph = *draft.graph();
    graph.inputs = {graph.add_value({}, Type::tensor(DType::Int64, Shape{})),
                    graph.add_value({}, Type::tensor(DType::Bool, Shape{}))};
    Values carried;
    for (Type& type : assumed) {
      if (attempt == kGuesses && type.shape) type.shape = unknown_shape(std::ssize(*type.shape));
      graph.inputs.push_back(carried.emplace_back(graph.add_value({}, type)));
    }
    {
      const Inside inside(*this, draft);
      const Turn turn = body(graph.inputs[0], carried);
      if (turn.carried.size() != seeds.size())
        fail("its body gives {} values for {}", turn.carried.size(), seeds.size());
      graph.add_output(turn.condition != nullptr ? cast(as_scalar(turn.condition), DType::Bool) : graph.inputs[1]);
      for (std::size_t i = 0; i < seeds.size(); ++i) {
        // Programs from before 0-D tensors start a counter with one axis.
        const bool lost_axis =
            turn.carried[i]->type.rank() == 0 && assumed[i].static_dims() == Ints{1} && !is_only_passed_on(carried[i]);
        graph.add_output(lost_axis ? unsqueeze(turn.carried[i], {0}) : turn.carried[i]);
      }
    }
    bool is_settled = true;
    std::vector<Type> types;
    for (std::size_t i = 0; i < seeds.size(); ++i) {
      const Type& result = graph.outputs()[i + 1]->type;
      const bool is_other_kind =
          result.dtype != assumed[i].dtype || (result.shape && result.rank() != assumed[i].rank());
      if (is_other_kind && is_placeholder(seeds[i]) && (is_unassigned(seeds[i]) || is_only_passed_on(carried[i]))) {
        seeds[i] = placeholder_like(*this, seeds[i], result);
        carried[i]->type = assumed[i] = join_values(seeds[i]->type, result);
        is_settled = is_settled && carried[i]->uses().empty();
      } else if (is_array(result) && seeds[i]->producer() != nullptr && seeds[i]->producer()->is("SequenceEmpty") &&
                 is_array(assumed[i]) && result.element->dtype != assumed[i].element->dtype) {
        seeds[i] = placeholder_like(*this, seeds[i], result);  // An empty array's recorded type may be wrong.
        assumed[i] = seeds[i]->type;
      }
      const Type joined = join_values(assumed[i], result);
      if (!holds(assumed[i], result, seeds[i]->type)) {
        is_settled = false;
        assumed[i] = joined;
      }
      types.push_back(join_values(seeds[i]->type, assumed[i]));
    }
    if (!is_settled) continue;
    seeds.insert(seeds.begin(),
                 {count, condition != nullptr ? cast(as_scalar(condition), DType::Bool) : scalar(DType::Bool, 1)});
    return opaque("Loop", seeds, {{"body", draft.graph()}}, types);
  }
  fail("the types of what it carries do not settle");
}

}  // namespace nnferry::paddle

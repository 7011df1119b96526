#include <algorithm>
#include <functional>

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

using enum Elements;

/// The axes of a reduction, and the calls that reduce over them.
class Reduction {
 public:
  explicit Reduction(Op& op) : op_(&op), keeps_axes_(op.flag("keepdims", true)) {
    const bool empty_means_none = op.flag("noop_with_empty_axes");
    const std::optional<Ints> axes = op.has(1) ? op.constant_ints(1) : Ints{};
    if (!axes || (axes->empty() && !empty_means_none && !op.rank())) {
      axes_ = op.local(helper("reduced_axes", {op.input(), op.has(1) ? op.list(1) : py::tuple({}), empty_means_none}));
      return;
    }
    fixed_ = axes->empty() && !empty_means_none ? iota(op.known_rank()) : *axes;
    for (std::size_t i = 0; op.rank() && i < fixed_->size(); ++i) {
      // An axis may be listed twice.
      const auto is_same = [&](std::int64_t axis) {
        return normalize_axis(axis, op.known_rank()) == normalize_axis((*fixed_)[i], op.known_rank());
      };
      fixed_->erase(std::remove_if(fixed_->begin() + static_cast<std::ptrdiff_t>(i) + 1, fixed_->end(), is_same),
                    fixed_->end());
    }
    axes_ = py::ints(*fixed_);
  }

  /// Whether the axes are known, and none can be empty.
  [[nodiscard]] bool is_never_empty() const {
    return fixed_ && std::ranges::all_of(*fixed_, [&](std::int64_t axis) { return op_->dim(0, axis).at_least(1); });
  }

  /// For a method that takes `dim` and `keepdim`. PyTorch reads no axes as all axes.
  [[nodiscard]] Expr by_method(std::string_view name, const Expr& x) const {
    if (!fixed_) return helper("reduce", {py::name("torch").attr(name), x, axes_, keeps_axes_});
    if (fixed_->empty()) return x;
    return x.method(name,
                    {fixed_->size() == 1 ? Expr(fixed_->front()) : axes_, kw_unless(!keeps_axes_, "keepdim", true)});
  }

  [[nodiscard]] Expr by_helper(std::string_view name, const Expr& x) const {
    return helper(name, {x, axes_, keeps_axes_});
  }

 private:
  Op* op_;
  bool keeps_axes_;
  std::optional<Ints> fixed_;
  Expr axes_;
};

/// Integers and 16-bit floats are reduced in a wider type, and come back in their own.
auto reducer(std::function<Expr(Op&, const Reduction&, const Expr&)> reduce) {
  return [reduce = std::move(reduce)](Op& op) {
    const Expr y = reduce(op, Reduction(op), op.input());
    const bool is_widened = is_integer(op.dtype()) || bit_width(op.dtype()) == 16;
    op.result(is_widened ? y.method("to", {op.dtype_of(op.dtype())}) : y);
  };
}

/// For reductions whose steps may overflow a 16-bit float although the result does not.
Expr wide(const Op& op, const Expr& x) { return bit_width(op.dtype()) == 16 ? x.method("float") : x; }

/// For reductions that compute with fractions. Integers go through float64.
auto real_reducer(std::function<Expr(Op&, const Reduction&, const Expr&)> reduce) {
  return reducer([reduce = std::move(reduce)](Op& op, const Reduction& reduction, const Expr& x) {
    if (is_float(op.dtype())) return reduce(op, reduction, x);
    return helper("from_float64", {reduce(op, reduction, helper("to_float64", {x})), x});
  });
}

auto extreme(std::string_view method, std::string_view exact) {
  return [=](Op& op) {
    const Reduction reduction(op);
    op.result(reduction.is_never_empty() ? reduction.by_method(method, op.input())
                                         : reduction.by_helper(exact, op.input()));
  };
}

auto arg_extreme(std::string_view method) {
  return [method](Op& op) {
    const std::int64_t axis = op.integer("axis", 0);
    const Exprs arguments{axis, kw_unless(!op.flag("keepdims", true), "keepdim", true)};
    if (op.flag("select_last_index")) {
      op.result(op.size(0, axis) - 1 - op.input().method("flip", {axis}).method(method, arguments));
    } else {
      op.result(op.input().method(method, arguments));
    }
  };
}

auto cumulative(std::string_view method, int identity) {
  return [=](Op& op) {
    const bool is_exclusive = op.flag("exclusive");
    const bool is_reversed = op.flag("reverse");
    const Expr y = is_exclusive || is_reversed
                       ? helper("accumulate", {py::name("torch").attr(method), op.input(), op.scalar(1), identity,
                                               is_exclusive, is_reversed})
                       : op.input().method(method, {op.scalar(1)});
    op.result(op.dtype() == DType::Int32 ? y.method("int") : y);
  };
}

void convert_top_k(Op& op) {
  op.ignore({"sorted"});  // Without it, any order will do.
  op.results(helper("top_k", {op.input(), op.scalar(1), op.integer("axis", -1), op.flag("largest", true)}), 2);
}

}  // namespace

void add_reduction_ops(Converters& registry) {
  using R = const Reduction&;
  using X = const Expr&;
  registry.add("ReduceSum", reducer([](Op&, R r, X x) { return r.by_method("sum", x); }), Computed);
  registry.add("ReduceSumSquare", reducer([](Op&, R r, X x) { return r.by_method("sum", x.method("square")); }),
               Computed);
  registry.add("ReduceProd", reducer([](Op&, R r, X x) { return r.by_helper("reduce_product", x); }), Computed);
  registry.add("ReduceL1", reducer([](Op& op, R r, X x) {
                 return r.by_method("sum", is_unsigned(op.type().dtype) ? x : x.method("abs"));
               }),
               Computed);
  registry.add("ReduceL2", real_reducer([](Op&, R r, X x) { return r.by_helper("reduce_l2", x); }), Computed);
  registry.add("ReduceMean", real_reducer([](Op&, R r, X x) { return r.by_method("mean", x); }), Computed);
  registry.add("ReduceLogSum",
               real_reducer([](Op& op, R r, X x) { return r.by_method("sum", wide(op, x)).method("log"); }));
  registry.add("ReduceLogSumExp", real_reducer([](Op& op, R r, X x) { return r.by_method("logsumexp", wide(op, x)); }));
  registry.add("ReduceMax", extreme("amax", "reduce_max"), Ordered);
  registry.add("ReduceMin", extreme("amin", "reduce_min"), Ordered);
  registry.add("ArgMax", arg_extreme("argmax"), Ordered);
  registry.add("ArgMin", arg_extreme("argmin"), Ordered);
  registry.add("CumSum", cumulative("cumsum", 0), Computed);
  registry.add("CumProd", cumulative("cumprod", 1), Computed);
  registry.add("TopK", convert_top_k, Ordered);
}

}  // namespace nnferry::pytorch

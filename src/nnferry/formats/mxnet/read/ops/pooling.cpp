#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"
#include "nnferry/formats/mxnet/read/window.h"
#include "nnferry/graph/element.h"

namespace nnferry::mxnet::reading {
namespace {

/// A pooling over the axes after the first two. MXNet rounds the result's size up as if by padding the ends further,
/// and keeps a last window that lies wholly outside, where ONNX's `ceil_mode` drops it.
class Pool {
 public:
  Pool(const Term& x, Window window, std::string_view convention) : x_(x), window_(std::move(window)) {
    if (x.rank() != window_.rank() + 2) fail("its input has {} axes, but needs {}", x.rank(), window_.rank() + 2);
    for (const std::int64_t i : iota(window_.rank())) {
      const std::int64_t kernel = window_.kernel[i];
      const std::int64_t stride = window_.strides[i];
      const std::optional<std::int64_t> room = (x.size(2 + i) + 2 * window_.pads[i] - kernel).known();
      if (room.value_or(0) < 0 && convention != "same") fail("its input is too small for its kernel");
      const std::int64_t to_round_up = room ? (stride - *room % stride) % stride : stride - 1;
      overhang_.push_back(convention == "valid" ? 0 : convention == "full" ? to_round_up : kernel - 1);
    }
    rounds_up_ = convention == "full" && overhang_ != Ints(overhang_.size());
    is_same_ = convention == "same";
  }

  [[nodiscard]] Term max() const {
    if (!is_same_ && windows_meet_input(window_.starts()))
      return x_.apply("MaxPool", attributes(window_.starts(), rounds_up_));
    if (!is_float(x_.dtype())) fail("it pools {} beyond the input's end", name_of(x_.dtype()));
    return plain("MaxPool", padded(x_, lowest_finite(x_.dtype())));
  }

  /// The divisor never counts the overhang.
  [[nodiscard]] Term average(bool counts_pads) const {
    if (windows_meet_input(window_.starts()) && (!counts_pads || !rounds_up_ || window_.starts() == no_pads())) {
      Attributes native = attributes(window_.starts(), rounds_up_);
      native.set("count_include_pad", std::int64_t{counts_pads && window_.starts() != no_pads()});
      return x_.apply("AveragePool", native);
    }
    const Term counted = counts_pads ? pad_spatial(x_, window_.starts(), window_.starts(), 0) : x_;
    if (counts_pads && windows_meet_input(no_pads()))
      return counted.apply("AveragePool", attributes(no_pads(), rounds_up_));
    const Term ones = x_.filled(joined({1, 1}, counted.sizes(2)), 1);
    const Term share = plain("AveragePool", counts_pads ? pad_spatial(ones, no_pads(), overhang_, 0) : padded(ones, 0));
    // An empty window gives 0.
    return mean_of_all(x_) / maximum(share, x_.scalar(0.5 / volume()));
  }

  /// Over whole windows, with zeros outside the input.
  [[nodiscard]] Term mean_of_all(const Term& x) const { return plain("AveragePool", padded(x, 0)); }
  [[nodiscard]] Term sum(const Term& x) const { return mean_of_all(x) * volume(); }

 private:
  [[nodiscard]] Ints no_pads() const { return Ints(window_.kernel.size()); }
  [[nodiscard]] double volume() const { return static_cast<double>(element_count(window_.kernel)); }

  [[nodiscard]] bool windows_meet_input(const Ints& pads) const {
    return std::ranges::all_of(iota(window_.rank()),
                               [&](std::int64_t i) { return pads[i] + overhang_[i] < window_.kernel[i]; });
  }

  [[nodiscard]] Attributes attributes(const Ints& pads, bool rounds_up) const {
    Attributes result = window_.padded_evenly(pads).attributes();
    if (rounds_up) result.set("ceil_mode", 1);
    return result;
  }

  [[nodiscard]] Term padded(const Term& x, double number) const {
    Ints after = overhang_;
    std::ranges::transform(after, window_.starts(), after.begin(), std::plus());
    return pad_spatial(x, window_.starts(), after, number);
  }

  [[nodiscard]] Term plain(std::string_view op, const Term& x) const {
    return x.apply(op, attributes(no_pads(), false));
  }

  Term x_;
  Window window_;
  Ints overhang_;
  bool rounds_up_ = false;
  bool is_same_ = false;
};

/// MXNet takes no absolute values, so odd powers keep their signs.
Term lp_norm(const Term& x, std::int64_t p, const std::function<Term(const Term&)>& sum) {
  if (p == 1) return sum(x);
  if (p == 2) return sum(x * x).apply("Sqrt");
  if (p != 3) fail("p_value is {}, but must be 1, 2 or 3", p);
  const Term total = sum(x * x * x);
  return total.apply("Sign") * call("Pow", {total.apply("Abs"), x.scalar(1.0 / 3)});
}

Term pool_globally(const Term& x, std::string_view kind, std::int64_t p) {
  if (x.rank() < 3) fail("its input has {} axes, but needs at least 3", x.rank());
  if (kind == "max" || kind == "avg") return x.apply(kind == "max" ? "GlobalMaxPool" : "GlobalAveragePool");
  const Ints axes = iota(x.rank());
  return lp_norm(x, p, [&](const Term& y) { return y.reduce("ReduceSum", {axes.begin() + 2, axes.end()}, true); });
}

Term pool(Op& op, const Term& x) {
  const std::string_view kind = op.choice("pool_type", {"max", "avg", "sum", "lp"});
  const std::string_view convention = op.choice("pooling_convention", {"valid", "full", "same"});
  const bool counts_pads = op.flag("count_include_pad", true);
  op.ignore({"p_value"});
  const std::int64_t p = kind == "lp" ? op.integer("p_value") : 1;
  if (op.flag("global_pool")) {
    op.ignore({"kernel", "stride", "pad"});
    return pool_globally(x, kind, p);
  }
  const Window window = window_of(op);
  if (convention == "same" && (kind != "max" || window.starts() != Ints{0})) {
    fail("pooling_convention=same is only for 1-D max pooling without padding");
  }
  // The old operator pads with zeros, and always divides by the whole window.
  if (op.type() == "Pooling_v1" && kind == "max") {
    const Window unpadded = window.padded_evenly(Ints(window.rank()));
    return Pool(pad_spatial(x, window.starts(), window.ends(), 0), unpadded, convention).max();
  }
  const Pool pool(x, window, convention);
  if (kind == "max") return pool.max();
  if (kind == "avg") return op.type() == "Pooling_v1" ? pool.mean_of_all(x) : pool.average(counts_pads);
  return lp_norm(x, p, [&](const Term& y) { return pool.sum(y); });
}

void convert_pooling(Op& op) {
  op.result(has_channels_last(op) ? pool(op, op.input().move_axis(-1, 1)).move_axis(1, -1) : pool(op, op.input()));
}

void relate_pooling(Relations& node) {
  same_rank(node);
  const Ints dims(node.ints("kernel", {1, 1}).size() + 2, -1);
  node.flag("global_pool") ? node.likely_has_dims(0, dims) : node.has_dims(0, dims);
}

/// Bin i of n reaches from floor(i * size / n) to ceil((i + 1) * size / n).
Term average_in_bins(const Term& x, std::int64_t axis, std::int64_t bins) {
  constexpr std::int64_t kMostBins = 1024;
  if (bins < 1 || bins > kMostBins) fail("output_size holds {}, but must be from 1 to {}", bins, kMostBins);
  const Size size = x.size(axis);
  if (size.known() == bins) return x;
  Terms means;
  for (const std::int64_t i : iota(bins)) {
    const Size begin = i == 0 ? 0 : size * i / bins;
    const Size end = i == bins - 1 ? kEnd : (size * (i + 1) + (bins - 1)) / bins;
    means.push_back(x.slice(axis, begin, end).reduce("ReduceMean", {axis}, true));
  }
  return concat(means, axis);
}

void convert_adaptive_pooling(Op& op) {
  const Term x = op.input();
  const Ints given = op.ints("output_size", {1});
  if (x.rank() != 4 || given.size() > 2) fail("it takes an input of 4 axes, and at most 2 sizes");
  const Ints bins{given.front(), given.back()};
  if (bins == Ints{1, 1}) return op.result(x.apply("GlobalAveragePool"));
  Ints kernel;
  for (const std::int64_t i : {0, 1}) {
    const std::int64_t size = x.size(2 + i).known().value_or(0);
    if (size > 0 && bins[i] > 0 && size % bins[i] == 0) kernel.push_back(size / bins[i]);
  }
  op.result(kernel.size() == 2 ? x.apply("AveragePool", {{"kernel_shape", kernel}, {"strides", kernel}})
                               : average_in_bins(average_in_bins(x, 2, bins[0]), 3, bins[1]));
}

}  // namespace

void add_pooling_ops(Converters& registry) {
  registry.add("Pooling", convert_pooling, relate_pooling);
  registry.add("Pooling_v1", convert_pooling, relate_pooling);
  registry.add("_contrib_AdaptiveAvgPooling2D", convert_adaptive_pooling, has_rank(4));
}

}  // namespace nnferry::mxnet::reading

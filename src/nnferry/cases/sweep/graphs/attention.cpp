// Attention as exporters write it, with the masks, sizes and values on which a fused call could differ.

#include <cmath>

#include "nnferry/cases/sweep/graphs/drawing.h"

namespace nnferry::cases::sweep::graphs {
namespace {

using enum Motif::Takes;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();

/// In the last data set, every third key is hidden and holds NaN, as in a cache that is not yet filled.
bool is_unfilled(const Size& keys, std::size_t set, std::int64_t index) {
  return set == kDataSets - 1 && index % keys.at[set] % 3 == 1;
}

Term swapped(const Term& x) {
  Ints order = iota(x.rank());
  std::swap(order.end()[-1], order.end()[-2]);
  return transpose(x, order);
}

Term causal_flags(Drawing& d, const Term& query, const Term& key) {
  const Term rows = unsqueeze(positions(query, -2), 1);
  const Term columns = positions(key, -1);
  if (d.percent(50)) return compare(d.pick({"LessOrEqual", "LessOrEqual", "Less"}), columns, rows);
  const Term ones = op("Expand", {table({}, {1}, DType::Bool), concat({size_of(query, -2), size_of(key, -1)}, 0)});
  return op("Trilu", {ones, integer(d.pick({0, 0, 0, 1, -1}))}, "upper = 0").sized({query.size(-2), key.size(-1)});
}

/// `keys` is the size to which a mask may broadcast a single key.
Term masked(Drawing& d, const Term& scores, const Term& query, const Term& key, const Size& keys) {
  Sizes sizes;
  for (const Size& size : scores.sizes) sizes.push_back(d.percent(50) ? Size(1) : d.broadcastable(size));
  sizes.back() = keys;
  const double fill = d.pick({-kInfinity, -kInfinity, kLowest, kLowest, -1e9, -1e9, -1e30, -100.0});
  const Filler flags = [](Random& random, std::size_t, std::int64_t) { return random.percent(70) ? 1 : 0; };
  const Term shown = d.percent(35) ? causal_flags(d, query, key) : input(sizes, DType::Bool, flags);
  switch (d.between(0, 5)) {
    case 0: return each("Where", {shown, scores, fill});
    case 1: return each("Where", {op("Not", {shown}), fill, scores});
    case 2: return scores + input(sizes);
    case 3: {
      const Term given = input(sizes, DType::Int64, d.percent(50) ? whole(0, 1) : whole(-1, d.between(-1, 3)));
      return scores + ((Term(1) - cast(given, DType::Float32)) * std::max(fill, kLowest));
    }
    default: return scores + each("Where", {shown, 0.0, fill});
  }
}

/// NaN in a key is exact only where the source discards it, and a guard after the Softmax is no way to do so.
Term without_unfilled(Drawing& d, const Term& scores, const Size& keys) {
  const Filler filled = [=](Random&, std::size_t set, std::int64_t index) {
    return is_unfilled(keys, set, index) ? 0 : 1;
  };
  return each("Where", {input({keys}, DType::Bool, filled), scores, d.pick({-kInfinity, kLowest, -1e9})});
}

Term attend(Drawing& d, const Term& query, const Term& key, const Term& value, bool has_nan = false) {
  const double scale = d.pick({0.5, 0.25, 1.0, 0.3});
  const std::int64_t place = d.between(0, 3);
  Term scores = place == 0 ? matmul(query * nearly(scale), key * nearly(scale)) : matmul(query, key);
  if (place == 1) scores = scores * nearly(scale);
  if (has_nan) scores = without_unfilled(d, scores, key.size(-1));
  for (std::int64_t left = d.pick({0, 1, 1, 1, 2}); left > 0; --left)
    scores = masked(d, scores, query, key, value.size(-2));
  if (place == 2) scores = scores / nearly(1 / scale);
  Term weights = op("Softmax", {scores}, d.percent(95) ? "axis = -1" : "axis = -2");
  if (d.percent(30)) weights = each("Where", {op("IsNaN", {weights}).typed(DType::Bool), 0.0, weights});
  return matmul(weights, value);
}

/// The keys and the values are inputs, so nothing proves their sizes.
Term cross_attention(Drawing& d, const Term& x) {
  const double gain = d.pick({1.0, 1.0, 1.0, 1e5});
  Term query = x;
  if (gain > 1 || d.percent(30)) {
    d.expose(x);
    Size batch = x.size(0);
    batch.is_free = true;
    batch.at[d.between(0, kDataSets - 1)] = 1;
    query = input(x.sized(0, batch).sizes, DType::Float32, uniform(-2 * gain, 2 * gain));
  }
  const Size length = d.size();
  const Size keys = d.percent(75) ? length : d.broadcastable(length);
  const bool has_nan = d.percent(25);
  const Filler fill = [=](Random& random, std::size_t set, std::int64_t index) {
    const double number = gain * random.uniform(-2, 2);
    return has_nan && is_unfilled(keys, set, index) ? NAN : number;
  };
  const Term key = input({d.broadcastable(x.size(0)), x.size(-1), keys}, DType::Float32, fill);
  const Term value = input({d.broadcastable(x.size(0)), length, d.between(1, 4)});
  return attend(d, query, key, value, has_nan);
}

Term self_attention(Drawing& d, const Term& x) {
  const std::int64_t width = x.size(-1).fixed();
  const std::int64_t heads = width % 2 == 0 ? 2 : 1;
  const bool reads_sizes = d.percent(60);
  const Term leading = reads_sizes ? op("Shape", {x}, "end = 2").typed(DType::Int64).sized({2}) : ints({0, 0});
  const auto by_head = [&](std::int64_t count) {
    const Term y = matmul(x, weight({width, count * width / heads}));
    const Term split = op("Reshape", {y, concat({leading, ints({count, width / heads})}, 0)});
    return transpose(split.sized({x.size(0), x.size(1), count, width / heads}), {0, 2, 1, 3});
  };
  const bool is_grouped = heads > 1 && d.percent(25);
  const auto repeated = [&] {
    if (!is_grouped) return by_head(heads);
    const Term copies = op("Expand", {unsqueeze(by_head(1), 2), ints({1, 1, heads, 1, 1})});
    const Term target = concat({size_of(x, 0), ints({heads}), size_of(x, 1), ints({width / heads})}, 0);
    return op("Reshape", {copies, target}).sized({x.size(0), heads, x.size(1), width / heads});
  };
  const Term y = transpose(attend(d, by_head(heads), swapped(repeated()), repeated()), {0, 2, 1, 3});
  return op("Reshape", {y, concat({leading, ints({width})}, 0)}).sized(x.sizes);
}

Term plain_self_attention(Drawing& d, const Term& x) { return attend(d, x, swapped(x), x); }

/// Hugging Face's models index their padding mask by `arange`.
Term indexed_by_positions(Drawing& d, const Term& x) {
  const Term mask = input({x.size(0), x.size(1) + d.pick({0, 0, 1})});
  const Term flat = op("Flatten", {mask}, "axis = 2");
  const Term places = (unsqueeze(positions(x, 0), 1) * size_of(mask, 1)) + positions(x, 1);
  return x * op("Gather", {flat, places}).sized({x.size(0), x.size(1), 1});
}

}  // namespace

void add_attention_motifs(Motifs& motifs) {
  motifs.insert(motifs.end(), {{cross_attention, Rows, 10},
                               {self_attention, Rows, 4, true},
                               {plain_self_attention, Rows, 3, true},
                               {indexed_by_positions, Rows, 1, true}});
}

}  // namespace nnferry::cases::sweep::graphs

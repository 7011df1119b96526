#include "nnferry/cases/sweep/graphs/drawing.h"

#include <algorithm>

#include "nnferry/cases/sweep/graphs/writing.h"

namespace nnferry::cases::sweep {
namespace graphs {
namespace {

using enum Motif::Takes;

constexpr std::int64_t kMostElements = 4096;

const Motifs& motifs() {
  static const Motifs kAll = [] {
    Motifs all;
    for (const auto add :
         {add_arithmetic_motifs, add_attention_motifs, add_layer_motifs, add_size_motifs, add_structure_motifs})
      add(all);
    return all;
  }();
  return kAll;
}

bool can_take(Motif::Takes takes, const Term& x) {
  if (takes == Rows) return x.rank() == 3 && x.size(-1).fixed() > 0;
  return takes == Image ? x.rank() == 4 && x.size(1).fixed() > 0 : x.rank() > 0 && x.rank() <= 5;
}

}  // namespace

Drawing::Drawing(Random random) : random_(random) {
  const int free_share = pick({0, 70, 100, 100});
  for (const char* name : {"n", "s", "t"}) {
    Size& size = free_sizes_.emplace_back(between(2, 5));
    if (!percent(free_share)) continue;
    size.at = {size.at[0], pick({1, 1, 2, 3}), pick({0, 0, 1, 3}), between(1, 7)};
    size.is_free = true;
    size.name = name;
  }
}

std::int64_t Drawing::between(std::int64_t low, std::int64_t high) {
  const std::int64_t drawn = random_.between(low, high);
  if (draws_until_change_-- != 0 || high <= low) return drawn;
  return low + ((drawn - low + ((high - low + 1) / 2)) % (high - low + 1));
}

Ints Drawing::permutation(std::int64_t rank) {
  Ints order = iota(rank);
  for (std::int64_t i = 0; i < rank; ++i) std::swap(order[i], order[between(i, rank - 1)]);
  return order;
}

Size Drawing::size() { return percent(80) ? free_sizes_[between(0, 2)] : Size(between(1, 4)); }

Size Drawing::broadcastable(const Size& size) {
  if (percent(70)) return size;
  if (percent(50)) return 1;
  Size other = size;
  other.is_free = true;
  other.at[between(0, kDataSets - 1)] = 1;
  if (percent(50)) other.name.clear();
  return other;
}

Term Drawing::partner(const Term& x) {
  for (const Term& earlier : values_) {
    if (earlier.sizes == x.sizes && earlier.step != x.step && percent(50)) return earlier;
  }
  Sizes sizes;
  for (std::int64_t axis = percent(70) ? 0 : between(0, x.rank()); axis < x.rank(); ++axis)
    sizes.push_back(broadcastable(x.size(axis)));
  if (std::ranges::any_of(sizes, &Size::is_free) || percent(50)) return input(sizes);
  Ints dims;
  for (const Size& size : sizes) dims.push_back(size.fixed());
  return weight(dims);
}

const Motif& Drawing::pick_motif(const std::function<bool(const Motif&)>& fits) {
  std::vector<const Motif*> tickets;
  for (const Motif& motif : motifs()) tickets.insert(tickets.end(), fits(motif) ? motif.tickets : 0, &motif);
  return *tickets[between(0, std::ssize(tickets) - 1)];
}

Term Drawing::keeping_sizes(Term x, std::int64_t most) {
  if (depth_ >= 3) return op("Tanh", {x});
  ++depth_;
  const auto fits = [&](const Motif& motif) { return motif.keeps_sizes && can_take(motif.takes, x); };
  for (std::int64_t left = between(1, most); left > 0; --left) x = pick_motif(fits).draw(*this, x).sized(x.sizes);
  --depth_;
  return x;
}

Term Drawing::repeated(Term x, std::int64_t count, const std::function<Term(const Term&, std::int64_t)>& draw) {
  const std::int64_t changed = between(0, count);
  const std::int64_t choice = between(1, 8);
  const Random start = random_;
  for (std::int64_t i = 0; i < count; ++i) {
    random_ = start;
    draws_until_change_ = i == changed ? choice : -1;
    x = draw(x, i);
  }
  draws_until_change_ = -1;
  return x;
}

void Drawing::expose(const Term& x) {
  if (nesting_ == 0) outputs_.push_back(x);
}

Term Drawing::in_subgraph(const std::function<Term()>& draw) {
  ++nesting_;
  Term result = draw();
  --nesting_;
  return result;
}

Term Drawing::new_input(Motif::Takes takes) {
  if (takes == Rows) return input({size(), size(), pick({2, 4, 4, 6, 8})});
  if (takes == Image) {
    const auto side = [&] { return percent(60) ? size() : Size(between(2, 8)); };
    return input({size(), pick({1, 2, 4, 4}), side(), side()});
  }
  Sizes sizes;
  for (std::int64_t rank = between(1, 4); rank > 0; --rank) sizes.push_back(size());
  return input(sizes);
}

Terms Drawing::draw(int nodes) {
  Term x;
  for (int step = 0; step < kMostNodes; ++step) {
    Terms all = outputs_;
    all.push_back(x);
    if (count_nodes(all) >= nodes) break;
    const bool goes_on = x.step && percent(85);
    const Motif& motif = pick_motif(
        [&](const Motif& each) { return !goes_on || x.rank() == 0 || x.rank() > 5 || can_take(each.takes, x); });
    if (!goes_on || !can_take(motif.takes, x)) {
      if (x.step) outputs_.push_back(x);
      const auto earlier = std::ranges::find_if(values_, [&](const Term& each) { return can_take(motif.takes, each); });
      x = earlier != values_.end() && percent(50) ? *earlier : values_.emplace_back(new_input(motif.takes));
    }
    const Term y = motif.draw(*this, x);
    if (std::ranges::max(count_of(y.sizes).at) <= kMostElements) x = values_.emplace_back(y);
  }
  outputs_.push_back(x);
  std::erase_if(outputs_, [](const Term& each) { return each.step->kind != Step::Kind::Node; });
  return outputs_;
}

}  // namespace graphs

DrawnCase draw_graph(std::uint64_t seed, std::uint64_t index) {
  const Random start = Random(seed).branch(index);
  for (std::uint64_t attempt = 0;; ++attempt) {
    Random random = start.branch(attempt);
    const auto nodes = static_cast<int>(random.between(graphs::kFewestNodes, random.pick({12, 25, 50})));
    const graphs::Terms outputs = graphs::Drawing(random.branch(0)).draw(nodes);
    if (std::optional<DrawnCase> drawn = graphs::write_graph(outputs, random.branch(1))) return *std::move(drawn);
  }
}

}  // namespace nnferry::cases::sweep

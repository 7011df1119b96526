#include "nnferry/formats/mxnet/read/relations.h"

#include <algorithm>
#include <ranges>

#include "nnferry/graph/limits.h"

namespace nnferry::mxnet::reading {

std::size_t Facts::place_of(const Entry& entry) {
  if (entry.output == 0) return entry.node;
  values_.emplace_back();
  link(entry.node, values_.size() - 1, Link::Rank);
  link(entry.node, values_.size() - 1, Link::Type);
  return values_.size() - 1;
}

void Facts::note(std::size_t node, const Known& known) {
  Known& own = values_[node].known;
  const Known before = own;
  if (own.dtype == DType::Undefined) own.dtype = known.dtype;
  if (known.dims && known.dims->size() <= limits::kRank) {
    if (!own.dims) own.dims = Ints(known.dims->size(), -1);
    for (std::size_t axis = 0; own.dims->size() == known.dims->size() && axis < own.dims->size(); ++axis) {
      if ((*own.dims)[axis] == -1 && (*known.dims)[axis] >= 0) (*own.dims)[axis] = (*known.dims)[axis];
    }
  }
  if (own.dims != before.dims || own.dtype != before.dtype) changed_.push_back(node);
}

void Facts::link(std::size_t a, std::size_t b, Link link, std::int64_t offset) {
  values_[a].edges.push_back({b, link, offset});
  values_[b].edges.push_back({a, link, -offset});
}

void Facts::spread(bool takes_likely) {
  for (std::size_t next = 0; next < changed_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows.
    const Vertex& from = values_[changed_[next]];
    const std::optional<Ints> dims = from.known.dims;
    for (const Edge& edge : from.edges) {
      if (edge.link == Link::Type) {
        note(edge.to, {.dtype = from.known.dtype});
      } else if (edge.link == Link::Shape) {
        note(edge.to, {dims});
      } else if (dims && std::ssize(*dims) + edge.offset > 0 && (edge.link == Link::Rank || takes_likely)) {
        note(edge.to, {Ints(std::ssize(*dims) + edge.offset, -1)});
      }
    }
  }
  changed_.clear();
}

void Facts::solve() {
  const auto forwards = [&] {
    for (const auto& [operands, result] : broadcasts_) {
      if (!std::ranges::all_of(operands, [&](std::size_t each) { return of(each).dims.has_value(); })) continue;
      std::size_t rank = 0;
      for (const std::size_t each : operands) rank = std::max(rank, of(each).dims->size());
      note(result, {Ints(rank, -1)});
      spread(false);
    }
  };
  spread(false);
  forwards();
  // An operand with fewer axes than the result is the same as one with axes of size 1 in front.
  for (const auto& [operands, result] : broadcasts_ | std::views::reverse) {
    if (!of(result).dims) continue;
    for (const std::size_t each : operands) note(each, {Ints(of(result).dims->size(), -1)});
    spread(false);
  }
  forwards();
}

void Facts::add_guesses() {
  for (std::size_t node = 0; node < values_.size(); ++node) changed_.push_back(node);
  spread(true);
  for (const auto& [node, dims] : guesses_) {
    note(node, {dims});
    spread(true);
  }
}

std::optional<Ints> Relations::stored_dims(Slot slot) const {
  return slot >= 0 && slot < std::ssize(stored_) ? stored_[slot] : std::nullopt;
}

std::int64_t Relations::stored_size(Slot slot, std::size_t axis) const {
  const std::optional<Ints> dims = stored_dims(slot);
  return dims && axis < dims->size() ? (*dims)[axis] : -1;
}

std::optional<std::size_t> Relations::node_at(Slot slot) const {
  if (slot == kResult) return place_;
  return slot < std::ssize(inputs_) ? std::optional(inputs_[slot]) : std::nullopt;
}

void Relations::has_dims(Slot slot, const Ints& dims) {
  if (const std::optional<std::size_t> node = node_at(slot)) facts_->note(*node, {dims});
}

void Relations::likely_has_dims(Slot slot, const Ints& dims) {
  if (const std::optional<std::size_t> node = node_at(slot)) facts_->guess(*node, dims);
}

void Relations::has_type(Slot slot, DType dtype) {
  if (const std::optional<std::size_t> node = node_at(slot)) facts_->note(*node, {.dtype = dtype});
}

void Relations::link(Slot a, Slot b, Facts::Link link, std::int64_t offset) {
  if (node_at(a) && node_at(b)) facts_->link(*node_at(a), *node_at(b), link, offset);
}

}  // namespace nnferry::mxnet::reading

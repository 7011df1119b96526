// TFLite stores a sparse tensor as a tree with a level for each axis, and then for each axis of a block. A level holds
// either every index, or a list of them for each node of the level above.

#include <algorithm>

#include "nnferry/formats/tflite/read/files/wire.h"
#include "nnferry/graph/limits.h"

namespace nnferry::tflite {
namespace {

struct Level {
  std::int64_t size;
  std::int64_t stride;  ///< In the whole tensor.
  bool is_compressed;
  std::vector<std::int32_t> segments;
  std::vector<std::int32_t> indices;
};

std::vector<std::int32_t> list_in(wire::IndexList type, const void* list) {
  if (list == nullptr) return {};
  if (type == wire::IndexList_Int32List)
    return numbers_in<std::int32_t>(static_cast<const wire::Int32List*>(list)->values());
  if (type == wire::IndexList_UInt16List)
    return numbers_in<std::int32_t>(static_cast<const wire::UInt16List*>(list)->values());
  if (type != wire::IndexList_UInt8List) return {};
  return numbers_in<std::int32_t>(static_cast<const wire::UInt8List*>(list)->values());
}

[[noreturn]] void fail_as_damaged() { fail("is sparse, and its indices do not fit its shape"); }

std::vector<Level> levels_of(const wire::Sparsity& sparsity, const Ints& dims) {
  const Ints order = numbers_in<std::int64_t>(sparsity.order());
  const Ints blocked = numbers_in<std::int64_t>(sparsity.blocked_axes());
  const std::vector<const wire::SparseAxis*> axes = tables_in(sparsity.axes());
  if (order.size() != dims.size() + blocked.size() || axes.size() != order.size() || order.size() > limits::kRank ||
      !std::ranges::is_permutation(order, iota(std::ssize(order))))
    fail_as_damaged();
  Ints sizes = dims;
  Ints strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  for (const std::int64_t axis : blocked) {
    const std::int64_t block = axes[std::ranges::find(order, std::ssize(sizes)) - order.begin()]->size();
    if (axis < 0 || axis >= std::ssize(dims) || block < 1 || sizes[axis] % block != 0) fail_as_damaged();
    sizes.push_back(block);
    strides.push_back(strides[axis]);
    sizes[axis] /= block;
    strides[axis] *= block;
  }
  std::vector<Level> levels;
  for (const wire::SparseAxis* axis : axes) {
    const std::int64_t own = order[levels.size()];
    levels.push_back({sizes[own], strides[own], axis->is_compressed() != 0,
                      list_in(axis->segments_type(), axis->segments()),
                      list_in(axis->indices_type(), axis->indices())});
  }
  return levels;
}

/// How many elements the tree has. Throws unless each index stays inside its level.
std::int64_t checked_count(const std::vector<Level>& levels) {
  std::int64_t nodes = 1;
  for (const Level& level : levels) {
    if (!level.is_compressed) {
      nodes = element_count({nodes, level.size});
      continue;
    }
    const auto is_outside = [&](std::int32_t index) { return index < 0 || index >= level.size; };
    if (std::ssize(level.segments) != nodes + 1 || level.segments.front() != 0 ||
        !std::ranges::is_sorted(level.segments) || level.segments.back() > std::ssize(level.indices) ||
        std::ranges::any_of(level.indices, is_outside))
      fail_as_damaged();
    nodes = level.segments.back();
  }
  return nodes;
}

class Densified final : public ByteSource {
 public:
  Densified(std::vector<Level> levels, Bytes values, std::int64_t width, std::int64_t size)
      : ByteSource(size, values->depth() + 1), levels_(std::move(levels)), values_(std::move(values)), width_(width) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override {
    std::string all(static_cast<std::size_t>(size()), '\0');
    scatter(0, 0, 0, values_->read_all(), all);
    std::ranges::copy(std::as_bytes(std::span(all)).subspan(offset, out.size()), out.begin());
  }
  void read_runs(std::int64_t offset, std::int64_t run, std::int64_t stride, std::span<std::byte> out) const override {
    owned_bytes(read_all())->read_runs(offset, run, stride, out);
  }
  [[nodiscard]] std::int64_t granule() const override { return std::max<std::int64_t>(size(), 1); }

 private:
  void scatter(std::size_t depth, std::int64_t node, std::int64_t place, const std::string& values,
               std::string& all) const {
    if (depth == levels_.size()) {
      std::copy_n(values.begin() + (node * width_), width_, all.begin() + (place * width_));
      return;
    }
    const Level& level = levels_[depth];
    const std::int64_t first = level.is_compressed ? level.segments[node] : node * level.size;
    const std::int64_t end = level.is_compressed ? level.segments[node + 1] : first + level.size;
    for (std::int64_t child = first; child < end; ++child)
      scatter(depth + 1, child, place + (level.stride * (level.is_compressed ? level.indices[child] : child - first)),
              values, all);
  }

  std::vector<Level> levels_;
  Bytes values_;
  std::int64_t width_;
};

}  // namespace

Tensor densified(const wire::Sparsity& sparsity, DType dtype, const Ints& dims, const Bytes& values) {
  if (bit_width(dtype) < 8) fail("is sparse and of type {}", name_of(dtype));
  const std::int64_t size = byte_count(dtype, element_count(dims));
  if (size > limits::kDensifiedBytes) fail("is sparse, and would take more than {} bytes", limits::kDensifiedBytes);
  if (size == 0) return {dtype, dims, owned_bytes({})};
  std::vector<Level> levels = levels_of(sparsity, dims);
  if (byte_count(dtype, checked_count(levels)) > values->size()) fail_as_damaged();
  return {dtype, dims, std::make_shared<Densified>(std::move(levels), values, bit_width(dtype) / 8, size)};
}

}  // namespace nnferry::tflite

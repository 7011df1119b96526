// Operators that move blocks of pixels into the channels or the batch, and back.

#include <algorithm>

#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

void shuffle(Op& op, std::string_view name) {
  op.result(op.input().apply(name, {{"blocksize", op.integer("block", 0)}}));
}

Ints block_of(Op& op, const Term& x) {
  Ints block = op.known(1, "block shape");
  if (block.empty() || std::ssize(block) + 2 != x.rank() || std::ranges::min(block) < 1)
    fail("its block does not fit its input");
  return block;
}

Sizes margins_of(Op& op, const Ints& block) {
  Sizes margins = op.sizes(2);
  if (margins.size() != 2 * block.size()) fail("its margins do not fit its block");
  return margins;
}

/// A pixel's place in its block comes before its image in the new batch.
void convert_space_to_batch(Op& op) {
  Term x = op.input();
  const Ints block = block_of(op, x);
  const Sizes margins = margins_of(op, block);
  Sizes pads;
  for (const std::size_t side : {0, 1}) {
    pads.insert(pads.end(), {0, 0});
    for (std::size_t i = 0; i < block.size(); ++i) pads.push_back(margins[(2 * i) + side]);
  }
  x = call("Pad", {x, list_of(op.builder(), pads)});
  Sizes split = x.sizes(0, 2);
  Sizes result{-1, x.size(1)};
  Ints order{0, 1};
  for (const std::int64_t i : iota(std::ssize(block))) {
    result.push_back(x.size(i + 2) / block[i]);
    split.insert(split.end(), {result.back(), block[i]});
    order.insert(order.begin() + i, 3 + (2 * i));
    order.push_back(2 + (2 * i));
  }
  op.result(x.reshape(split).transpose(order).reshape(result));
}

void convert_batch_to_space(Op& op) {
  const Term x = op.input();
  const Ints block = block_of(op, x);
  const Sizes margins = margins_of(op, block);
  const auto count = std::ssize(block);
  Sizes result{x.size(0) / element_count(block), x.size(1)};
  const Term split = x.reshape(joined(joined(sizes_of(block), result), x.sizes(2)));
  Ints order{count, count + 1};
  for (const std::int64_t i : iota(count)) {
    order.insert(order.end(), {count + 2 + i, i});
    result.push_back(x.size(i + 2) * block[i]);
  }
  Term y = split.transpose(order).reshape(result);
  for (const std::int64_t i : iota(count)) y = y.slice(i + 2, margins[2 * i], result[i + 2] - margins[(2 * i) + 1]);
  op.result(y);
}

}  // namespace

void add_blocks_ops(Converters& r) {
  r.add("DEPTH_TO_SPACE", [](Op& op) { shuffle(op, "DepthToSpace"); }, Layout::First);
  r.add("SPACE_TO_DEPTH", [](Op& op) { shuffle(op, "SpaceToDepth"); }, Layout::First);
  r.add("SPACE_TO_BATCH_ND", convert_space_to_batch, Layout::First);
  r.add("BATCH_TO_SPACE_ND", convert_batch_to_space, Layout::First);
}

}  // namespace nnferry::tflite

#include "nnferry/build/window.h"

#include <gtest/gtest.h>

#include "nnferry/analysis/inference.h"
#include "nnferry/build/builder.h"

namespace nnferry {
namespace {

TEST(Window, SamePaddingGivesTheSizeOverTheStride) {
  Graph graph;
  Inference inference;
  Builder b(graph, nullptr, std::make_shared<Origin>(), &inference);
  for (const std::int64_t code : iota(std::int64_t{9} * 4 * 3 * 2 * 2)) {
    const std::int64_t size = 1 + (code % 9);
    Window window = Window::checked({1 + (code / 9 % 4)}, {1 + (code / 36 % 3)}, {1 + (code / 108 % 2)}, {});
    window.pads_more_at_start = code >= 216;
    Value* x = graph.add_value({}, Type::tensor(DType::Float32, Shape{1, 1, size}));
    window.pad_as_same(x->type.shape);
    const Ints pads = window.pads;
    const std::int64_t stride = window.strides[0];
    EXPECT_EQ(((size + pads[0] + pads[1] - window.span(0)) / stride) + 1, (size + stride - 1) / stride) << code;
    EXPECT_EQ(window.pads_more_at_start ? pads[0] - pads[1] : pads[1] - pads[0], (pads[0] + pads[1]) % 2) << code;

    window.pads.clear();
    EXPECT_EQ(constant_ints(b.int_list(window.pads_for(b, x))), pads) << code;
  }
}

TEST(Window, SamePaddingOfAFreeSizeNeedsItsRemainder) {
  Window window = Window::checked({3}, {2}, {}, {});
  window.pad_as_same(Shape{1, 1, Dim::size() * 2});
  EXPECT_EQ(window.pads, (Ints{0, 1}));
  window.pad_as_same(Shape{1, 1, Dim::size()});
  EXPECT_FALSE(window.knows_pads());
}

}  // namespace
}  // namespace nnferry

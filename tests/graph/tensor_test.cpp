#include "nnferry/graph/tensor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "nnferry/graph/element.h"
#include "nnferry/graph/error.h"
#include "nnferry/graph/views.h"

namespace nnferry {
namespace {

Tensor counting(DType dtype, const Ints& dims) {
  Ints values = iota(element_count(dims));
  for (std::int64_t& value : values) value = value * 7 % 113;
  return Tensor::from_ints(dtype, dims, values);
}

Ints transposed_plainly(const Tensor& tensor, const Ints& permutation) {
  const Ints values = tensor.ints();
  const Ints& dims = tensor.dims();
  Ints result;
  for (std::int64_t rest : iota(tensor.size())) {
    std::int64_t source = 0;
    for (auto axis = permutation.rbegin(); axis != permutation.rend(); rest /= dims[*axis++]) {
      source += rest % dims[*axis] * element_count({dims.begin() + *axis + 1, dims.end()});
    }
    result.push_back(values[source]);
  }
  return result;
}

/// Reads the bytes in pieces that respect no row or element.
std::string read_in_pieces(const Tensor& tensor, std::int64_t piece) {
  std::string data;
  for (std::int64_t offset = 0; offset < tensor.bytes()->size(); offset += piece) {
    data += slice_bytes(tensor.bytes(), offset, std::min(piece, tensor.bytes()->size() - offset))->read_all();
  }
  return data;
}

TEST(Views, TransposeAnyAxesOfAnyWidth) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  for (const DType dtype : {DType::Int8, DType::Int16, DType::Int32, DType::Int64}) {
    for (const Ints& dims : {Ints{37, 70}, Ints{64, 16}, Ints{3, 1, 18, 5}, Ints{2, 3, 4, 5, 2}, Ints{4, 0}}) {
      Ints permutation = iota(std::ssize(dims));
      for (int round = 0; round < 4; ++round) {
        std::shuffle(permutation.begin(), permutation.end(), random);
        const Tensor source = counting(dtype, dims);
        const Tensor view = view::transpose(source, permutation);
        EXPECT_EQ(view.ints(), transposed_plainly(source, permutation));
        EXPECT_EQ(read_in_pieces(view, 301), view.bytes()->read_all());
      }
    }
  }
}

TEST(Views, TransposeInSeveralBands) {
  const Tensor source = counting(DType::Int64, {150, 1100});
  EXPECT_EQ(view::transpose(source, {1, 0}).ints(), transposed_plainly(source, {1, 0}));
}

TEST(Views, SlicesJoinToTheWhole) {
  const Tensor source = counting(DType::Int16, {5, 6, 7});
  for (const std::int64_t axis : iota(3)) {
    const Tensor joined = view::concat({view::slice(source, axis, 0, 2), view::slice(source, axis, 2, 2),
                                        view::slice(source, axis, 2, source.dims()[axis])},
                                       axis);
    EXPECT_EQ(joined.dims(), source.dims());
    EXPECT_EQ(read_in_pieces(joined, 13), source.bytes()->read_all());
  }
  EXPECT_EQ(view::slice(Tensor::of({1, 2, 3, 4}).reshaped({2, 2}), 1, 1, 2).ints(), (Ints{2, 4}));
}

TEST(Views, CastUnpacks) {
  const Tensor nibbles(DType::Int4, {5}, owned_bytes("\x8F\x17\x02"));
  EXPECT_EQ(view::cast(nibbles, DType::Int8).ints(), (Ints{-1, -8, 7, 1, 2}));
  EXPECT_EQ(read_in_pieces(view::cast(nibbles, DType::Int8), 3), "\xFF\xF8\x07\x01\x02");
  EXPECT_EQ(view::cast(Tensor(DType::Float4E2M1, {2}, owned_bytes("\xF1")), DType::Float32).floats(),
            (Floats{0.5, -6}));
}

TEST(Elements, EveryHalfSurvivesARoundTrip) {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    const Tensor all(dtype, {65536}, Tensor::from_ints(DType::UInt16, {65536}, iota(65536)).bytes());
    const Floats values = all.floats();
    const Ints bits = Tensor(DType::UInt16, {65536}, Tensor::from_floats(dtype, {65536}, values).bytes()).ints();
    for (const std::int64_t i : iota(65536)) ASSERT_TRUE(std::isnan(values[i]) || bits[i] == i) << i;
  }
}

TEST(Elements, HalvesRoundToEvenAndOverflowToInfinity) {
  EXPECT_EQ(Tensor::from_floats(DType::Float16, {4}, {2049, 2051, 65519, 65520}).floats(),
            (Floats{2048, 2052, 65504, INFINITY}));
  EXPECT_EQ(lowest_finite(DType::Float16), -65504);
}

TEST(Tensor, RejectsSizesThatDoNotFit) {
  EXPECT_THROW(Tensor(DType::Float32, {3}, owned_bytes("1234")), Error);
  EXPECT_THROW(element_count({-1}), Error);
  EXPECT_THROW(element_count({std::int64_t{1} << 40, std::int64_t{1} << 40}), Error);
}

}  // namespace
}  // namespace nnferry

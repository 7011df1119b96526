#include "nnferry/build/builder.h"

#include <gtest/gtest.h>

#include <limits>

#include "nnferry/analysis/inference.h"
#include "nnferry/build/term.h"

namespace nnferry {
namespace {

class Building : public testing::Test {
 protected:
  Value* input(Shape shape, DType dtype = DType::Float32) {
    return graph.inputs.emplace_back(graph.add_value({}, Type::tensor(dtype, std::move(shape))));
  }

  Graph graph;
  Inference inference;
  Builder b{graph, nullptr, std::make_shared<Origin>(), &inference};
};

TEST_F(Building, TypesEachNode) {
  const Dim batch = Dim::size("batch");
  EXPECT_EQ(b.concat({input({batch, 3}), input({batch, 4})}, 1)->type.shape, (Shape{batch, 7}));
}

TEST_F(Building, FoldsSizesAndComputesEqualOnesOnce) {
  Value* x = input({Dim::size(), 6});
  EXPECT_EQ(constant_ints(b.mul(b.size(x, -1), 2.0)), Ints{12});
  EXPECT_EQ(b.size(x, 0), b.size(b.op("Relu", {x}), 0));
}

TEST_F(Building, LeavesAWeightWhereItIs) {
  Value* weight = b.numbers(DType::Float16, {2, 1}, {1, 2});
  weight->is_weight = true;
  // A later user would otherwise train another copy.
  EXPECT_FALSE(b.cast(weight, DType::Float32)->constant);
  EXPECT_FALSE(b.transpose(weight, {1, 0})->constant);
  EXPECT_EQ(b.reshape(weight, Ints{2, 1}), weight);
  EXPECT_EQ(constant_ints(b.shape(weight)), (Ints{2, 1}));
}

TEST_F(Building, RefusesANumberThatNoIntegerHolds) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const double number : {kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN(), 0x1p63})
    EXPECT_THROW(b.scalar(DType::Int64, number), Error) << number;
  EXPECT_THROW(b.scalar(DType::Int32, 0x1p31), Error);
  EXPECT_EQ(constant_ints(b.scalar(DType::Int32, -0x1p31)), Ints{std::numeric_limits<std::int32_t>::min()});
  EXPECT_EQ(constant_ints(b.scalar(DType::Int64, -2.7)), Ints{-2});
  EXPECT_EQ(constant_ints(b.scalar(DType::UInt8, -1)), Ints{255});
}

TEST_F(Building, NamesANodeThatDoesNotFit) { EXPECT_THROW(b.op("MatMul", {input({2, 3}), input({4, 5})}), Misfit); }

TEST_F(Building, WritesASizeAsTheRestOnlyWhereNoOtherCanBeZero) {
  const Term x(b, input({Dim::size(), Dim::size(), 4}));
  const auto sizes = [&] { return constant_ints(x.reshape({x.size(0), x.size(1) * 4}).value()->producer()->input(1)); };
  EXPECT_EQ(sizes(), std::nullopt);
  b.assume_no_empty_tensors();
  EXPECT_EQ(sizes(), (Ints{0, -1}));
}

TEST_F(Building, AssumesLessOfWhatALoopGrows) {
  Value* row = input({1, 3});
  const Values last = b.loop(input({}, DType::Int64), nullptr, {row, row}, [&](Value* /*counter*/, const Values& x) {
    return Builder::Turn{{b.concat({x[0], row}), b.op("Neg", {x[1]})}};
  });
  EXPECT_EQ(fixed_size(last[0], 0), std::nullopt);
  EXPECT_EQ(fixed_size(last[0], 1), 3);
  EXPECT_EQ(last[1]->type.static_dims(), (Ints{1, 3}));
}

TEST_F(Building, BuildsABranchBeforeANode) {
  Value* x = input({2});
  Node& last = *b.op("Relu", {x})->producer();
  Builder before(last, &inference);
  const auto negated = [&] { return Values{before.op("Neg", {x})}; };
  const Node* choice = before.branch(input({}, DType::Bool), negated, negated).front()->producer();
  EXPECT_EQ(choice->next(), &last);
  EXPECT_EQ(choice->subgraph("then_branch").nodes().size(), 1);
}

}  // namespace
}  // namespace nnferry

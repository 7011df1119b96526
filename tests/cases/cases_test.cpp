#include "nnferry/cases/cases.h"

#include <gtest/gtest.h>

#include "nnferry/formats/onnx/read/reader.h"

namespace nnferry::cases {
namespace {

Data floats(const std::vector<float>& values) { return Data::tensor({std::ssize(values)}, values); }

Model model_of(const Case& each) { return onnx_format::read(owned_bytes(each.model)); }

Strings names_in(const Collection& collection) {
  Strings names;
  for (const Case& each : collection.cases()) names.push_back(each.name);
  return names;
}

TEST(Expect, TakesTypesFromValuesAndTheOpsetFromTheOperator) {
  Collection collection;
  collection.expect("c = And(a, b)", {Data::tensor<bool>({2}, {true, false}), Data::tensor<bool>({}, {true})},
                    {Data::tensor<bool>({2}, {true, false})}, "test_and");
  ASSERT_EQ(names_in(collection), Strings{"test_and"});
  const Case& made = collection.cases()[0];
  const Model model = model_of(made);
  EXPECT_EQ(model.opsets, (Opsets{{"", 7}}));
  EXPECT_EQ(model.ir_version, 3);
  EXPECT_EQ(model.graph->inputs[0]->type.to_string(), "bool[2]");
  EXPECT_EQ(model.graph->inputs[1]->type.to_string(), "bool[]");
  EXPECT_EQ(made.data_sets.at(0).inputs.size(), 2);
  EXPECT_EQ(made.rtol, 1e-3);
  EXPECT_EQ(made.atol, 1e-7);
}

TEST(Expect, ExpandsEachBodyWithDefaultsApplied) {
  Collection collection;
  collection.expect("y = Softmax(x)", {floats({0, 0})}, {floats({0.5, 0.5})}, "s");
  collection.expect("y = LeakyRelu(x)", {floats({-1})}, {floats({-0.01F})}, "l", {.opsets = {{"", 16}}, .rtol = 0.5});
  EXPECT_EQ(names_in(collection), (Strings{"s", "s_expanded", "s_expanded_ver18", "l", "l_expanded"}));
  const Case expanded = collection.cases("LeakyRelu").at(1);
  EXPECT_EQ(expanded.rtol, 0.5);
  EXPECT_EQ(model_of(expanded).graph->first()->attributes.real("value_float", 0), 0.01F);
}

TEST(Expect, SkipsOmittedInputs) {
  Collection collection;
  collection.expect(R"(y = Clip(x, "", top))", {floats({1, 3}), Data::tensor<float>({}, {2})}, {floats({1, 2})}, "c");
  for (const Case& each : collection.cases()) EXPECT_EQ(model_of(each).graph->inputs.at(1)->name, "top");
}

TEST(Expect, TakesSequencesAndOptionals) {
  Collection collection;
  const Data list = Data::sequence({floats({1}), floats({2, 3})});
  collection.expect("y = OptionalGetElement(x)", {Data::optional(list)}, {list}, "get");
  EXPECT_EQ(model_of(collection.cases()[0]).graph->inputs[0]->type.to_string(), "optional<sequence<float32>>");
  const Data no = Data::tensor<bool>({}, {false});
  EXPECT_THROW(collection.expect("y = OptionalHasElement(x)", {Data::none()}, {no}, "has"), Error);
  collection.expect("y = OptionalHasElement(x)", {Data::none()}, {no}, "has", {.input_types = {"optional(int32[N])"}});
  EXPECT_EQ(model_of(collection.cases()[1]).graph->inputs[0]->type.to_string(), "optional<int32[N]>");
}

TEST(Expect, RefusesWhatMakesNoCaseAndAddsNothing) {
  Collection collection;
  const std::vector<Data> one{floats({1})};
  collection.expect("y = Abs(x)", one, one, "a_expanded_ver18");
  EXPECT_THROW(collection.expect("y = Abs(x)", one, one, "a_expanded_ver18"), Error);
  EXPECT_THROW(collection.expect("y = Relu(x)", one, one, "a"), Error);
  EXPECT_THROW(collection.expect("y = Abs(x)", one, one, "../a"), Error);
  EXPECT_THROW(collection.expect("y = Abs(x", one, one, "b"), Error);
  EXPECT_THROW(collection.expect("y = Abs(x)", {}, one, "b"), Error);
  EXPECT_THROW(collection.expect("y = Abs(x)", {Data::tensor<float>({2}, {1})}, one, "b"), Error);
  EXPECT_THROW(collection.expect("y = Abs(x)", one, one, "b", {.input_types = {"int64[1]"}}), Error);
  EXPECT_THROW(collection.expect("y = Gelu(x)", one, one, "b", {.opsets = {{"", 13}}}), Error);
  EXPECT_EQ(collection.cases().size(), 1);
}

}  // namespace
}  // namespace nnferry::cases

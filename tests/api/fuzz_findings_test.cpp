// The kinds of fault that the fuzzers have found. Under the sanitizers, a return of one ends the run.
#include <gtest/gtest.h>

#include <fstream>

#include "nnferry/api/nnferry.h"
#include "nnferry/io/staging.h"

namespace nnferry {
namespace {

struct Finding {
  const char* name;
  int opset;
  const char* graph;
  const char* refusal;  ///< Part of the error, or null if the model converts.
  Options options = {.to = Target::Torch};
};

const Finding kFindings[] = {
    {"repeated_branch", 21,
     R"(g (float[2] x, bool c) => (y) {
          v = Identity (x)
          y = If (c) <then_branch = a () => (r) { r = Neg (v) }, then_branch = b () => (s) { s = Abs (v) },
                      else_branch = e () => (t) { t = Relu (v) }> })",
     nullptr},
    {"graph_in_a_dropped_attribute", 5,
     R"(g (float[2] x) => (y) {
          v = Identity (x)
          w = Identity (v)
          y = Relu <consumed_inputs = a () => (r) { r = Neg (w) }> (w) })",
     nullptr},
    {"carried_value_changes_its_type", 21,
     R"(g (float[2] x, int64 n) => (y, z) {
          v = Neg (x)
          y = Loop (n, "", x) <body = b (int64 i, bool c, s) => (c, t) { t = Shape (v) }>
          z = CastLike (n, v) })",
     "a value is both"},
    {"omitted_einsum_operand",
     21,
     R"(g (float[2, 3] x) => (y) { y = Einsum <equation = "ij,ij->ji"> (x, "") })",
     "is missing",
     {.to = Target::Mxnet}},
    {"empty_range_limit",
     21,
     "g (int64 a) => (y) <int64[0] b = {}, int64 c = {1}> { y = Range (a, b, c) }",
     "single numbers",
     {.to = Target::Mxnet}},
    {"resized_beyond_any_size", 21,
     R"(g (float[1, 1, 9223372036854775807] x) => (y) <float[3] s = {1, 1, 3}> { y = Resize (x, "", s) })", nullptr},
    {"mapped_to_sequences",
     17,
     "g (seq(float[n]) x) => (y) { y = SequenceMap <body = b (e) => (x) { r = Abs (e) }> (x) }",
     "SequenceMap",
     {.to = Target::Onnx, .onnx = {.opset = 13}}},
    {"old_expand_to_many_axes",
     9,
     "g (float[2] x, int64[1099511627776] s) => (y) { y = Expand (x, s) }",
     nullptr,
     {.to = Target::Onnx}},
};

using FuzzFindings = testing::TestWithParam<Finding>;

TEST_P(FuzzFindings, ConvertsOrIsRefused) {
  const Finding& finding = GetParam();
  const Staging scratch(std::filesystem::temp_directory_path() / "test");
  const std::filesystem::path folder = scratch.folder();
  std::ofstream(folder / "model.onnxtxt")
      << "<ir_version: 10, opset_import: [\"\": " << finding.opset << "]>" << finding.graph;
  try {
    convert(folder / "model.onnxtxt", folder / "out", finding.options);
    EXPECT_EQ(finding.refusal, nullptr);
    EXPECT_TRUE(std::filesystem::exists(folder / "out"));
  } catch (const Error& error) {
    ASSERT_NE(finding.refusal, nullptr) << error.what();
    EXPECT_PRED_FORMAT2(testing::IsSubstring, finding.refusal, error.what());
  }
}

INSTANTIATE_TEST_SUITE_P(Onnx, FuzzFindings, testing::ValuesIn(kFindings),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace nnferry

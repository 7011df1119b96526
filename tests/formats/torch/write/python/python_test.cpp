#include <gtest/gtest.h>

#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/tidy.h"

namespace nnferry::py {
namespace {

TEST(Printer, AddsOnlyTheParenthesesThatMatter) {
  const Expr a = name("a");
  const Expr b = name("b");
  EXPECT_EQ(print((a + b) * a), "(a + b) * a");
  EXPECT_EQ(print(a - (b - a)), "a - (b - a)");
  EXPECT_EQ(print((a * b) + a), "a * b + a");
  EXPECT_EQ(print(binary(-2, "**", a)), "(-2) ** a");
  EXPECT_EQ(print(binary(binary(a, "<", b), "==", a)), "(a < b) == a");
  EXPECT_EQ(print((-a).method("abs")), "(-a).abs()");
  EXPECT_EQ(print(a[tuple({slice(), slice(1, b + 1), ellipsis()})]), "a[:, 1 : b + 1, ...]");
  EXPECT_EQ(print(a.call({tuple({b}), kw_unless(true, "c", 1), kw("d", true)})), "a((b,), d=True)");
}

TEST(Printer, WritesLiterals) {
  EXPECT_EQ(print(float32(0.1F)), "0.1");
  EXPECT_EQ(print(Expr(3.0)), "3.0");
  EXPECT_EQ(print(float32(3.4028234663852886e38)), "3.4028234663852886e38");
  EXPECT_EQ(print(str("\"\\\n\xC3\xA9\xFF")), R"('"\\\x0a\xe9\udcff')");
  EXPECT_EQ(print(str("\"it's'")), R"("\"it's'")");
}

TEST(Names, AreNewAndSafe) {
  Names names = Names::for_attributes();
  EXPECT_EQ(names.fresh("layer.0/conv", "w"), "layer_0_conv");
  EXPECT_EQ(names.fresh("layer 0 conv", "w"), "layer_0_conv_1");
  EXPECT_EQ(names.fresh("__class__", "w"), "class_1");
  EXPECT_EQ(names.fresh("training", "w"), "training_1");
  EXPECT_EQ(names.fresh("7", "w"), "w_7");
}

TEST(Tidy, KeepsAValueAliveThroughALoopThatReadsIt) {
  const Expr outer = variable();
  const Expr inner = variable();
  const Expr unused = variable();
  Block loop{assign(inner, builtin("f", {outer})), evaluate(builtin("g", {inner, inner}))};
  Block body{assign(outer, builtin("f", {})),
             assign(unused, builtin("f", {outer})),
             {Statement::Kind::For, variable("i", false), builtin("range", {2}), loop}};
  Names names = Names::for_locals();
  remove_unused(body);
  inline_temporaries(body);
  name_variables(body, names);
  EXPECT_EQ(print(body), "x = f()\nfor _ in range(2):\n    y = f(x)\n    g(y, y)\n");
}

}  // namespace
}  // namespace nnferry::py

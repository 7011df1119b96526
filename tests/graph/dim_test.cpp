#include "nnferry/graph/dim.h"

#include <gtest/gtest.h>

#include <limits>

namespace nnferry {
namespace {

TEST(Dim, EqualNamesDoNotMakeEqualSizes) { EXPECT_NE(Dim::size("dim"), Dim::size("dim")); }

TEST(Dim, PolynomialsHaveOneForm) {
  const Dim a = Dim::size("a");
  const Dim b = Dim::size("b");
  EXPECT_EQ((a + b) * (a - b), (a * a) - (b * b));
  EXPECT_EQ((a + 3) - a, 3);
  EXPECT_EQ(((a * 2) + 1).to_string(), "2*a+1");
}

TEST(Dim, DividesOnlyWithoutRemainder) {
  const Dim a = Dim::size();
  const Dim b = Dim::size();
  EXPECT_EQ((a * b * 768).divided_by(b * 64), a * 12);
  EXPECT_EQ(((a + 1) * b * 4).divided_by((a + 1) * 2), b * 2);
  EXPECT_FALSE(((a * 2) + 1).divided_by(2));
  EXPECT_FALSE(a.divided_by(b));
  EXPECT_FALSE(a.divided_by(0));
}

TEST(Dim, ProvesBoundsOnlyOfSizes) {
  EXPECT_TRUE((Dim::size() + 1).at_least(1));
  EXPECT_FALSE(Dim::size().at_least(1));
  EXPECT_FALSE((Dim::size() - Dim::size()).at_least(0));
  EXPECT_FALSE(Dim::integer().at_least(0));
}

TEST(Dim, OverflowBecomesASymbol) {
  const Dim largest = std::numeric_limits<std::int64_t>::max();
  EXPECT_FALSE((largest + 1).is_static());
  EXPECT_FALSE((largest * 2).is_static());
}

}  // namespace
}  // namespace nnferry

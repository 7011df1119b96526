#include <gtest/gtest.h>

#include "nnferry/passes/opset/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry::opset {
namespace {

// A new release of ONNX fails this until someone has read what its new versions changed.
TEST(Steps, AccountForEveryVersionAboveTheOldestTarget) {
  constexpr int kOldestTarget = 7;
  for (const schema::Operator& each : schema::operators()) {
    for (const int version : each.versions) {
      if (!each.domain.empty() || version <= kOldestTarget || version == each.versions.front()) continue;
      const Step* step = steps().find(each.name, version);
      ASSERT_NE(step, nullptr) << each.name << '-' << version;
      EXPECT_NE(static_cast<bool>(step->down), step->only_widens) << each.name << '-' << version;
    }
  }
}

TEST(Steps, GoDownOnlyOverVersionsThatExist) {
  for (const auto& [name, list] : steps().all()) {
    for (const Step& step : list) {
      if (!step.down && !step.only_widens) continue;
      EXPECT_EQ(schema::since_version("", name, step.version), step.version) << name;
    }
  }
}

}  // namespace
}  // namespace nnferry::opset

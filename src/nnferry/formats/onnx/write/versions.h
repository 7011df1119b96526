#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "nnferry/graph/type.h"

/// The first IR version that has a thing. None is below 4, in which initializers stopped having to be inputs.
namespace nnferry::onnx_format {

inline constexpr int kLowestIrVersion = 4;
inline constexpr int kIrVersionOfFunctions = 8;
inline constexpr int kIrVersionOfDefaults = 9;
inline constexpr int kIrVersionOfOverloads = 10;

/// `steps` are rising pairs of a number, and the IR version that it came with.
inline int ir_version_in(std::initializer_list<std::pair<int, int>> steps, int number) {
  int version = kLowestIrVersion;
  for (const auto& [first, since] : steps) version = number >= first ? since : version;
  return version;
}

inline int ir_version_of(const std::string& domain, int opset) {
  if (domain == "ai.onnx.ml") return ir_version_in({{2, 6}, {3, 8}, {4, 9}, {5, 10}}, opset);
  if (domain == "ai.onnx.training" || domain == "ai.onnx.preview.training") return 7;
  if (!domain.empty()) return kLowestIrVersion;
  return ir_version_in({{10, 5}, {11, 6}, {12, 7}, {15, 8}, {19, 9}, {21, 10}, {23, 11}, {24, 12}, {25, 13}, {28, 14}},
                       opset);
}

inline int ir_version_of(const Type& type) {
  const auto code = [](DType dtype) { return static_cast<int>(dtype); };
  const int own = ir_version_in({{code(DType::Float8E4M3FN), 9},
                                 {code(DType::UInt4), 10},
                                 {code(DType::Float4E2M1), 11},
                                 {code(DType::Float8E8M0), 12},
                                 {code(DType::UInt2), 13},
                                 {code(DType::Float6E2M3), 14}},
                                code(type.dtype));
  return std::max({own, type.kind == Type::Kind::Optional ? 8 : 0, type.element ? ir_version_of(*type.element) : 0});
}

}  // namespace nnferry::onnx_format

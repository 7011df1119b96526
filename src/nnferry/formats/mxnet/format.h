#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "nnferry/graph/dtype.h"

/// The facts of MXNet's files that reading and writing share.
namespace nnferry::mxnet {

/// The first eight bytes of a params file.
inline constexpr std::uint64_t kParamsMagic = 0x112;

/// The first four bytes of an array. Files up to MXNet 0.10 have the rank there instead.
inline constexpr std::uint32_t kArrayV1 = 0xF993FAC8;
inline constexpr std::uint32_t kArrayV2 = 0xF993FAC9;  ///< Adds the kind of storage.
inline constexpr std::uint32_t kArrayV3 = 0xF993FACA;  ///< As V2, in numpy shape mode.

inline constexpr std::int32_t kDenseStorage = 0;
inline constexpr std::int32_t kRowSparseStorage = 1;
inline constexpr std::int32_t kCsrStorage = 2;
inline constexpr std::int32_t kCpuDevice = 1;

/// What stands before a variable's name in a params file.
inline constexpr std::string_view kWeightPrefix = "arg:";
inline constexpr std::string_view kAuxiliaryPrefix = "aux:";

/// MXNet 1.9.1, as a symbol file's `mxnet_version` says it.
inline constexpr int kNewestVersion = 10901;

/// The element types, each at the position of its type flag. Settings such as Cast's `dtype` spell them as `name_of`
/// does.
inline constexpr std::array kDTypes{DType::Float32, DType::Float64, DType::Float16, DType::UInt8, DType::Int32,
                                    DType::Int8,    DType::Int64,   DType::Bool,    DType::Int16, DType::UInt16,
                                    DType::UInt32,  DType::UInt64,  DType::BFloat16};

constexpr std::optional<DType> dtype_of_flag(std::int64_t flag) {
  if (flag < 0 || flag >= std::ssize(kDTypes)) return std::nullopt;
  return kDTypes.at(flag);
}

constexpr std::optional<std::int32_t> flag_of(DType dtype) {
  const auto* found = std::ranges::find(kDTypes, dtype);
  if (found == kDTypes.end()) return std::nullopt;
  return static_cast<std::int32_t>(found - kDTypes.begin());
}

}  // namespace nnferry::mxnet

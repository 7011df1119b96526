#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// Protobuf's wire format, for walking a message that is too large to parse.
namespace nnferry {

enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

inline constexpr std::size_t kLongestVarint = 10;

void append_varint(std::string& out, std::uint64_t value);
/// Takes one off the front of `wire`. Empty if it is cut short or too long.
std::optional<std::uint64_t> take_varint(std::string_view& wire);

}  // namespace nnferry

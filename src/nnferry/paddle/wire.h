#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "nnferry/graph/error.h"
#include "nnferry/graph/tensor.h"

namespace nnferry::paddle {

/// Walks the fields of one protobuf message. The legacy format has too few messages to be worth generated code.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  /// Moves to the next field. Returns false at the end.
  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t key = take_varint(rest_);
    number_ = key >> 3;
    wire_ = key & 7;
    if (wire_ == kVarint) {
      varint_ = take_varint(rest_);
    } else if (wire_ == kDelimited) {
      bytes_ = take(take_varint(rest_));
    } else {
      expect(wire_ == kFixed32 || wire_ == kFixed64);
      bytes_ = take(wire_ == kFixed32 ? 4 : 8);
    }
    return true;
  }

  [[nodiscard]] std::uint64_t number() const { return number_; }

  [[nodiscard]] std::int64_t integer() const {
    expect(wire_ == kVarint);
    return std::bit_cast<std::int64_t>(varint_);
  }

  [[nodiscard]] std::string_view bytes() const {
    expect(wire_ == kDelimited);
    return bytes_;
  }

  /// These take one number, or a packed run of them.
  void append_integers(Ints& out) const {
    if (wire_ != kDelimited) return out.push_back(integer());
    for (std::string_view run = bytes_; !run.empty();) out.push_back(std::bit_cast<std::int64_t>(take_varint(run)));
  }

  template <typename Float>
  void append_floats(Floats& out) const {
    expect(wire_ != kVarint && bytes_.size() % sizeof(Float) == 0);
    for (std::size_t offset = 0; offset < bytes_.size(); offset += sizeof(Float)) {
      Float number = 0;
      std::memcpy(&number, &bytes_[offset], sizeof(Float));
      out.push_back(number);
    }
  }

 private:
  static constexpr std::uint64_t kVarint = 0;
  static constexpr std::uint64_t kFixed64 = 1;
  static constexpr std::uint64_t kDelimited = 2;
  static constexpr std::uint64_t kFixed32 = 5;

  static void expect(bool holds) {
    if (!holds) fail("it is damaged: a field has the wrong encoding");
  }

  static std::uint64_t take_varint(std::string_view& text) {
    std::uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      if (text.empty()) fail("it is truncated or damaged: it ends inside a number");
      expect(shift < 64);
      const auto byte = static_cast<unsigned char>(text.front());
      text.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
  }

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size())
      fail("it is truncated or damaged: a field needs {} bytes, but {} are left", size, rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
  std::string_view bytes_;
  std::uint64_t number_ = 0;
  std::uint64_t wire_ = 0;
  std::uint64_t varint_ = 0;
};

}  // namespace nnferry::paddle

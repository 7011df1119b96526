#include "nnferry/io/wire.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <array>

namespace nnferry {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

void append_varint(std::string& out, std::uint64_t value) {
  std::array<std::uint8_t, kLongestVarint> bytes{};
  out.append(bytes.data(), CodedOutputStream::WriteVarint64ToArray(value, bytes.data()));
}

std::optional<std::uint64_t> take_varint(std::string_view& wire) {
  CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(wire.data()),
                          static_cast<int>(std::min(wire.size(), kLongestVarint)));
  std::uint64_t value = 0;
  if (!stream.ReadVarint64(&value)) return std::nullopt;
  wire.remove_prefix(stream.CurrentPosition());
  return value;
}

}  // namespace nnferry

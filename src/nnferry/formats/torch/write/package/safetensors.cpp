#include "nnferry/formats/torch/write/package/safetensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/graph/element.h"

namespace nnferry::pytorch {
namespace {

std::string type_code(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "BOOL";
    case DType::BFloat16: return "BF16";
    case DType::Complex64: return "C64";
    case DType::Float8E4M3FN: return "F8_E4M3";
    case DType::Float8E4M3FNUZ: return "F8_E4M3FNUZ";
    case DType::Float8E5M2: return "F8_E5M2";
    case DType::Float8E5M2FNUZ: return "F8_E5M2FNUZ";
    case DType::Float8E8M0: return "F8_E8M0";
    default:
      if (is_float(dtype)) return fmt::format("F{}", bit_width(dtype));
      return fmt::format("{}{}", is_unsigned(dtype) ? 'U' : 'I', bit_width(dtype));
  }
}

}  // namespace

std::vector<Bytes> safetensors_parts(std::vector<StoredTensor> tensors) {
  // The format allows no gaps, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const StoredTensor& each) { return bit_width(each.tensor.dtype()); });
  // Keys are made of identifiers, so they need no escaping.
  std::string header = fmt::format(R"({{"__metadata__":{{"format":"pt","nnferry_format":"{}"}})", kPackageFormat);
  std::vector<Bytes> parts(1);
  std::int64_t offset = 0;
  for (const auto& [key, tensor, kind] : tensors) {
    const std::int64_t end = offset + tensor.bytes()->size();
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", key,
                          type_code(tensor.dtype()), fmt::join(tensor.dims(), ","), offset, end);
    parts.push_back(tensor.bytes());
    offset = end;
  }
  header += '}';

  constexpr std::size_t kAlignment = 64;
  std::string length(sizeof(std::uint64_t), '\0');
  header.append((kAlignment - ((length.size() + header.size()) % kAlignment)) % kAlignment, ' ');
  store_int(DType::UInt64, reinterpret_cast<std::byte*>(length.data()), 0, std::ssize(header));
  parts[0] = owned_bytes(length + header);
  return parts;
}

}  // namespace nnferry::pytorch

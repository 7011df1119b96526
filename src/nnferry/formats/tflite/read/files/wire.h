#pragma once

#define FLATBUFFERS_LOCALE_INDEPENDENT 0  // Nothing here parses numbers, and this way no library is linked.

#include <span>
#include <string>
#include <vector>

#include "nnferry/formats/tflite/read/files/schema_generated.h"
#include "nnferry/graph/attributes.h"

/// What the files that see the generated schema share.
namespace nnferry::tflite {

/// Null unless the bytes start with such a table, and all that the schema reaches from it lies inside them.
template <typename Table>
const Table* verified(std::span<const std::uint8_t> bytes) {
  constexpr std::size_t kLargest = FLATBUFFERS_MAX_BUFFER_SIZE - 1;
  constexpr flatbuffers::uoffset_t kDeepest = 16;
  constexpr flatbuffers::uoffset_t kMostTables = 16'000'000;
  flatbuffers::Verifier verifier(bytes.data(), std::min(bytes.size(), kLargest), kDeepest, kMostTables);
  return verifier.VerifyBuffer<Table>(nullptr) ? flatbuffers::GetRoot<Table>(bytes.data()) : nullptr;
}

/// An absent list is an empty one. The verifier does not check that a list of 64-bit numbers is aligned.
template <typename Number, typename Stored>
std::vector<Number> numbers_in(const flatbuffers::Vector<Stored>* list) {
  std::vector<Stored> stored(list != nullptr ? list->size() : 0);
  if (!stored.empty()) std::memcpy(stored.data(), list->Data(), stored.size() * sizeof(Stored));
  return {stored.begin(), stored.end()};
}

template <typename Table>
std::vector<const Table*> tables_in(const flatbuffers::Vector<flatbuffers::Offset<Table>>* list) {
  return list != nullptr ? std::vector<const Table*>(list->begin(), list->end()) : std::vector<const Table*>();
}

/// By the names in the schema. A field that the schema lacks is called by its number, which no converter reads.
Attributes builtin_options(const wire::Operator& op);
/// Empty unless the bytes are a FlexBuffer with a map.
std::optional<Attributes> flexible_options(std::span<const std::uint8_t> bytes);

/// A view of the whole tensor, of which `values` has the elements that are not zero.
Tensor densified(const wire::Sparsity& sparsity, DType dtype, const Ints& dims, const Bytes& values);

}  // namespace nnferry::tflite

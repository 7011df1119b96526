#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "nnferry/convert/registry.h"

namespace nnferry::pytorch {

class Op;

/// What an operator does with its elements. That decides how it gets types for which PyTorch lacks most kernels: the
/// converter sees a carrier type, and its results are turned back.
enum class Elements : std::uint8_t {
  AsIs,
  /// Moves them, or tests them for equality. Wide unsigned integers and strings come as int64, float8 as float32.
  Moved,
  /// Computes with them. Wide unsigned integers come as int64; a uint64 keeps its bits.
  Computed,
  /// Compares them. As `Computed`, but a uint64 has its top bit flipped, so that it sorts right.
  Ordered,
};

struct Converter {
  std::function<void(Op&)> convert;
  Elements elements;
};

/// The converters from operators, in their newest form, to PyTorch.
class Converters : public Registry<Converter> {
 public:
  void add(std::string_view op, std::function<void(Op&)> convert, Elements elements = Elements::AsIs);
};

void add_all_ops(Converters& registry);

}  // namespace nnferry::pytorch

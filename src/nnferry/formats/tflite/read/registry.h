#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "nnferry/convert/registry.h"

namespace nnferry::tflite {

class Op;

/// In which order of axes a converter takes its operands and gives its results.
enum class Layout : std::uint8_t {
  Plain,  ///< TFLite's.
  First,  ///< With the channels after the batch.
  Any,    ///< That of its neighbours. `Op::axis` tells it where an axis is.
};

enum class Elements : std::uint8_t {
  Real,   ///< Quantized operands come as real numbers, and a result is rounded to its tensor's levels.
  Moved,  ///< It only moves them, so they stay as they are stored. Each part of complex numbers gets its own call.
};

struct Converter {
  std::function<void(Op&)> convert;
  Layout layout = Layout::Plain;
  Elements elements = Elements::Real;
};

/// The converters from TFLite's operators. A custom operator goes by its own name.
class Converters : public Registry<Converter> {
 public:
  void add(std::string_view names, std::function<void(Op&)> convert, Layout layout = Layout::Plain,
           Elements elements = Elements::Real) {
    Registry::add(names, {std::move(convert), layout, elements});
  }
};

void add_all_ops(Converters& registry);

}  // namespace nnferry::tflite

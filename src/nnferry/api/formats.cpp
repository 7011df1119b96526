#include "nnferry/api/formats.h"

#include <fmt/format.h>

#include <array>

#include "nnferry/formats/mxnet/read/reader.h"
#include "nnferry/formats/mxnet/write/writer.h"
#include "nnferry/formats/onnx/read/reader.h"
#include "nnferry/formats/onnx/write/writer.h"
#include "nnferry/formats/paddle/read/reader.h"
#include "nnferry/formats/tflite/read/reader.h"
#include "nnferry/formats/torch/write/writer.h"

namespace nnferry {

std::span<const Format> formats() {
  static const std::array kFormats{
      Format{"torch", "PyTorch", nullptr, &pytorch::writer()},
      Format{"onnx", "ONNX", &onnx_format::reader(), &onnx_format::writer()},
      Format{"paddle", "Paddle", &paddle::reader(), nullptr},
      Format{"mxnet", "MXNet", &mxnet::reader(), &mxnet::writer()},
      Format{"tflite", "TFLite", &tflite::reader(), nullptr},
  };
  return kFormats;
}

const Format& format_of(Target target) {
  for (const Format& format : formats()) {
    if (format.writer != nullptr && format.writer->target() == target) return format;
  }
  fail("there is no target {}", static_cast<int>(target));
}

Strings target_names() {
  Strings names;
  for (const Format& format : formats()) {
    if (format.writer != nullptr) names.emplace_back(format.name);
  }
  return names;
}

std::string listed(const Strings& words, std::string_view conjunction) {
  return fmt::format("{} {} {}", fmt::join(words.begin(), words.end() - 1, ", "), conjunction, words.back());
}

}  // namespace nnferry

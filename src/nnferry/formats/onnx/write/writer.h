#pragma once

#include "nnferry/convert/writer.h"

namespace nnferry::onnx_format {

const Writer& writer();

}  // namespace nnferry::onnx_format

#pragma once

#include "nnferry/convert/reader.h"

namespace nnferry::tflite {

const Reader& reader();

}  // namespace nnferry::tflite

#pragma once

#include "nnferry/convert/reader.h"

namespace nnferry::paddle {

const Reader& reader();

}  // namespace nnferry::paddle

#pragma once

#include "nnferry/convert/writer.h"

namespace nnferry::mxnet {

const Writer& writer();

}  // namespace nnferry::mxnet

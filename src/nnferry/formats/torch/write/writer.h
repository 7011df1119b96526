#pragma once

#include "nnferry/convert/writer.h"

namespace nnferry::pytorch {

const Writer& writer();

}  // namespace nnferry::pytorch

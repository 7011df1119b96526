#pragma once

#include "nnferry/build/term.h"

/// Rounding to 8 bits at a scale that is fitted to each row, which ONNX has no operator for. A row is the last `axes`.
namespace nnferry::quantization {

/// Spells it out. Symmetric levels run from -127 to 127, and the others span the row's range and 0.
Term round_rows(const Term& x, std::int64_t axes, bool is_symmetric);

/// Makes a `kRound` of each such spelling, with the attributes `row_axes` and `symmetric`.
void fuse_row_rounding(Graph& graph);

}  // namespace nnferry::quantization

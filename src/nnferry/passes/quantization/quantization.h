#pragma once

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

/// Brings every form of quantization to one: the float network, with two marks on it. A quantized weight is a float
/// constant that knows how it is stored (`graph/quantized.h`). A quantized activation passes an `nnferry::Round`.
namespace nnferry {

/// Whether the graph, in any state, has quantized weights or activations.
bool has_quantization(Graph& graph);

/// Needs a normalized graph. Leaves one that only the next two and the PyTorch writer understand.
void unify_quantization(Model& model);

/// Moves the rounding before and after each quantized layer into that layer's attributes: see `grid.h`. No rule may
/// rebuild a layer after this.
void absorb_rounding(Graph& graph);

/// Gives the float model of a normalized one, and leaves it normalized. Reports what must stay quantized.
void dequantize(Model& model, Diagnostics& diagnostics);

/// The same for a model as it was read. One without quantization stays as it is.
void normalize_and_dequantize(Model& model, Diagnostics& diagnostics);

/// Moves the DequantizeLinear of each constant to just before its only user. Quantizers put them all at the top, where
/// every weight would be held as floats at once.
void delay_dequantization(Graph& graph);

}  // namespace nnferry

#pragma once

#include "nnferry/build/term.h"

/// The functions of C and of Python that ONNX has no operator for.
namespace nnferry {

Term truncated(const Term& x);
/// Halves go away from zero.
Term rounded_away(const Term& x);
/// True of a float -0 too.
Term has_sign_bit(const Term& x);
/// It has the divisor's sign.
Term floor_remainder(const Term& x, const Term& y);
/// Of integers.
Term floor_quotient(const Term& x, const Term& y);
Term arc_tangent(const Term& y, const Term& x);

}  // namespace nnferry

// Upsample and the versions of Resize.

#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {

void add_resize_steps(StepTable& table) { table.move_to_inputs({"Upsample"}, 9, {{"scales", 1, DType::Float32}}); }

}  // namespace nnferry::opset

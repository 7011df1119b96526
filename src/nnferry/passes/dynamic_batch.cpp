#include "nnferry/passes/dynamic_batch.h"

namespace nnferry {

void free_batch(Model& /*model*/, Diagnostics& /*diagnostics*/) { fail("this release cannot free a batch size"); }

}  // namespace nnferry

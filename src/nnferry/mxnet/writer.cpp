#include "nnferry/mxnet/writer.h"

namespace nnferry::mxnet {

void check_destination(const std::filesystem::path& /*out*/, bool /*force*/) {}

Checkpoint translate(Model& /*model*/, Diagnostics& /*diagnostics*/) { fail("this release cannot write MXNet"); }

void write_checkpoint(const Checkpoint& /*checkpoint*/, const std::filesystem::path& /*out*/,
                      const Strings& /*sources*/, const WriteProgress& /*progress*/) {}

}  // namespace nnferry::mxnet

#include "nnferry/mxnet/reader.h"

namespace nnferry::mxnet {

std::vector<std::filesystem::path> find_programs(const std::filesystem::path& /*source*/) { return {}; }

std::optional<std::string> explain(const std::filesystem::path& /*source*/) { return std::nullopt; }

Model read(const std::filesystem::path& /*program*/, const ReadOptions& /*options*/) {
  fail("this release cannot read MXNet");
}

}  // namespace nnferry::mxnet

#include "cli/commands.h"

namespace nnferry::cli {

void add_verify_command(CLI::App& /*app*/) {}

void verify_conversion(const std::string& /*source*/, const std::string& /*out*/, const Options& /*options*/) {
  fail("this release cannot verify");
}

}  // namespace nnferry::cli

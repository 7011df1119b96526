#include "cli/commands.h"

namespace nnferry::cli {

void add_cases_sweep_commands(CLI::App& /*cases*/) {}

}  // namespace nnferry::cli

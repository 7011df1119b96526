#include "cli/commands.h"

namespace nnferry::cli {

void add_cases_generate_command(CLI::App& /*cases*/) {}

}  // namespace nnferry::cli

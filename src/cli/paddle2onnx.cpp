#include "cli/commands.h"

namespace nnferry::cli {

void add_paddle2onnx_command(CLI::App& /*app*/) {}

}  // namespace nnferry::cli

#pragma once

#include <string>

#include "nnferry/api/nnferry.h"

namespace CLI {
class App;
}

/// Each `add_` function gives its parent a subcommand, whose callback does the work and throws if that fails.
namespace nnferry::cli {

void add_paddle2onnx_command(CLI::App& app);
void add_verify_command(CLI::App& app);
void add_cases_generate_command(CLI::App& cases);
void add_cases_sweep_commands(CLI::App& cases);

/// Converts, with a progress line and a clean stop on a signal.
void run_convert(const std::string& source, const std::string& out, Options options);

/// `convert --verify`, after the conversion.
void verify_conversion(const std::string& source, const std::string& out, const Options& options);

/// A check for CLI11 that `Spec::parse` takes the text.
template <typename Spec>
std::string check_spec(const std::string& text) {
  try {
    Spec::parse(text);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace nnferry::cli

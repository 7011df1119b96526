#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

/// What the command needs of the system. All text is UTF-8.
namespace nnferry::platform {

/// Sets the process and its terminal up, and returns the arguments after the program's name.
std::vector<std::string> start_command(int argc, char** argv);
/// Empty if it is not set.
std::string environment_variable(const std::string& name);
std::filesystem::path own_executable();
/// Whether a line on the standard error can be drawn over.
bool has_terminal();

/// The interpreters to try for a program that pip put into `folder`: that environment's first, then the PATH's.
std::vector<std::string> python_candidates(const std::filesystem::path& folder);
/// Hands over to a program, whose exit status becomes this one's. Returns only if it cannot be started.
std::error_code become(const std::vector<std::string>& words);
/// What a program prints, unless it fails. Throws `std::system_error` if it cannot be started.
std::optional<std::string> output_of(const std::vector<std::string>& words);

/// From now on, the first interruption only sets `is_interrupted`.
void defer_interruptions();
bool is_interrupted();
/// Ends the process as that interruption would have.
void end_as_interrupted();

}  // namespace nnferry::platform

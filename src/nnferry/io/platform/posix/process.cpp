#include "nnferry/io/platform/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "nnferry/io/platform/posix/calls.h"

namespace nnferry::platform {
namespace {

volatile std::sig_atomic_t pending_signal = 0;

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string read_to_end(int source) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (const auto count = checked([&] { return ::read(source, buffer.data(), buffer.size()); }))
    text.append(buffer.data(), count);
  return text;
}

}  // namespace

std::vector<std::string> start_command(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // So that a limit on file size is an error that we can clean up after.
  return {argv + (argc > 0 ? 1 : 0), argv + argc};
}

std::string environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

bool has_terminal() { return ::isatty(STDERR_FILENO) != 0; }

std::vector<std::string> python_candidates(const std::filesystem::path& folder) {
  return {folder / "python3", folder / "python", "python3", "python"};
}

std::error_code become(const std::vector<std::string>& words) {
  std::vector<std::string> own = words;
  std::fflush(nullptr);
  ::execvp(words.front().c_str(), pointers_to(own).data());
  return last_error();
}

std::optional<std::string> output_of(const std::vector<std::string>& words) {
  std::vector<std::string> own = words;
  std::array<int, 2> pipe{};
  checked([&] { return ::pipe(pipe.data()); });
  for (const int end : pipe) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      ::posix_spawnp(&child, words.front().c_str(), &actions, nullptr, pointers_to(own).data(), environment());
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(pipe[1]);
  std::string output = read_to_end(pipe[0]);
  ::close(pipe[0]);
  if (error != 0) throw std::system_error(error, std::generic_category());
  int status = 0;
  if (::waitpid(child, &status, 0) != child || status != 0) return std::nullopt;
  return output;
}

void defer_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { pending_signal = signal; };
  action.sa_flags = SA_RESETHAND;
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
  // Under nohup, a hang-up stays ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) ::sigaction(SIGHUP, &action, nullptr);
}

bool is_interrupted() { return pending_signal != 0; }
void end_as_interrupted() { std::raise(pending_signal); }

}  // namespace nnferry::platform

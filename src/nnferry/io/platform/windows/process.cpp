#include "nnferry/io/platform/process.h"

#include <utf8.h>

#include <array>
#include <atomic>
#include <cstdio>

#include "nnferry/io/platform/windows/calls.h"

// It needs windows.h before it.
#include <shellapi.h>

namespace nnferry::platform {
namespace {

constexpr DWORD kLongestText = 32768;  ///< Of a path or a variable.

std::atomic<bool> has_interruption = false;

std::string narrow(std::wstring_view text) {
  std::string result;
  utf8::utf16to8(text.begin(), text.end(), std::back_inserter(result));
  return result;
}

std::wstring wide(std::string_view text) {
  std::wstring result;
  utf8::utf8to16(text.begin(), text.end(), std::back_inserter(result));
  return result;
}

/// A program gets one line, and splits it again. Backslashes count double there only before a quote.
std::wstring command_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) {
    line += line.empty() ? "\"" : " \"";
    std::size_t backslashes = 0;
    for (const char letter : word) {
      if (letter == '"') line.append(backslashes + 1, '\\');
      backslashes = letter == '\\' ? backslashes + 1 : 0;
      line += letter;
    }
    line.append(backslashes, '\\');
    line += '"';
  }
  return wide(line);
}

OwnedHandle start(const std::vector<std::string>& words, HANDLE output, HANDLE errors) {
  // The current folder may be a downloaded model's, so no program is taken from it.
  ::SetEnvironmentVariableW(L"NoDefaultCurrentDirectoryInExePath", L"1");
  STARTUPINFOW setup{.cb = sizeof setup,
                     .dwFlags = STARTF_USESTDHANDLES,
                     .hStdInput = ::GetStdHandle(STD_INPUT_HANDLE),
                     .hStdOutput = output,
                     .hStdError = errors};
  PROCESS_INFORMATION child{};
  std::wstring line = command_line(words);
  check(::CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &setup, &child) != 0);
  ::CloseHandle(child.hThread);
  return OwnedHandle(child.hProcess);
}

DWORD exit_status(const OwnedHandle& child) {
  DWORD status = 1;
  ::WaitForSingleObject(child.get(), INFINITE);
  ::GetExitCodeProcess(child.get(), &status);
  return status;
}

BOOL WINAPI note_interruption(DWORD /*kind*/) { return has_interruption.exchange(true) ? FALSE : TRUE; }
BOOL WINAPI leave_interruption_to_child(DWORD /*kind*/) { return TRUE; }

}  // namespace

std::vector<std::string> start_command(int /*argc*/, char** /*argv*/) {
  ::SetConsoleOutputCP(CP_UTF8);
  int count = 0;
  wchar_t** words = ::CommandLineToArgvW(::GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(narrow(words[i]));
  ::LocalFree(words);
  return arguments;
}

std::string environment_variable(const std::string& name) {
  std::vector<wchar_t> value(kLongestText);
  return narrow({value.data(), ::GetEnvironmentVariableW(wide(name).c_str(), value.data(), kLongestText)});
}

std::filesystem::path own_executable() {
  std::vector<wchar_t> path(kLongestText);
  return std::wstring_view(path.data(), ::GetModuleFileNameW(nullptr, path.data(), kLongestText));
}

bool has_terminal() {
  const HANDLE errors = ::GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode = 0;
  return ::GetConsoleMode(errors, &mode) != 0 &&
         ::SetConsoleMode(errors, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
}

// Outside a virtual environment, programs go into a folder below the interpreter's.
std::vector<std::string> python_candidates(const std::filesystem::path& folder) {
  return {(folder / "python.exe").string(), (folder.parent_path() / "python.exe").string(), "python", "py"};
}

std::error_code become(const std::vector<std::string>& words) try {
  std::fflush(nullptr);
  const OwnedHandle child = start(words, ::GetStdHandle(STD_OUTPUT_HANDLE), ::GetStdHandle(STD_ERROR_HANDLE));
  ::SetConsoleCtrlHandler(leave_interruption_to_child, TRUE);
  ::ExitProcess(exit_status(child));
} catch (const std::system_error& error) {
  return error.code();
}

std::optional<std::string> output_of(const std::vector<std::string>& words) {
  SECURITY_ATTRIBUTES inherited{.nLength = sizeof inherited, .bInheritHandle = TRUE};
  std::array<HANDLE, 2> pipe{};
  check(::CreatePipe(&pipe[0], &pipe[1], &inherited, 0) != 0);
  const OwnedHandle ours(pipe[0]);
  OwnedHandle theirs(pipe[1]);
  ::SetHandleInformation(ours.get(), HANDLE_FLAG_INHERIT, 0);
  const OwnedHandle nowhere(
      ::CreateFileW(L"NUL", GENERIC_WRITE, FILE_SHARE_WRITE, &inherited, OPEN_EXISTING, 0, nullptr));
  const OwnedHandle child = start(words, theirs.get(), nowhere.get());
  theirs.reset();
  std::string output;
  std::array<char, 4096> buffer{};
  for (DWORD count = 0; ::ReadFile(ours.get(), buffer.data(), buffer.size(), &count, nullptr) != 0;)
    output.append(buffer.data(), count);
  return exit_status(child) == 0 ? std::optional(output) : std::nullopt;
}

void defer_interruptions() { ::SetConsoleCtrlHandler(note_interruption, TRUE); }
bool is_interrupted() { return has_interruption; }
void end_as_interrupted() { ::ExitProcess(STATUS_CONTROL_C_EXIT); }

}  // namespace nnferry::platform

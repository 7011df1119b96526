#include "cli/progress_line.h"

#include <unistd.h>

#include <cstdio>

namespace nnferry::cli {
namespace {

constexpr std::chrono::milliseconds kInterval(100);
constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

ProgressLine::ProgressLine()
    : is_terminal_(::isatty(STDERR_FILENO) != 0), next_time_(std::chrono::steady_clock::now() + kInterval) {}

ProgressLine::~ProgressLine() {
  if (is_shown_) std::fputs(kClearLine, stderr);
}

void ProgressLine::show(const Progress& progress) {
  const auto now = std::chrono::steady_clock::now();
  if (!is_terminal_ || now < next_time_) return;
  next_time_ = now + kInterval;
  is_shown_ = true;
  constexpr std::int64_t kMegabyte = 1'000'000;
  if (progress.total == 0) {
    fmt::print(stderr, "{}{}...", kClearLine, progress.stage);
  } else {
    fmt::print(stderr, "{}{} {}%  {} of {} MB", kClearLine, progress.stage, progress.done * 100 / progress.total,
               progress.done / kMegabyte, progress.total / kMegabyte);
  }
}

}  // namespace nnferry::cli

#include "cli/progress_line.h"

#include <chrono>
#include <condition_variable>
#include <cstdio>

#include "nnferry/io/platform/process.h"

namespace nnferry::cli {

ProgressLine::ProgressLine() {
  if (platform::has_terminal()) drawer_ = std::jthread([this](const std::stop_token& stop) { draw_until(stop); });
}

void ProgressLine::update(const Progress& progress) {
  const std::scoped_lock lock(mutex_);
  latest_ = progress;
}

void ProgressLine::draw_until(const std::stop_token& stop) {
  constexpr std::chrono::milliseconds kInterval(100);
  constexpr const char* kClearLine = "\r\x1b[K";
  constexpr std::int64_t kMegabyte = 1'000'000;
  std::condition_variable_any timer;
  std::unique_lock lock(mutex_);
  bool is_shown = false;
  while (!timer.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    const auto& [stage, done, total] = latest_;
    const std::string amount =
        total == 0 ? "..." : fmt::format(" {}%  {} of {} MB", done * 100 / total, done / kMegabyte, total / kMegabyte);
    std::fputs(fmt::format("{}{}{}", kClearLine, stage, amount).c_str(), stderr);
    is_shown = true;
  }
  if (is_shown) std::fputs(kClearLine, stderr);
}

}  // namespace nnferry::cli

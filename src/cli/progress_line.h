#pragma once

#include <mutex>
#include <stop_token>
#include <thread>

#include "nnferry/api/nnferry.h"

namespace nnferry::cli {

/// Shows a long conversion's progress on one line of standard error, if that is a terminal. Clears it at the end.
class ProgressLine {
 public:
  ProgressLine();

  void update(const Progress& progress);

 private:
  /// Runs on a thread of its own, since some stages report nothing while they last.
  void draw_until(const std::stop_token& stop);

  std::mutex mutex_;
  Progress latest_;
  std::jthread drawer_;
};

}  // namespace nnferry::cli

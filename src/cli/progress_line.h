#pragma once

#include <chrono>

#include "nnferry/nnferry.h"

namespace nnferry::cli {

/// Shows a long conversion's progress on one line of standard error, if that is a terminal. Clears it at the end.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  void show(const Progress& progress);

 private:
  bool is_terminal_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point next_time_;
};

}  // namespace nnferry::cli

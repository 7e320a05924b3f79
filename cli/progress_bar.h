#pragma once

#include "base/stopwatch.h"

namespace convserve {

// Drawn on stderr if that is a terminal and the work takes long enough, and erased at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // From 0 to 1.
  void show(double done);

 private:
  bool is_terminal_;
  Stopwatch stopwatch_;
  double seconds_ = 0;
  double drawn_at_ = 0;
};

}  // namespace convserve

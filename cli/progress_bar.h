#pragma once

#include "base/stopwatch.h"

namespace convserve {

// Drawn on stderr if that is a terminal and the work takes long enough, and erased at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  // From 0 to 1.
  void show(double done);
  // Until it is next shown, so that something else can be printed.
  void erase();

 private:
  bool is_terminal_;
  Stopwatch stopwatch_;
  double seconds_ = 0;
  double drawn_at_ = 0;
  bool is_drawn_ = false;
};

}  // namespace convserve

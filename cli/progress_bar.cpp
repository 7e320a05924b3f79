#include "cli/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "base/error.h"

namespace convserve {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

}  // namespace

ProgressBar::ProgressBar() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressBar::erase() {
  if (std::exchange(is_drawn_, false)) std::cerr << kEraseLine;
}

void ProgressBar::show(double done) {
  constexpr double kSecondsBetweenDraws = 0.2;
  constexpr size_t kWidth = 40;
  seconds_ += stopwatch_.lap();
  if (!is_terminal_ || seconds_ < drawn_at_ + kSecondsBetweenDraws || !(done > 0)) return;
  drawn_at_ = seconds_;
  is_drawn_ = true;
  done = std::min(done, 1.0);
  const int64_t left = std::llround(seconds_ * (1 - done) / done);
  std::cerr << text("{}[{:{}}] {:3.0f}%  {}:{:02} left", kEraseLine,
                    std::string(static_cast<size_t>(done * kWidth), '#'), kWidth, done * 100,
                    left / 60, left % 60);
}

}  // namespace convserve

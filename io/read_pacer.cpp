#include "io/read_pacer.h"

#include <algorithm>

#include "base/error.h"

namespace convserve {
namespace {

using namespace std::chrono_literals;

// The guess is wrong when large messages follow small ones, so only a few start at once.
constexpr int64_t kBurst = 16;
constexpr auto kBurstTime = 20ms;
constexpr auto kPatience = 2s;

}  // namespace

void ReadPacer::add(Start start, Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  if (std::ssize(waiting_) * std::min(window_bytes_, usual_bytes_) > limit_bytes_ / 4) {
    fail(Code::Unavailable,
         "{} messages are already waiting to be read; try again, or raise --max-queue-bytes",
         waiting_.size());
  }
  if (waiting_.empty()) last_progress_ = now;
  waiting_.push_back(std::move(start));
  start_what_fits(now);
}

void ReadPacer::finish(Turn turn, int64_t bytes, Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  arriving_.erase(turn);
  if (bytes > 0) {
    usual_bytes_ = std::max(bytes, usual_bytes_ - (usual_bytes_ / 8));
    last_progress_ = now;
  }
  start_what_fits(now);
}

void ReadPacer::poll(Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  start_what_fits(now);
}

bool ReadPacer::has_room(Clock::time_point now) const {
  const int64_t count = std::ssize(arriving_);
  if (count > 0 && (count + 1) * usual_bytes_ > limit_bytes_ / 2) return false;
  return count < kBurst || std::prev(arriving_.end(), kBurst)->second < now - kBurstTime;
}

void ReadPacer::start_what_fits(Clock::time_point now) {
  // Any of those that wait may be silent too, so none of them is counted from here on.
  const bool is_stuck = !waiting_.empty() && now - last_progress_ > kPatience;
  if (is_stuck) arriving_.clear();
  for (; !waiting_.empty() && (is_stuck || has_room(now)); waiting_.pop_front()) {
    if (!is_stuck) arriving_.emplace(next_turn_, now);
    waiting_.front()(next_turn_++);
  }
}

}  // namespace convserve

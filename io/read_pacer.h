#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "base/workers.h"

namespace convserve {

// Decides when each of many messages may start to arrive, so that together they stay within a
// limit. It is for a transport that shows a message, and its size, only when all of it has come.
// Sizes are therefore guessed from the last few. Any thread may call it.
//
// Senders that are slow or silent hold up the others for two seconds at most.
class ReadPacer {
 public:
  using Turn = uint64_t;
  // It is called under the pacer's lock, and so must not call the pacer.
  using Start = std::function<void(Turn)>;

  // A message that waits takes up to `window_bytes` meanwhile.
  ReadPacer(int64_t limit_bytes, int64_t window_bytes)
      : limit_bytes_(limit_bytes), window_bytes_(window_bytes), usual_bytes_(limit_bytes / 16) {}

  // Throws Unavailable if too many wait already.
  void add(Start start, Clock::time_point now);
  // With zero bytes for a message that never came.
  void finish(Turn turn, int64_t bytes, Clock::time_point now);
  // To be called often.
  void poll(Clock::time_point now);

 private:
  bool has_room(Clock::time_point now) const;
  void start_what_fits(Clock::time_point now);

  const int64_t limit_bytes_;
  const int64_t window_bytes_;
  std::mutex mutex_;
  int64_t usual_bytes_;
  std::deque<Start> waiting_;
  // When each started.
  std::map<Turn, Clock::time_point> arriving_;
  Turn next_turn_ = 0;
  // When a message last came, or the first began to wait.
  Clock::time_point last_progress_;
};

}  // namespace convserve

#include "runtime/watchdog.h"

#include "base/error.h"

namespace convserve {

Watchdog::Watchdog(const std::vector<Device*>& devices, int64_t timeout_seconds, Report report)
    : timeout_seconds_(timeout_seconds), report_(std::move(report)) {
  for (Device* device : devices) watched_.push_back({device});
  tick_in_a_second();
}

void Watchdog::tick_in_a_second() {
  thread_.post_at(Clock::now() + std::chrono::seconds(1), [this] {
    tick();
    tick_in_a_second();
  });
}

void Watchdog::tick() {
  const std::scoped_lock lock(mutex_);
  for (Watched& watched : watched_) {
    if (watched.is_reported) continue;
    Stream& stream = watched.device->stream();
    const std::optional<uint64_t> wait = stream.oldest_wait();
    watched.seconds_in_wait = wait && wait == watched.wait ? watched.seconds_in_wait + 1 : 0;
    watched.wait = wait;
    if (timeout_seconds_ > 0 && watched.seconds_in_wait >= timeout_seconds_) {
      stream.abandon(text("it has not answered for {} s (--gpu-timeout-secs)", timeout_seconds_));
    }
    const std::optional<std::string> damage = stream.damage();
    watched.is_reported = damage.has_value();
    if (damage && report_) report_(*watched.device, *damage);
  }
}

}  // namespace convserve

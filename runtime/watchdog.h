#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/device.h"
#include "base/workers.h"

namespace convserve {

// Gives up on a device that keeps a thread waiting for too long, and reports each broken device
// once. It has a thread of its own, since the one that feeds a device may be the one that is stuck.
// It counts its ticks and reads no clock, so a process that was suspended blames no device.
class Watchdog {
 public:
  using Report = std::function<void(const Device& device, const std::string& damage)>;

  // With a timeout of 0 it never gives up. The devices must outlive it.
  Watchdog(const std::vector<Device*>& devices, int64_t timeout_seconds, Report report = {});

  // One second has passed. Its own thread calls this.
  void tick();

 private:
  struct Watched {
    Device* device;
    std::optional<uint64_t> wait;
    int64_t seconds_in_wait = 0;
    bool is_reported = false;
  };

  void tick_in_a_second();

  const int64_t timeout_seconds_;
  const Report report_;
  std::mutex mutex_;
  std::vector<Watched> watched_;
  Workers thread_{1};
};

}  // namespace convserve

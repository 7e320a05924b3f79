#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/cuda/nvidia/gpu_memory.h"

namespace convserve::cuda {

// Whether one device is still of use, and who is waiting for it. Any thread may use it.
class Health {
 public:
  // Shows a watchdog that a thread depends on the GPU to go on, for as long as this lasts.
  class Wait {
   public:
    explicit Wait(Health& health);
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait();

   private:
    Health& health_;
    uint64_t number_;
  };

  // `memory` must outlive it.
  explicit Health(const GpuMemory& memory) : memory_(memory) {}

  std::optional<std::string> damage() const;
  std::optional<uint64_t> oldest_wait() const;
  // The first reason stays.
  void mark_broken(const std::string& reason);
  void require_intact() const;

  // Returns once the event is reached. Throws if the GPU fails, or is marked broken meanwhile.
  void await(const EventHandle& event);

 private:
  const GpuMemory& memory_;
  mutable std::mutex mutex_;
  std::optional<std::string> damage_;
  std::set<uint64_t> waits_;
  uint64_t next_wait_ = 0;
  // A GPU that hung may yet go on, so these are never given to another device that shares it.
  std::vector<Buffer> quarantined_;
};

// How long to sleep before asking about an event again. A short wait never sleeps, since waking
// would add to its latency, and a long one does not keep a core busy.
std::chrono::nanoseconds nap_after(std::chrono::nanoseconds waited);

}  // namespace convserve::cuda

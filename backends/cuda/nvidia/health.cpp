#include "backends/cuda/nvidia/health.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/workers.h"

namespace convserve::cuda {

Health::Wait::Wait(Health& health) : health_(health) {
  const std::scoped_lock lock(health_.mutex_);
  number_ = health_.next_wait_++;
  health_.waits_.insert(number_);
}

Health::Wait::~Wait() {
  const std::scoped_lock lock(health_.mutex_);
  health_.waits_.erase(number_);
}

std::optional<std::string> Health::damage() const {
  const std::scoped_lock lock(mutex_);
  return damage_;
}

std::optional<uint64_t> Health::oldest_wait() const {
  const std::scoped_lock lock(mutex_);
  return waits_.empty() ? std::nullopt : std::optional(*waits_.begin());
}

void Health::mark_broken(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (damage_) return;
  quarantined_ = memory_.live_blocks();
  damage_ = reason;
}

void Health::require_intact() const {
  if (const auto reason = damage()) fail(Code::Internal, "the GPU has failed: {}", *reason);
}

// cudaEventSynchronize either spins or sleeps throughout, and cannot be made to give up.
void Health::await(const EventHandle& event) {
  const Wait wait(*this);
  const Clock::time_point start = Clock::now();
  cudaError_t status = cudaSuccess;
  while ((status = cudaEventQuery(event.get())) == cudaErrorNotReady) {
    cudaGetLastError();
    require_intact();
    const std::chrono::nanoseconds nap = nap_after(Clock::now() - start);
    nap.count() > 0 ? std::this_thread::sleep_for(nap) : std::this_thread::yield();
  }
  check(status, "finish its work");
}

std::chrono::nanoseconds nap_after(std::chrono::nanoseconds waited) {
  constexpr std::chrono::nanoseconds kLongestSpin = std::chrono::milliseconds(5);
  constexpr std::chrono::nanoseconds kLongestNap = std::chrono::milliseconds(1);
  return waited < kLongestSpin ? std::chrono::nanoseconds{} : std::min(waited / 64, kLongestNap);
}

}  // namespace convserve::cuda

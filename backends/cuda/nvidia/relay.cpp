#include "backends/cuda/nvidia/relay.h"

#include <algorithm>

namespace convserve::cuda {

Relay::Relay(GpuMemory& memory, int64_t bytes, Leg first, Leg second)
    : slot_bytes_(bytes / int64_t{kSlots}),
      ring_(memory.allocate(bytes)),
      first_(std::move(first)),
      second_(std::move(second)) {}

void Relay::copy(const std::byte* source, std::byte* target, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += slot_bytes_) {
    const int64_t length = std::min(slot_bytes_, bytes - done);
    std::byte* const slot = ring_.get() + (next_slot_ * slot_bytes_);
    EventHandle& emptied = emptied_[next_slot_];
    next_slot_ = (next_slot_ + 1) % kSlots;

    if (emptied) wait_for(first_.stream, emptied);
    first_.copy(source + done, slot, length, first_.stream);
    wait_for(second_.stream, record_event(first_.stream));
    second_.copy(slot, target + done, length, second_.stream);
    emptied = record_event(second_.stream);
  }
}

}  // namespace convserve::cuda

#include "engine/decoder_memory.h"

#include "base/error.h"

namespace convserve {

// It leaves the headroom, or decoders would run ahead and leave the runs no room for their results.
void DecoderMemory::wait_for_room(Claim& claim, int64_t bytes, std::unique_lock<std::mutex>& lock) {
  using namespace std::chrono_literals;
  const Clock::time_point since = Clock::now();
  std::shared_ptr<int> overdue;
  for (;; released_.wait_for(lock, 10ms)) {
    const bool must_yield = !overdue && overdue_ > 0 && decoding_ > 0;
    if (!must_yield && claim.try_to_grow(Use::Decoders, bytes, budget_.headroom())) return;
    const int64_t leaving = budget_.used(Use::Inputs) - claim.bytes(Use::Inputs) +
                            budget_.used(Use::Results) + budget_.used(Use::Encoders) +
                            budget_.used(Use::Replies);
    const bool may_come_free =
        decoding_ > 0 || (leaving > 0 && Clock::now() < std::max(since, last_start_) + 5s);
    if (!may_come_free || !claim.could_grow(bytes)) break;
    if (!overdue && Clock::now() > since + 1s)
      overdue.reset(&++overdue_, [](int* count) { --*count; });
  }
  with_context("decoding", [&] { claim.grow(Use::Decoders, bytes); });
}

std::shared_ptr<void> DecoderMemory::reserve(Claim& claim, const Need& need) {
  std::unique_lock lock(mutex_);
  wait_for_room(claim, need.working_bytes + need.tensor_bytes, lock);
  last_start_ = Clock::now();
  claim.overdraw(Use::Inputs, need.tensor_bytes);
  claim.shrink(Use::Decoders, need.tensor_bytes);
  if (!need.is_streamed) ++decoding_;
  return {&claim, [this, need](Claim* held) {
            const std::scoped_lock releasing(mutex_);
            held->shrink(Use::Decoders, need.working_bytes);
            if (!need.is_streamed) --decoding_;
            released_.notify_all();
          }};
}

}  // namespace convserve

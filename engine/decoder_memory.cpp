#include "engine/decoder_memory.h"

#include "base/error.h"

namespace convserve {

std::shared_ptr<void> DecoderMemory::reserve(Claim& claim, const Need& need) {
  const int64_t bytes = need.working_bytes + need.tensor_bytes;
  std::unique_lock lock(mutex_);
  while (!claim.try_to_grow(Use::Decoders, bytes)) {
    if (decoding_ == 0 || !claim.could_grow(bytes)) {
      with_context("decoding", [&] { claim.grow(Use::Decoders, bytes); });
      break;
    }
    released_.wait(lock);
  }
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

#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/workers.h"
#include "io/byte_budget.h"

namespace convserve {

// Claims memory for decoding, and makes a decoder wait while others have it.
//
// Decoders that have all of their file are sure to end soon, so it waits for those for as long as
// it takes. Decoded images and results usually leave too, but may themselves be waiting, so it
// refuses a request once those have let no decoder start for five seconds. Any thread may call it.
class DecoderMemory {
 public:
  struct Need {
    // For the decoder, and for the tensor that it fills, which the request keeps.
    int64_t working_bytes;
    int64_t tensor_bytes;
    // Whether the decoder is paced by a client or by a run.
    bool is_streamed;
  };

  explicit DecoderMemory(const ByteBudget& budget) : budget_(budget) {}

  // The working bytes are given back when the result goes, which must be before `claim` does.
  std::shared_ptr<void> reserve(Claim& claim, const Need& need);

 private:
  void wait_for_room(Claim& claim, int64_t bytes, std::unique_lock<std::mutex>& lock);

  const ByteBudget& budget_;
  std::mutex mutex_;
  std::condition_variable released_;
  int decoding_ = 0;
  // Claims that have waited for over a second. No others pass them while there are decoders to end.
  int overdue_ = 0;
  Clock::time_point last_start_;
};

}  // namespace convserve

#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "io/byte_budget.h"

namespace convserve {

// Claims memory for decoding, and makes a decoder wait while others have it.
//
// It waits only for decoders that have all of their file, since those are sure to end soon.
// Whatever else is in the way may itself be waiting, so then the request is refused. Any thread may
// call it.
class DecoderMemory {
 public:
  struct Need {
    // For the decoder, and for the tensor that it fills, which the request keeps.
    int64_t working_bytes;
    int64_t tensor_bytes;
    // Whether the decoder is paced by a client or by a run.
    bool is_streamed;
  };

  // The working bytes are given back when the result goes, which must be before `claim` does.
  std::shared_ptr<void> reserve(Claim& claim, const Need& need);

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  int decoding_ = 0;
};

}  // namespace convserve

#pragma once

#include <cstdint>
#include <functional>

#include "base/error.h"

namespace convserve {

// Called at most once, on any thread, when it is worth asking again.
using Wake = std::function<void()>;

// Keeps one writer and one reader of a ByteBuffer in step, so that only the bytes between them are
// held. A thread that must not wait asks first, and gives a Wake. Any thread may call it.
class Pipe {
 public:
  virtual ~Pipe() = default;

  // For the writer. It is false while the writer is far enough ahead.
  virtual bool is_writable(const Wake& wake) = 0;
  virtual void wait_until_writable() = 0;
  // Says that everything before `end` has been written.
  virtual void publish(int64_t end) = 0;

  // For the reader.
  virtual bool is_readable(int64_t end, const Wake& wake) = 0;
  virtual void discard_before(int64_t offset) = 0;
  // Says that it will discard nothing. Throws ResourceExhausted if there is no room for that.
  virtual void expect_to_keep_all() = 0;

  // Says that a run takes or gives this much at once, so that it is worth holding in memory.
  virtual void expect_band(int64_t bytes) = 0;
  // From now on, whoever waits or would wait gets this error.
  virtual void abort(const Error& error) = 0;
};

}  // namespace convserve

#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/error.h"
#include "graph/tensor.h"

namespace convserve {

// Called at most once, on any thread, when it is worth asking again.
using Wake = std::function<void()>;

// Bytes outside the devices: in memory, in a file, or on their way from or to a client. Several
// threads may use one at once.
class ByteBuffer {
 public:
  virtual ~ByteBuffer() = default;

  virtual int64_t size() const = 0;
  // Waits for bytes that have not arrived.
  virtual void read(int64_t offset, std::span<std::byte> to) = 0;
  virtual void write(int64_t offset, std::span<const std::byte> from) = 0;
  // Null unless they all lie together in memory.
  virtual std::byte* data() { return nullptr; }
  virtual int64_t bytes_written_to_disk() const { return 0; }

  // The rest matters only where a writer and a reader work at the same time.
  virtual bool is_readable(int64_t /*end*/, const Wake& /*wake*/) { return true; }
  virtual void discard_before(int64_t /*offset*/) {}
  // Says that a run takes or gives this much at once, so that it is worth holding in memory.
  virtual void expect_band(int64_t /*bytes*/) {}
  // Says that the reader will discard nothing. Throws ResourceExhausted if there is no room for
  // that.
  virtual void expect_to_keep_all() {}
  // False while the writer is far enough ahead.
  virtual bool is_writable(const Wake& /*wake*/) { return true; }
  virtual void wait_until_writable() {}
  // Says that everything before `end` has been written.
  virtual void publish(int64_t /*end*/) {}
  // From now on, whoever waits or would wait gets this error.
  virtual void abort(const Error& /*error*/) {}
};

// Shares the tensor's elements.
std::shared_ptr<ByteBuffer> bytes_of(Tensor tensor);
// `bytes` must outlive it, and is only read.
std::shared_ptr<ByteBuffer> bytes_of(std::string_view bytes);

}  // namespace convserve

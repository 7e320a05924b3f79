#pragma once

#include <memory>
#include <span>

#include "graph/tensor.h"
#include "io/pipe.h"

namespace convserve {

// Bytes outside the devices, which are read and written at any offset. They lie in memory or in a
// file, or they are on their way from or to a client. Several threads may use one at once.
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
  // Null unless they are on their way. Whoever reads or writes them must then keep to its pace.
  virtual Pipe* pipe() { return nullptr; }
};

// Shares the tensor's elements.
std::shared_ptr<ByteBuffer> bytes_of(Tensor tensor);
// `bytes` must outlive it, and is only read.
std::shared_ptr<ByteBuffer> bytes_of(std::string_view bytes);

}  // namespace convserve

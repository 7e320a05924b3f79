#pragma once

#include <memory>

#include "graph/layout.h"
#include "io/byte_buffer.h"

namespace convserve {

// A tensor in a ByteBuffer, read and written a box at a time.
class StoredTensor {
 public:
  // Dense in `order`, from byte `start` on. Without a buffer, what is written is dropped.
  StoredTensor(const TensorType& type, const AxisOrder& order, std::shared_ptr<ByteBuffer> bytes,
               int64_t start = 0);
  explicit StoredTensor(const Tensor& tensor);

  TensorType type() const { return {layout_.dtype, layout_.whole}; }
  const std::shared_ptr<ByteBuffer>& bytes() const { return bytes_; }
  const AxisOrder& order() const { return order_; }
  // Null unless its bytes are on their way.
  Pipe* pipe() const { return bytes_ ? bytes_->pipe() : nullptr; }
  // Null unless it is row-major in memory.
  std::byte* row_major_data() const;
  // Part of the first axis, as a tensor of its own.
  StoredTensor samples(Interval samples) const;

  // The buffer's bytes from the box's first element to past its last.
  Interval span_of(const Box& box) const;

  // The view's region says which box.
  void read(const View& to, std::byte* target) const;
  void write(const View& from, const std::byte* source) const;
  // Row-major.
  Tensor read(const Box& box) const;
  // It is not copied if it lies row-major in memory.
  Tensor read_all() const;

  // Say that the writer, or the reader, is through with all up to the box's last element.
  void publish(const Box& box) const;
  void discard(const Box& box) const;

  // A stretch of whole elements, at an offset in the bytes that the tensor would have in `order`.
  void read_as(const AxisOrder& order, int64_t offset, std::span<std::byte> to) const;
  void write_as(const AxisOrder& order, int64_t offset, std::span<const std::byte> from) const;

 private:
  template <class Byte>
  void transfer(const View& other, Byte* data) const;
  template <class Byte>
  void transfer_as(const AxisOrder& order, int64_t offset, std::span<Byte> bytes) const;

  View layout_;
  AxisOrder order_;
  std::shared_ptr<ByteBuffer> bytes_;
  int64_t start_;
};

}  // namespace convserve

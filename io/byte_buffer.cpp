#include "io/byte_buffer.h"

#include <algorithm>

namespace convserve {
namespace {

class MemoryBytes : public ByteBuffer {
 public:
  explicit MemoryBytes(Tensor tensor) : tensor_(std::move(tensor)) {}

  int64_t size() const override { return tensor_.type().bytes(); }
  std::byte* data() override { return tensor_.data(); }

  void read(int64_t offset, std::span<std::byte> to) override {
    std::copy_n(data() + offset, to.size(), to.begin());
  }

  void write(int64_t offset, std::span<const std::byte> from) override {
    std::ranges::copy(from, data() + offset);
  }

 private:
  Tensor tensor_;
};

}  // namespace

std::shared_ptr<ByteBuffer> bytes_of(Tensor tensor) {
  return std::make_shared<MemoryBytes>(std::move(tensor));
}

std::shared_ptr<ByteBuffer> bytes_of(std::string_view bytes) {
  return bytes_of(Tensor({DType::UInt8, {std::ssize(bytes)}}, nullptr, bytes.data()));
}

}  // namespace convserve

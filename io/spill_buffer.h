#pragma once

#include <mutex>
#include <vector>

#include "io/spill_folder.h"

namespace convserve {

// Bytes whose number is not known ahead. It grows as it is written, in memory while it is small and
// the buffers have room, and after that in a spill file.
class SpillBuffer : public ByteBuffer {
 public:
  static constexpr int64_t kMostInMemory = 8 << 20;

  explicit SpillBuffer(SpillFolder folder)
      : folder_(std::move(folder)), held_(folder_.buffers()), spilled_(folder_.budget()) {}

  int64_t size() const override;
  void read(int64_t offset, std::span<std::byte> to) override;
  void write(int64_t offset, std::span<const std::byte> from) override;

 private:
  void grow_to(int64_t size);

  const SpillFolder folder_;
  Claim held_;
  Claim spilled_;
  mutable std::mutex mutex_;
  int64_t size_ = 0;
  std::vector<std::byte> memory_;
  std::shared_ptr<FileBytes> file_;
};

}  // namespace convserve

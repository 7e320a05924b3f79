#include "io/spill_buffer.h"

#include <algorithm>

namespace convserve {

int64_t SpillBuffer::size() const {
  const std::scoped_lock lock(mutex_);
  return size_;
}

void SpillBuffer::read(int64_t offset, std::span<std::byte> to) {
  const std::scoped_lock lock(mutex_);
  if (offset + std::ssize(to) > size_) reject("the file is cut short at byte {}", size_);
  if (file_) {
    file_->read(offset, to);
  } else {
    std::copy_n(memory_.begin() + offset, to.size(), to.begin());
  }
}

void SpillBuffer::write(int64_t offset, std::span<const std::byte> from) {
  const std::scoped_lock lock(mutex_);
  if (const int64_t end = offset + std::ssize(from); end > size_) grow_to(end);
  if (file_) {
    file_->write(offset, from);
  } else {
    std::ranges::copy(from, memory_.begin() + offset);
  }
}

void SpillBuffer::grow_to(int64_t size) {
  if (!file_ && size <= kMostInMemory &&
      held_.try_to_grow(Use::Streams, size - size_, folder_.buffers()->headroom())) {
    memory_.resize(size);
  } else {
    spilled_.grow(Use::Spill, size - spilled_.bytes());
    if (!file_) {
      file_ = folder_.create_file();
      file_->write(0, std::exchange(memory_, {}));
      held_.release_all();
    }
  }
  size_ = size;
}

}  // namespace convserve

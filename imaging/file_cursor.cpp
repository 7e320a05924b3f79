#include "imaging/file_cursor.h"

#include <algorithm>
#include <cstdio>

namespace convserve {

int64_t seek_to(int64_t offset, int whence, int64_t position, int64_t size) {
  if (whence == SEEK_SET) position = 0;
  if (whence == SEEK_END) position = size;
  return __builtin_add_overflow(position, offset, &position) || position < 0 ? -1 : position;
}

int64_t FileCursor::read(void* to, int64_t count) noexcept {
  return guard([&] {
    has_passed_the_end_ = has_passed_the_end_ || count > size_ - position_;
    count = std::clamp<int64_t>(size_ - position_, 0, count);
    if (count > 0)
      file_->read(position_, {static_cast<std::byte*>(to), static_cast<size_t>(count)});
    position_ += count;
    return count;
  });
}

int64_t FileCursor::seek(int64_t offset, int whence) noexcept {
  const int64_t position = seek_to(offset, whence, position_, size_);
  if (position >= 0) position_ = position;
  return position;
}

}  // namespace convserve

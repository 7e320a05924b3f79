#include "imaging/file_target.h"

#include <algorithm>

namespace convserve {

int64_t FileTarget::write(const void* from, int64_t count) noexcept {
  constexpr size_t kChunkBytes = 1 << 18;
  return guard([&] {
    const std::string_view bytes(static_cast<const char*>(from), count);
    if (pending_.size() >= kChunkBytes || position_ != pending_start_ + std::ssize(pending_))
      flush();
    if (pending_.empty()) pending_start_ = position_;
    pending_ += bytes;
    if (remembers) remembered_.emplace_back(position_, bytes);
    position_ += count;
    size_ = std::max(size_, position_);
    return count;
  });
}

int64_t FileTarget::read(void* to, int64_t count) noexcept {
  int64_t found = 0;
  for (const auto& [offset, bytes] : remembered_) {
    const Interval shared =
        overlap({offset, offset + std::ssize(bytes)}, {position_, position_ + count});
    if (shared.size() == 0) continue;
    std::copy_n(&bytes[shared.begin - offset], shared.size(),
                static_cast<char*>(to) + (shared.begin - position_));
    found += shared.size();
  }
  if (found < count) return -1;
  position_ += count;
  return count;
}

int64_t FileTarget::seek(int64_t offset, int whence) noexcept {
  return position_ = seek_to(offset, whence, position_, size_);
}

void FileTarget::flush() {
  if (!pending_.empty()) write_(pending_start_, pending_);
  pending_.clear();
}

}  // namespace convserve

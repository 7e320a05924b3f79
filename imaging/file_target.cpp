#include "imaging/file_target.h"

namespace convserve {

int64_t FileTarget::write(const void* from, int64_t count) noexcept {
  constexpr size_t kChunkBytes = 1 << 18;
  return guard([&] {
    if (pending_.size() >= kChunkBytes) flush();
    pending_.append(static_cast<const char*>(from), count);
    return count;
  });
}

void FileTarget::flush() {
  if (!pending_.empty()) write_(flushed_, pending_);
  flushed_ += std::ssize(pending_);
  pending_.clear();
}

}  // namespace convserve

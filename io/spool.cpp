#include "io/spool.h"

#include <algorithm>
#include <utility>

namespace convserve {

void Spool::check() const {
  if (failure_) throw Error(*failure_);
}

void Spool::announce(Lock& lock) {
  const Wake reader = failure_ || published_ >= wanted_ ? std::exchange(wake_reader_, {}) : Wake{};
  const Wake writer = failure_ || has_room() ? std::exchange(wake_writer_, {}) : Wake{};
  changed_.notify_all();
  if (!reader && !writer) return;
  lock.unlock();
  if (reader) reader();
  if (writer) writer();
  lock.lock();
}

template <class Function>
void Spool::for_each_page(int64_t offset, size_t length, const Function& function) {
  for (const int64_t end = offset + static_cast<int64_t>(length); offset < end;) {
    const int64_t part = std::min(end - offset, kPageBytes - (offset % kPageBytes));
    function(offset / kPageBytes, offset, part);
    offset += part;
  }
}

void Spool::read(int64_t offset, std::span<std::byte> to) {
  Lock lock(mutex_);
  if (const int64_t end = offset + std::ssize(to); end > published_) {
    wanted_ = std::max(wanted_, end);
    announce(lock);
    changed_.wait(lock, [&] { return failure_ || end <= published_; });
  }
  check();
  if (offset < discarded_ && !to.empty())
    fail(Code::Internal, "byte {} of a stream was read too late", offset);
  for_each_page(offset, to.size(), [&](int64_t number, int64_t start, int64_t length) {
    const std::span<std::byte> part = to.subspan(start - offset, length);
    if (const std::vector<std::byte>& page = pages_.at(number); !page.empty()) {
      std::copy_n(&page[start % kPageBytes], length, part.begin());
    } else {
      file_->read(start, part);
    }
  });
}

void Spool::write(int64_t offset, std::span<const std::byte> from) {
  const Lock lock(mutex_);
  check();
  for_each_page(offset, from.size(), [&](int64_t number, int64_t start, int64_t length) {
    if (start + length <= discarded_) return;
    if (!pages_.contains(number)) {
      const int64_t bytes = std::min(kPageBytes, size_ - (number * kPageBytes));
      const bool fits = pages_in_memory_ < kPagesInMemory + band_pages_ &&
                        held_.try_to_grow(Use::Streams, bytes, spill_folder_.buffers()->headroom());
      if (!fits) spilled_.grow(Use::Spill, bytes);
      pages_[number].resize(fits ? bytes : 0);
      if (fits) ++pages_in_memory_;
    }
    std::vector<std::byte>& page = pages_[number];
    const std::span<const std::byte> part = from.subspan(start - offset, length);
    if (!page.empty()) {
      std::ranges::copy(part, &page[start % kPageBytes]);
      return;
    }
    if (!file_) file_ = spill_folder_.create_file();
    file_->write(start, part);
  });
}

int64_t Spool::bytes_written_to_disk() const {
  const Lock lock(mutex_);
  return file_ ? file_->bytes_written_to_disk() : 0;
}

bool Spool::is_readable(int64_t end, const Wake& wake) {
  Lock lock(mutex_);
  check();
  const bool is_readable = end <= published_;
  if (!is_readable) wake_reader_ = wake;
  wanted_ = std::max(wanted_, end);
  announce(lock);
  return is_readable;
}

void Spool::discard_before(int64_t offset) {
  Lock lock(mutex_);
  discarded_ = std::max(discarded_, offset);
  while (!pages_.empty()) {
    const auto& [number, page] = *pages_.begin();
    const Interval bytes{number * kPageBytes, std::min((number + 1) * kPageBytes, size_)};
    if (bytes.end > discarded_) break;
    if (page.empty()) {
      spilled_.shrink(Use::Spill, bytes.size());
      if (file_) file_->free(bytes);
    } else {
      held_.shrink(Use::Streams, bytes.size());
      --pages_in_memory_;
    }
    pages_.erase(pages_.begin());
  }
  announce(lock);
}

void Spool::expect_band(int64_t bytes) {
  const Lock lock(mutex_);
  band_pages_ = std::max(band_pages_, bytes / kPageBytes);
}

bool Spool::is_writable(const Wake& wake) {
  const Lock lock(mutex_);
  check();
  if (!has_room()) wake_writer_ = wake;
  return has_room();
}

void Spool::wait_until_writable() {
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || has_room(); });
  check();
}

void Spool::publish(int64_t end) {
  Lock lock(mutex_);
  published_ = std::max(published_, end);
  announce(lock);
}

void Spool::abort(const Error& error) {
  Lock lock(mutex_);
  if (!failure_) failure_ = error;
  announce(lock);
}

}  // namespace convserve

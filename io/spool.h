#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "io/spill_folder.h"

namespace convserve {

// Bytes on their way from one writer to one reader. While both go from start to end it holds a few
// in memory and makes the writer wait. If the reader seeks ahead or comes back, or the writer
// leaves gaps, what does not fit goes to a spill file. It claims each page when its first byte
// arrives, and a page for which the buffers have no room goes to that file too.
class Spool : public ByteBuffer, public Pipe {
 public:
  static constexpr int64_t kPageBytes = 1 << 20;
  static constexpr int64_t kReadAhead = 8 * kPageBytes;
  // Beside those of a band.
  static constexpr int64_t kPagesInMemory = 24;

  Spool(int64_t size, SpillFolder spill_folder)
      : size_(size),
        spill_folder_(std::move(spill_folder)),
        held_(spill_folder_.buffers()),
        spilled_(spill_folder_.budget()) {}

  // What goes to disk, at the least, of this many bytes that are all kept.
  static int64_t bytes_beyond_memory(int64_t bytes) {
    return std::max<int64_t>(bytes - (kPagesInMemory * kPageBytes), 0);
  }

  int64_t size() const override { return size_; }
  void read(int64_t offset, std::span<std::byte> to) override;
  void write(int64_t offset, std::span<const std::byte> from) override;
  int64_t bytes_written_to_disk() const override;
  Pipe* pipe() override { return this; }

  bool is_readable(int64_t end, const Wake& wake) override;
  void discard_before(int64_t offset) override;
  void expect_band(int64_t bytes) override;
  void expect_to_keep_all() override { spill_folder_.require_room(bytes_beyond_memory(size_)); }
  bool is_writable(const Wake& wake) override;
  void wait_until_writable() override;
  void publish(int64_t end) override;
  void abort(const Error& error) override;

 private:
  using Lock = std::unique_lock<std::mutex>;

  bool has_room() const { return published_ - kReadAhead < std::max(wanted_, discarded_); }
  void check() const;
  // Calls the wakes that are due, without the lock.
  void announce(Lock& lock);
  // Calls `function(page, start, length)` for each page's part of the range.
  template <class Function>
  static void for_each_page(int64_t offset, size_t length, const Function& function);

  const int64_t size_;
  const SpillFolder spill_folder_;
  Claim held_;
  Claim spilled_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  // One that is written but empty here lies in the file, at its own offset.
  std::map<int64_t, std::vector<std::byte>> pages_;
  int64_t pages_in_memory_ = 0;
  int64_t band_pages_ = 0;
  std::shared_ptr<FileBytes> file_;
  int64_t published_ = 0;
  int64_t wanted_ = 0;
  int64_t discarded_ = 0;
  Wake wake_reader_;
  Wake wake_writer_;
  std::optional<Error> failure_;
};

}  // namespace convserve

#pragma once

#include "imaging/codec.h"
#include "imaging/file_cursor.h"

namespace convserve {

// A position in a file that is being written, for the callbacks of codec libraries. It gathers
// their small writes into chunks.
class FileTarget : public HeldFailure {
 public:
  explicit FileTarget(const FileWriter& write) : write_(write) {}

  int64_t size() const { return size_; }
  // As write(), read() and lseek(). Only what was written while `remembers` can be read back.
  int64_t write(const void* from, int64_t count) noexcept;
  int64_t read(void* to, int64_t count) noexcept;
  int64_t seek(int64_t offset, int whence) noexcept;
  void flush();

  bool remembers = false;

 private:
  const FileWriter& write_;
  std::string pending_;
  int64_t pending_start_ = 0;
  int64_t position_ = 0;
  int64_t size_ = 0;
  // By offset, oldest first.
  std::vector<std::pair<int64_t, std::string>> remembered_;
};

}  // namespace convserve

#pragma once

#include "imaging/encode.h"
#include "imaging/file_cursor.h"

namespace convserve {

// The end of a file that is being written, for the callbacks of codec libraries. It gathers their
// small writes into chunks.
class FileTarget : public HeldFailure {
 public:
  explicit FileTarget(const FileWriter& write) : write_(write) {}

  // As write().
  int64_t write(const void* from, int64_t count) noexcept;
  void flush();

 private:
  const FileWriter& write_;
  std::string pending_;
  int64_t flushed_ = 0;
};

}  // namespace convserve

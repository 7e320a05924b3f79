#pragma once

#include <filesystem>
#include <memory>

#include "io/file_bytes.h"

namespace convserve {

// A file that gets its name only once it is complete, so that a failure or a signal leaves nothing
// partial and spoils no older one.
class ResultFile {
 public:
  explicit ResultFile(std::filesystem::path path);
  ResultFile(const ResultFile&) = delete;
  ResultFile& operator=(const ResultFile&) = delete;
  ~ResultFile();

  const std::shared_ptr<FileBytes>& bytes() const { return bytes_; }
  // Refuses a result that the disk cannot hold, and warns of one that must compress well to fit.
  void require_room(int64_t bytes, bool is_compressed) const;
  // Once it returns, the file and its name are on the disk.
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_;
  bool is_unnamed_ = true;
  std::shared_ptr<FileBytes> bytes_;
};

}  // namespace convserve

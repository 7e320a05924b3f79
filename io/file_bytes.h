#pragma once

#include <atomic>
#include <filesystem>
#include <string>

#include "io/byte_buffer.h"

namespace convserve {

// A file, read and written in place and never mapped, so that it adds nothing to the process's
// memory.
class FileBytes : public ByteBuffer {
 public:
  // Takes over the descriptor. `name` is for messages.
  FileBytes(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  FileBytes(const FileBytes&) = delete;
  FileBytes& operator=(const FileBytes&) = delete;
  ~FileBytes() override;

  static std::shared_ptr<FileBytes> open(const std::filesystem::path& file);

  int64_t size() const override;
  void read(int64_t offset, std::span<std::byte> to) override;
  void write(int64_t offset, std::span<const std::byte> from) override;
  int64_t bytes_written_to_disk() const override { return written_; }

  // Gives back the disk's room, where the file system can.
  void free(Interval bytes) const;
  int descriptor() const { return descriptor_; }
  // Empty unless open() was given it.
  const std::filesystem::path& path() const { return path_; }

 private:
  int descriptor_;
  std::string name_;
  std::filesystem::path path_;
  std::atomic<int64_t> written_ = 0;
};

}  // namespace convserve

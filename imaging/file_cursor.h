#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <string>

#include "io/byte_buffer.h"

namespace convserve {

// Carries an exception round a C library, which must not see it.
class HeldFailure {
 public:
  // Returns -1 if `work` throws.
  template <class Work>
  int64_t guard(const Work& work) noexcept {
    try {
      return work();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
      return -1;
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::exception_ptr failure_;
};

// For a decoder that may seek backwards. Refuses a stream that there is no room to keep.
inline void expect_to_read_again(ByteBuffer& file) {
  if (Pipe* pipe = file.pipe()) pipe->expect_to_keep_all();
}

// Its first bytes, or all of a shorter file.
inline std::string start_of(ByteBuffer& file, int64_t length) {
  std::string start(std::min(file.size(), length), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

// As lseek() moves.
int64_t seek_to(int64_t offset, int whence, int64_t position, int64_t size);

// A position in a file, for the read and seek callbacks of codec libraries.
class FileCursor : public HeldFailure {
 public:
  explicit FileCursor(std::shared_ptr<ByteBuffer> file)
      : file_(std::move(file)), size_(file_->size()) {}

  int64_t size() const { return size_; }
  int64_t position() const { return position_; }
  // Whether any read has asked for more than the file has.
  bool has_passed_the_end() const { return has_passed_the_end_; }

  // As read() and lseek().
  int64_t read(void* to, int64_t count) noexcept;
  int64_t seek(int64_t offset, int whence) noexcept;

 private:
  std::shared_ptr<ByteBuffer> file_;
  int64_t size_;
  int64_t position_ = 0;
  bool has_passed_the_end_ = false;
};

}  // namespace convserve

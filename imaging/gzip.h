#pragma once

#include <string>

#include "io/byte_buffer.h"
#include "io/zlib_streams.h"

namespace convserve {

bool is_gzip(ByteBuffer& file);

// Reads a gzip file's contents from start to end, through all of its members.
class GzipReader {
 public:
  explicit GzipReader(ByteBuffer& file) : file_(file) {}

  // It gives fewer only at the end, where it has checked the checksum.
  std::string read(int64_t count);

 private:
  bool refill();

  ByteBuffer& file_;
  int64_t position_ = 0;
  std::string input_;
  std::string_view unread_;
  Inflater inflater_{Wrapper::Gzip};
};

}  // namespace convserve

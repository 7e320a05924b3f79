#pragma once

#include <zlib.h>

#include <functional>
#include <string>

#include "io/byte_buffer.h"

namespace convserve {

bool is_gzip(ByteBuffer& file);

// Reads a gzip file's contents from start to end, through all of its members.
class GzipReader {
 public:
  explicit GzipReader(ByteBuffer& file);
  GzipReader(const GzipReader&) = delete;
  GzipReader& operator=(const GzipReader&) = delete;
  ~GzipReader() { inflateEnd(&stream_); }

  // It gives fewer only at the end, where it has checked the checksum.
  std::string read(int64_t count);

 private:
  bool refill();

  ByteBuffer& file_;
  int64_t position_ = 0;
  std::string input_;
  z_stream stream_{};
  bool is_between_members_ = false;
};

class GzipWriter {
 public:
  explicit GzipWriter(std::function<void(std::string_view)> append);
  GzipWriter(const GzipWriter&) = delete;
  GzipWriter& operator=(const GzipWriter&) = delete;
  ~GzipWriter() { deflateEnd(&stream_); }

  void write(std::string_view bytes) { compress(bytes, Z_NO_FLUSH); }
  void finish() { compress({}, Z_FINISH); }

 private:
  void compress(std::string_view bytes, int flush);

  std::function<void(std::string_view)> append_;
  z_stream stream_{};
};

}  // namespace convserve

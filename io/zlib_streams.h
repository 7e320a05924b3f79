#pragma once

#include <zlib.h>

#include <cstdint>
#include <expected>
#include <functional>
#include <span>
#include <string>

namespace convserve {

// What surrounds the compressed bytes. zlib takes these as part of its window's size.
enum class Wrapper : uint8_t { Zlib = 0, Gzip = 16, Either = 32 };

// Decompresses one member after another, as a gzip file may have several.
class Inflater {
 public:
  explicit Inflater(Wrapper wrapper);
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  // Takes what it can off the input. Returns how much of the output it filled, or what is damaged.
  std::expected<size_t, std::string> step(std::string_view& input, std::span<char> output);
  // All that it was given has passed its checksum.
  bool is_between_members() const { return is_between_members_; }

 private:
  z_stream stream_{};
  bool is_between_members_ = true;
};

class Deflater {
 public:
  Deflater(Wrapper wrapper, std::function<void(std::string_view)> append);
  Deflater(const Deflater&) = delete;
  Deflater& operator=(const Deflater&) = delete;
  ~Deflater() { deflateEnd(&stream_); }

  void write(std::string_view bytes) { compress(bytes, Z_NO_FLUSH); }
  void finish() { compress({}, Z_FINISH); }

 private:
  void compress(std::string_view bytes, int flush);

  std::function<void(std::string_view)> append_;
  z_stream stream_{};
};

}  // namespace convserve

#include "imaging/gzip.h"

#include <algorithm>

#include "base/error.h"
#include "imaging/decoder.h"
#include "imaging/file_cursor.h"

namespace convserve {
namespace {

constexpr int kGzipWindow = 16 + MAX_WBITS;
constexpr int64_t kGzipPiece = 1 << 18;

Bytef* as_zlibs(const char* bytes) { return reinterpret_cast<Bytef*>(const_cast<char*>(bytes)); }

}  // namespace

bool is_gzip(ByteBuffer& file) { return start_of(file, 2) == "\x1f\x8b"; }

GzipReader::GzipReader(ByteBuffer& file) : file_(file) {
  if (inflateInit2(&stream_, kGzipWindow) != Z_OK) throw std::bad_alloc();
}

bool GzipReader::refill() {
  if (stream_.avail_in > 0) return true;
  input_.resize(std::min(kGzipPiece, file_.size() - position_));
  file_.read(position_, std::as_writable_bytes(std::span(input_)));
  position_ += std::ssize(input_);
  stream_.next_in = as_zlibs(input_.data());
  stream_.avail_in = input_.size();
  return !input_.empty();
}

std::string GzipReader::read(int64_t count) {
  std::string contents(count, '\0');
  stream_.next_out = as_zlibs(contents.data());
  stream_.avail_out = count;
  while (stream_.avail_out > 0) {
    const bool has_input = refill();
    // Some writers pad the last member with zeros.
    if (is_between_members_ && (!has_input || *stream_.next_in == 0)) break;
    if (std::exchange(is_between_members_, false)) inflateReset(&stream_);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    is_between_members_ = status == Z_STREAM_END;
    if (status != Z_OK && !is_between_members_)
      reject_damaged(text("gzip: {}", stream_.msg != nullptr ? stream_.msg : "it ends too soon"));
  }
  contents.resize(count - stream_.avail_out);
  return contents;
}

GzipWriter::GzipWriter(std::function<void(std::string_view)> append) : append_(std::move(append)) {
  constexpr int kMemoryLevel = 8;
  if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
}

void GzipWriter::compress(std::string_view bytes, int flush) {
  std::string output(kGzipPiece, '\0');
  stream_.next_in = as_zlibs(bytes.begin());
  stream_.avail_in = bytes.size();
  do {
    stream_.next_out = as_zlibs(output.data());
    stream_.avail_out = output.size();
    deflate(&stream_, flush);
    if (stream_.avail_out < output.size())
      append_({output.data(), output.size() - stream_.avail_out});
  } while (stream_.avail_out == 0);
}

}  // namespace convserve

#include "io/zlib_streams.h"

#include <utility>

namespace convserve {
namespace {

void point_at(z_stream& stream, std::string_view input, std::span<char> output) {
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.begin()));
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  stream.avail_out = output.size();
}

}  // namespace

Inflater::Inflater(Wrapper wrapper) {
  if (inflateInit2(&stream_, MAX_WBITS + std::to_underlying(wrapper)) != Z_OK)
    throw std::bad_alloc();
}

std::expected<size_t, std::string> Inflater::step(std::string_view& input, std::span<char> output) {
  if (is_between_members_) inflateReset(&stream_);
  point_at(stream_, input, output);
  const int status = inflate(&stream_, Z_NO_FLUSH);
  is_between_members_ = status == Z_STREAM_END;
  if (!is_between_members_ && status != Z_OK && status != Z_BUF_ERROR)
    return std::unexpected(stream_.msg != nullptr ? stream_.msg : zError(status));
  input.remove_prefix(input.size() - stream_.avail_in);
  return output.size() - stream_.avail_out;
}

Deflater::Deflater(Wrapper wrapper, std::function<void(std::string_view)> append)
    : append_(std::move(append)) {
  constexpr int kMemoryLevel = 8;
  if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + std::to_underlying(wrapper),
                   kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
}

void Deflater::compress(std::string_view bytes, int flush) {
  std::string output(64 << 10, '\0');
  do {
    point_at(stream_, bytes, output);
    deflate(&stream_, flush);
    bytes.remove_prefix(bytes.size() - stream_.avail_in);
    if (stream_.avail_out < output.size())
      append_({output.data(), output.size() - stream_.avail_out});
  } while (stream_.avail_out == 0);
}

}  // namespace convserve

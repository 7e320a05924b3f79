#include "server/http/content_coding.h"

#define ZLIB_CONST
#include <zlib.h>

#include <charconv>
#include <ranges>

#include "base/text.h"

namespace convserve {
namespace {

constexpr int kGzipWrapper = 16;
constexpr int kEitherWrapper = 32;

// Runs `step` over the input until it has nothing more to give, and returns its last status.
int pump(z_stream& stream, std::string_view input, const std::function<int()>& step,
         const std::function<void(std::string_view)>& sink) {
  std::string output(64 << 10, '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = static_cast<uInt>(input.size());
  while (true) {
    stream.next_out = reinterpret_cast<Bytef*>(output.data());
    stream.avail_out = static_cast<uInt>(output.size());
    const int status = step();
    sink(std::string_view(output).substr(0, output.size() - stream.avail_out));
    if (status != Z_OK || (stream.avail_in == 0 && stream.avail_out > 0)) return status;
  }
}

class Decompressor : public Handler {
 public:
  Decompressor(std::shared_ptr<Handler> handler, int64_t limit)
      : handler_(std::move(handler)), limit_(limit) {
    if (inflateInit2(&stream_, MAX_WBITS + kEitherWrapper) != Z_OK) throw std::bad_alloc();
  }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor() override { inflateEnd(&stream_); }

  bool wants_body() override { return handler_->wants_body(); }

  // A gzip file may be several, one after another.
  void take(std::string_view bytes) override {
    for (; !bytes.empty(); bytes.remove_prefix(bytes.size() - stream_.avail_in)) {
      if (has_ended_) inflateReset(&stream_);
      const int status = pump(
          stream_, bytes, [&] { return inflate(&stream_, Z_NO_FLUSH); },
          std::bind_front(&Decompressor::pass_on, this));
      has_ended_ = status == Z_STREAM_END;
      if (!has_ended_ && status != Z_OK && status != Z_BUF_ERROR)
        reject("the body cannot be decompressed: {}", stream_.msg ? stream_.msg : zError(status));
    }
  }

  void end_body() override {
    if (!has_ended_) reject("the compressed body is cut short");
    handler_->end_body();
  }

  std::optional<HttpReply> reply() override { return handler_->reply(); }
  void close() override { handler_->close(); }

 private:
  void pass_on(std::string_view bytes) {
    passed_ += std::ssize(bytes);
    if (passed_ > limit_) {
      fail(Code::ResourceExhausted,
           "decompressed, the body is past the limit of {} (--http-max-input-size)",
           format_bytes(limit_));
    }
    handler_->take(bytes);
  }

  std::shared_ptr<Handler> handler_;
  int64_t limit_;
  z_stream stream_{};
  int64_t passed_ = 0;
  bool has_ended_ = true;
};

// The one with the highest quality, and of those the first.
std::string preferred_coding(std::string_view accepted) {
  std::string best = "identity";
  double best_quality = 0;
  for (const auto part : std::views::split(accepted, ',')) {
    const std::string entry = lower_case(std::string_view(part));
    const std::string_view coding = trimmed(std::string_view(entry).substr(0, entry.find(';')));
    double quality = 1;
    if (const size_t at = entry.find("q="); at != std::string::npos)
      std::from_chars(&entry[at + 2], entry.data() + entry.size(), quality);
    if ((coding != "gzip" && coding != "deflate" && coding != "identity") ||
        !(quality > best_quality))
      continue;
    best = coding;
    best_quality = quality;
  }
  return best;
}

}  // namespace

bool is_compressed(const HttpRequest& request) {
  const std::string coding = lower_case(request.header("content-encoding"));
  if (coding.empty() || coding == "identity") return false;
  if (coding == "gzip" || coding == "deflate") return true;
  fail(Code::Unimplemented, "the Content-Encoding must be gzip or deflate, not {}",
       in_quotes(coding));
}

std::shared_ptr<Handler> decompressing(std::shared_ptr<Handler> handler, int64_t limit) {
  return std::make_shared<Decompressor>(std::move(handler), limit);
}

void compress_as_accepted(std::string_view accept_encoding, HttpReply& reply) {
  const std::string coding = preferred_coding(accept_encoding);
  if (coding == "identity") return;
  z_stream stream{};
  constexpr int kMemoryLevel = 8;
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                   MAX_WBITS + (coding == "gzip" ? kGzipWrapper : 0), kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> closer(&stream, deflateEnd);
  std::string compressed;
  const auto append = [&](std::string_view bytes) { compressed += bytes; };
  for (std::string& part : reply.parts)
    pump(stream, std::exchange(part, {}), [&] { return deflate(&stream, Z_NO_FLUSH); }, append);
  pump(stream, {}, [&] { return deflate(&stream, Z_FINISH); }, append);
  reply.parts.resize(1);
  reply.parts[0] = std::move(compressed);
  reply.headers["Content-Encoding"] = coding;
}

}  // namespace convserve

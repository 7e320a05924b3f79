#include "server/http/content_coding.h"

#include <charconv>
#include <ranges>

#include "base/text.h"
#include "io/zlib_streams.h"

namespace convserve {
namespace {

class Decompressor : public Handler {
 public:
  Decompressor(std::shared_ptr<Handler> handler, int64_t limit)
      : handler_(std::move(handler)), limit_(limit) {}

  bool wants_body() override { return handler_->wants_body(); }

  void take(std::string_view bytes) override {
    std::string output(64 << 10, '\0');
    for (bool has_more = !bytes.empty(); has_more;) {
      const std::expected<size_t, std::string> filled = inflater_.step(bytes, output);
      if (!filled) reject("the body cannot be decompressed: {}", filled.error());
      pass_on({output.data(), *filled});
      has_more = !bytes.empty() || (*filled == output.size() && !inflater_.is_between_members());
    }
  }

  void end_body() override {
    if (!inflater_.is_between_members()) reject("the compressed body is cut short");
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
  Inflater inflater_{Wrapper::Either};
  int64_t passed_ = 0;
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
  std::string compressed;
  Deflater deflater(coding == "gzip" ? Wrapper::Gzip : Wrapper::Zlib,
                    [&](std::string_view bytes) { compressed += bytes; });
  for (std::string& part : reply.parts) deflater.write(std::exchange(part, {}));
  deflater.finish();
  reply.parts.resize(1);
  reply.parts[0] = std::move(compressed);
  reply.headers["Content-Encoding"] = coding;
}

}  // namespace convserve

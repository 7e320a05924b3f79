#include "server/http/wire.h"

#include <glib.h>

#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/http/parser.hpp>

#include "base/text.h"

namespace convserve {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;

// NOLINTBEGIN(readability-identifier-naming): Beast looks for these names.
struct ForwardedBody {
  using value_type = std::function<void(std::string_view)>;

  struct reader {
    template <class Head>
    reader(Head& /*head*/, value_type& to) : sink(to) {}

    static void init(const boost::optional<uint64_t>& /*size*/, error_code& /*error*/) {}
    static void finish(error_code& /*error*/) {}
    size_t put(boost::asio::const_buffer bytes, error_code& /*error*/) const {
      sink({static_cast<const char*>(bytes.data()), bytes.size()});
      return bytes.size();
    }

    value_type& sink;
  };
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

struct RequestParser::State : http::request_parser<ForwardedBody> {};

RequestParser::RequestParser() : state_(std::make_unique<State>()) {
  state_->header_limit(kLongestHead);
  // Each handler has its own.
  state_->body_limit(INT64_MAX);
}

RequestParser::~RequestParser() = default;

size_t RequestParser::take(std::string_view bytes) {
  size_t used = 0;
  while (used < bytes.size() && !is_done() && (!has_head() || state_->get().body())) {
    error_code error;
    used += state_->put(boost::asio::buffer(bytes.substr(used)), error);
    if (error == http::error::need_more) break;
    if (error == http::error::header_limit) {
      throw HttpError(
          431, {Code::ResourceExhausted,
                text("the request's header is past the limit of {}", format_bytes(kLongestHead))});
    }
    if (error) reject("this is not an HTTP/1.1 request: {}", error.message());
  }
  return used;
}

bool RequestParser::has_head() const { return state_->is_header_done(); }

HttpRequest RequestParser::head() const {
  const auto& head = state_->get();
  const std::string target(head.target());
  const size_t mark = std::min(target.find('?'), target.size());
  HttpRequest request{.method = head.method_string(),
                      .path = target.substr(0, mark),
                      .query = target.substr(std::min(mark + 1, target.size()))};
  for (const auto& field : head) {
    const auto [entry, is_new] = request.headers.try_emplace(lower_case(field.name_string()));
    entry->second.append(is_new ? "" : ", ").append(field.value());
  }
  if (request.headers.contains("transfer-encoding")) {
    if (lower_case(request.header("transfer-encoding")) != "chunked" || !state_->chunked())
      fail(Code::Unimplemented, "the only Transfer-Encoding is chunked");
  } else {
    request.body_size = state_->content_length().value_or(0);
  }
  return request;
}

void RequestParser::send_body_to(std::function<void(std::string_view)> sink) {
  state_->get().body() = std::move(sink);
}

bool RequestParser::is_done() const { return state_->is_done(); }

// Beast may take an unknown Transfer-Encoding to mean that there is no body.
bool RequestParser::keeps_alive() const {
  return state_->keep_alive() &&
         (state_->chunked() || !state_->get().contains(http::field::transfer_encoding));
}

std::string format_head(const HttpReply& reply, bool stays_open) {
  std::string head =
      text("HTTP/1.1 {} {}\r\nContent-Length: {}\r\nConnection: {}\r\n", reply.status,
           std::string_view(http::obsolete_reason(http::int_to_status(reply.status))), reply.size(),
           stays_open ? "keep-alive" : "close");
  for (const auto& [name, value] : reply.headers) head += text("{}: {}\r\n", name, value);
  return head + "\r\n";
}

std::string percent_decoded(std::string_view encoded) {
  const std::unique_ptr<char, decltype(&g_free)> decoded(
      g_uri_unescape_string(std::string(encoded).c_str(), nullptr), g_free);
  if (!decoded || g_utf8_validate(decoded.get(), -1, nullptr) == 0)
    reject("{} is not percent-encoded UTF-8", in_quotes(encoded));
  return decoded.get();
}

}  // namespace convserve

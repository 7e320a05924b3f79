#include "server/http/connection.h"

#include <poll.h>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/cancel_after.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/core/flat_buffer.hpp>

#include "base/text.h"
#include "server/http/wire.h"

namespace convserve {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using asio::ip::tcp;
using std::chrono::seconds;

// For a handshake, a header, and the first bytes of a body.
constexpr seconds kPatience(10);
constexpr size_t kBufferBytes = 64 << 10;

// There is no one left to answer.
struct ClientGone : std::exception {};

// How long a client may yet keep the server waiting. Each KiB that it moves earns it a second.
class Allowance {
 public:
  Allowance(Clock::duration first, Clock::duration most)
      : left_(std::min(first, most)), most_(most) {}

  Clock::duration left() const { return left_; }
  void record(size_t bytes, Clock::duration waited) {
    const Clock::duration earned = Clock::duration(seconds(1)) / 1024 * bytes;
    left_ = std::clamp(left_ - waited + earned, Clock::duration::zero(), most_);
  }

 private:
  Clock::duration left_;
  Clock::duration most_;
};

class AsioConnection : public HttpConnection, public std::enable_shared_from_this<AsioConnection> {
 public:
  AsioConnection(tcp::socket socket, const Router& router, std::shared_ptr<void> place)
      : place_(std::move(place)),
        router_(router),
        stall_timeout_(router.service().options.stall_timeout_seconds),
        socket_(std::move(socket)),
        executor_(socket_.get_executor()),
        news_(executor_) {}

  void begin() {
    asio::co_spawn(executor_, serve(), [self = shared_from_this()](const std::exception_ptr&) {});
  }

  Clock::time_point idle_since() const override {
    return is_draining_ ? Clock::time_point::max() : idle_since_.load();
  }

  void drain() override {
    is_draining_ = true;
    on_own_thread([this] {
      if (idle_since_.load() != Clock::time_point::max()) close();
    });
  }

  void abort() override {
    on_own_thread([this] { close(); });
  }

 private:
  template <class Work>
  void on_own_thread(Work work) {
    asio::post(executor_, [self = shared_from_this(), work] { work(); });
  }

  void close() {
    boost::system::error_code ignored;
    std::ignore = socket_.close(ignored);
    news_.cancel();
  }

  // False if nothing came in time.
  awaitable<bool> fill(Clock::duration patience) {
    if (buffer_.size() == kBufferBytes) reject("a chunk's header or trailer is too long");
    const asio::mutable_buffer room = buffer_.prepare(kBufferBytes - buffer_.size());
    const auto token = asio::cancel_after(patience, asio::as_tuple(asio::use_awaitable));
    const auto [error, count] =
        co_await (tls_ ? tls_->async_read_some(room, token) : socket_.async_read_some(room, token));
    if (error == asio::error::operation_aborted && socket_.is_open()) co_return false;
    if (error) throw ClientGone();
    buffer_.commit(count);
    co_return true;
  }

  awaitable<void> send(std::vector<asio::const_buffer> pieces, Allowance* allowance) {
    boost::beast::buffers_suffix rest(pieces);
    while (asio::buffer_size(rest) > 0) {
      const Clock::time_point began = Clock::now();
      const auto token = asio::cancel_after(allowance->left(), asio::as_tuple(asio::use_awaitable));
      const auto [error, count] = co_await (tls_ ? tls_->async_write_some(rest, token)
                                                 : socket_.async_write_some(rest, token));
      if (error) throw ClientGone();
      allowance->record(count, Clock::now() - began);
      rest.consume(count);
    }
  }

  awaitable<void> send(std::string head, const HttpReply* body) {
    Allowance allowance(stall_timeout_, stall_timeout_);
    std::vector<asio::const_buffer> pieces = {asio::buffer(head)};
    for (size_t i = 0; body != nullptr && i < body->parts.size(); ++i)
      pieces.push_back(asio::buffer(body->parts[i]));
    co_await send(std::move(pieces), &allowance);
    const int64_t size = body != nullptr && body->file ? body->file->size() : 0;
    std::vector<std::byte> piece;
    for (int64_t offset = 0; offset < size; offset += std::ssize(piece)) {
      piece.resize(std::min<int64_t>(kBufferBytes, size - offset));
      body->file->read(offset, piece);
      co_await send(std::vector<asio::const_buffer>(1, asio::buffer(piece)), &allowance);
    }
  }

  // Returns when the handler has woken it, or sooner.
  awaitable<void> wait_for_handler() {
    news_.expires_after(std::chrono::milliseconds(100));
    const auto [was_woken] = co_await news_.async_wait(asio::as_tuple);
    pollfd peer{.fd = socket_.native_handle(), .events = POLLRDHUP};
    if (!socket_.is_open() || (!was_woken && poll(&peer, 1, 0) > 0)) throw ClientGone();
  }

  std::string_view buffered() const {
    return {static_cast<const char*>(buffer_.data().data()), buffer_.size()};
  }

  awaitable<void> read_head(RequestParser* parser) {
    const Clock::time_point deadline = Clock::now() + std::min(kPatience, stall_timeout_);
    while (buffer_.consume(parser->take(buffered())), !parser->has_head()) {
      if (!co_await fill(deadline - Clock::now()))
        fail(Code::DeadlineExceeded, "the request's header took too long to come");
    }
  }

  awaitable<void> read_body(RequestParser* parser, Handler* handler) {
    Allowance allowance(kPatience, stall_timeout_);
    parser->send_body_to(std::bind_front(&Handler::take, handler));
    while (buffer_.consume(parser->take(buffered())), !parser->is_done()) {
      while (!handler->wants_body()) co_await wait_for_handler();
      const size_t before = buffer_.size();
      const Clock::time_point began = Clock::now();
      if (!co_await fill(allowance.left()))
        fail(Code::DeadlineExceeded, "the request's body stopped, or came at under 1 KiB a second");
      allowance.record(buffer_.size() - before, Clock::now() - began);
    }
    handler->end_body();
  }

  awaitable<HttpReply> handle(RequestParser* parser, HttpRequest* request) {
    request->wake = [weak = weak_from_this()] {
      if (const auto self = weak.lock())
        self->on_own_thread([&news = self->news_] { news.cancel(); });
    };
    const std::shared_ptr<Handler> handler = router_.open(*request);
    const std::shared_ptr<Handler> closer(handler.get(), std::mem_fn(&Handler::close));
    if (lower_case(request->header("expect")) == "100-continue" && !parser->is_done())
      co_await send(std::string("HTTP/1.1 100 Continue\r\n\r\n"), nullptr);
    co_await read_body(parser, handler.get());
    std::optional<HttpReply> reply;
    while (!(reply = handler->reply())) co_await wait_for_handler();
    co_return std::move(*reply);
  }

  // False if it was the connection's last.
  awaitable<bool> answer_request() {
    RequestParser parser;
    HttpRequest request;
    HttpReply reply;
    try {
      co_await read_head(&parser);
      request = parser.head();
      reply = co_await handle(&parser, &request);
    } catch (const ClientGone&) {
      throw;
    } catch (const Error& error) {
      reply = HttpReply::of_error(error);
    } catch (const std::exception& exception) {
      reply = HttpReply::of_error(Error::from(exception));
    }
    router_.add_headers(request, reply);
    const std::chrono::milliseconds max_age(
        router_.service().options.max_connection_age_milliseconds);
    const bool is_too_old = max_age.count() > 0 && Clock::now() - opened_ > max_age;
    const bool stays_open =
        parser.is_done() && parser.keeps_alive() && !is_draining_ && !is_too_old;
    co_await send(format_head(reply, stays_open), request.method == "HEAD" ? nullptr : &reply);
    reply = {};
    if (!parser.is_done()) co_await discard_rest();
    co_return stays_open;
  }

  // Closing with bytes unread would reset the connection, and a client that reads only when it has
  // sent everything would never see why it was refused.
  awaitable<void> discard_rest() {
    constexpr seconds kLongestPause(2);
    const Clock::time_point deadline = Clock::now() + seconds(30);
    if (!tls_) socket_.shutdown(tcp::socket::shutdown_send);
    while (Clock::now() < deadline && !is_draining_) {
      buffer_.clear();
      if (!co_await fill(kLongestPause)) break;
    }
  }

  awaitable<void> serve() {
    socket_.set_option(tcp::no_delay(true));
    if (const std::optional<Certificates>& certificates = router_.service().certificates) {
      SSL* session = SSL_new(certificates->identity().context.get());
      if (session == nullptr) co_return;
      tls_ = std::make_unique<asio::ssl::stream<tcp::socket&>>(socket_, session);
      co_await tls_->async_handshake(asio::ssl::stream_base::server, asio::cancel_after(kPatience));
    }
    for (seconds patience = kPatience;; patience = stall_timeout_) {
      if (buffer_.size() == 0 && !co_await fill(patience)) break;
      idle_since_ = Clock::time_point::max();
      if (!co_await answer_request() || is_draining_) break;
      idle_since_ = Clock::now();
    }
    if (tls_) co_await tls_->async_shutdown(asio::cancel_after(seconds(1)));
  }

  // First, so that the server does not go while anything below remains.
  const std::shared_ptr<void> place_;
  const Router& router_;
  const seconds stall_timeout_;
  const Clock::time_point opened_ = Clock::now();
  tcp::socket socket_;
  const asio::any_io_executor executor_;
  std::unique_ptr<asio::ssl::stream<tcp::socket&>> tls_;
  // Cancelled to wake it.
  asio::steady_timer news_;
  boost::beast::flat_buffer buffer_{kBufferBytes};
  std::atomic<Clock::time_point> idle_since_ = opened_;
  std::atomic<bool> is_draining_ = false;
};

}  // namespace

std::shared_ptr<HttpConnection> HttpConnection::start(tcp::socket socket, const Router& router,
                                                      std::shared_ptr<void> place) {
  auto connection = std::make_shared<AsioConnection>(std::move(socket), router, std::move(place));
  connection->begin();
  return connection;
}

void refuse_connection(tcp::socket& socket, const Service& service, const Error& reason) {
  if (service.certificates) return;
  const HttpReply reply = HttpReply::of_error(reason);
  const std::string bytes = format_head(reply, /*stays_open=*/false) + reply.parts.front();
  ::send(socket.native_handle(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace convserve

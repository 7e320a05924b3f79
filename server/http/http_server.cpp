#include "server/http/http_server.h"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>

#include "server/http/connection.h"

namespace convserve {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

// They never wait, but they parse JSON and compress, and health checks must be answered meanwhile.
constexpr int kThreads = 8;

// A thread with connections of its own. Threads that shared them would wake one another at every
// step.
struct Lane {
  std::atomic<int> connections = 0;
  asio::io_context context{1};
  std::jthread thread;
  // After the thread, so that it lets that end.
  asio::executor_work_guard<asio::io_context::executor_type> work = asio::make_work_guard(context);
};

// One for each of the host's addresses that can be had, all on the port of the first.
std::list<tcp::acceptor> listen(const asio::any_io_executor& executor, const HttpOptions& options) {
  const std::string& host = options.host;
  boost::system::error_code error;
  const auto addresses = tcp::resolver(executor).resolve(
      host.starts_with('[') ? host.substr(1, host.size() - 2) : host, "0",
      tcp::resolver::numeric_service, error);
  std::list<tcp::acceptor> acceptors;
  auto port = static_cast<uint16_t>(options.port);
  for (const auto& address : addresses) {
    try {
      acceptors.emplace_back(executor, tcp::endpoint(address.endpoint().address(), port));
      port = acceptors.front().local_endpoint().port();
    } catch (const boost::system::system_error& failure) {
      error = failure.code();
    }
  }
  if (acceptors.empty() || (error == asio::error::address_in_use && options.port != 0)) {
    fail(Code::Unavailable, "cannot listen on port {} of {} for HTTP: {}; set --http-port",
         options.port, host, error.message());
  }
  return acceptors;
}

}  // namespace

struct HttpServer::State {
  State(Service& shared, const HttpOptions& settings)
      : options(settings),
        acceptors(listen(accepting, options)),
        port(acceptors.front().local_endpoint().port()),
        router(shared, options, acceptors.front().local_endpoint().address().is_loopback()) {}

  std::vector<std::shared_ptr<HttpConnection>> open_connections() {
    std::vector<std::shared_ptr<HttpConnection>> open;
    const std::scoped_lock lock(mutex);
    for (const std::weak_ptr<HttpConnection>& entry : connections) {
      if (auto connection = entry.lock()) open.push_back(std::move(connection));
    }
    return open;
  }

  // At the limit, the connection that has been idle for longest gives way.
  bool make_room() {
    if (const std::scoped_lock lock(mutex); connections.size() < options.max_connections)
      return true;
    const auto open = open_connections();
    const auto oldest = std::ranges::min_element(open, {}, &HttpConnection::idle_since);
    if (oldest == open.end()) return true;
    if ((*oldest)->idle_since() == Clock::time_point::max()) return false;
    (*oldest)->drain();
    return true;
  }

  void start(tcp::socket socket, Lane& lane) {
    if (!make_room()) {
      refuse_connection(socket, router.service(),
                        {Code::Unavailable,
                         text("{} connections are busy; try again, or raise --http-max-connections",
                              options.max_connections)});
      return;
    }
    std::unique_lock lock(mutex);
    const auto entry = connections.emplace(connections.end());
    lock.unlock();
    ++lane.connections;
    const std::shared_ptr<void> place(this, [entry, &lane](State* self) {
      --lane.connections;
      const std::scoped_lock leaving(self->mutex);
      self->connections.erase(entry);
      self->emptied.notify_all();
    });
    const auto connection = HttpConnection::start(std::move(socket), router, place);
    const std::scoped_lock listing(mutex);
    *entry = connection;
  }

  asio::awaitable<void> accept(tcp::acceptor* acceptor) {
    while (acceptor->is_open()) {
      Lane& lane = *std::ranges::min_element(
          lanes, {}, [](const Lane& one) { return one.connections.load(); });
      tcp::socket socket(lane.context);
      const auto [error] = co_await acceptor->async_accept(socket, asio::as_tuple);
      if (!acceptor->is_open()) break;
      if (!error) {
        start(std::move(socket), lane);
      } else {
        // Probably out of descriptors, which connections give back as they end.
        asio::steady_timer pause(accepting, std::chrono::milliseconds(50));
        co_await pause.async_wait();
      }
    }
  }

  const HttpOptions options;
  std::mutex mutex;
  std::condition_variable emptied;
  std::list<std::weak_ptr<HttpConnection>> connections;
  std::array<Lane, kThreads> lanes;
  asio::io_context context{1};
  asio::any_io_executor accepting = context.get_executor();
  std::list<tcp::acceptor> acceptors;
  const int port;
  const Router router;
  // It ends when the acceptors are closed.
  std::jthread thread;
};

HttpServer::HttpServer(Service& service, const HttpOptions& options)
    : state_(std::make_unique<State>(service, options)) {
  for (tcp::acceptor& acceptor : state_->acceptors)
    asio::co_spawn(state_->accepting, state_->accept(&acceptor), asio::detached);
  for (Lane& lane : state_->lanes) lane.thread = std::jthread([&lane] { lane.context.run(); });
  state_->thread = std::jthread([&context = state_->context] { context.run(); });
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if posting finds no memory.
HttpServer::~HttpServer() {
  drain();
  state_->thread.join();
  for (const auto& connection : state_->open_connections()) connection->abort();
  while (!wait_for_connections(Clock::now() + std::chrono::seconds(1))) {
  }
  for (Lane& lane : state_->lanes) {
    lane.work.reset();
    lane.thread.join();
  }
}

int HttpServer::port() const { return state_->port; }

void HttpServer::drain() {
  asio::post(state_->accepting, [&state = *state_] {
    for (tcp::acceptor& acceptor : state.acceptors) acceptor.close();
    for (const auto& connection : state.open_connections()) connection->drain();
  });
}

bool HttpServer::wait_for_connections(Clock::time_point deadline) {
  std::unique_lock lock(state_->mutex);
  return state_->emptied.wait_until(lock, deadline, [&] { return state_->connections.empty(); });
}

}  // namespace convserve

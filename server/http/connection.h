#pragma once

#include <boost/asio/ip/tcp.hpp>

#include "server/http/router.h"

namespace convserve {

// Reads one client's requests, hands each to its Handler, and writes the replies. It holds no
// thread while it waits, for the client or for the engine. Any thread may call it.
class HttpConnection {
 public:
  virtual ~HttpConnection() = default;

  // The socket's executor must have one thread. It owns itself until it ends, and `place` until it
  // goes.
  static std::shared_ptr<HttpConnection> start(boost::asio::ip::tcp::socket socket,
                                               const Router& router, std::shared_ptr<void> place);

  // The latest possible time while it has a request, or is being closed.
  virtual Clock::time_point idle_since() const = 0;
  // It ends once it has answered the request that it has, if any.
  virtual void drain() = 0;
  virtual void abort() = 0;
};

// Says why, if that can be done without waiting.
void refuse_connection(boost::asio::ip::tcp::socket& socket, const Service& service,
                       const Error& reason);

}  // namespace convserve

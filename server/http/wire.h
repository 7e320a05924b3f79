#pragma once

#include "server/http/handler.h"

// HTTP/1.1 as bytes, by way of Boost.Beast.

namespace convserve {

// Of one request. It throws an Error for what is malformed or past a limit.
class RequestParser {
 public:
  static constexpr uint32_t kLongestHead = 16 << 10;

  RequestParser();
  ~RequestParser();

  // Returns how many it used. It stops after the head until send_body_to() has been called.
  size_t take(std::string_view bytes);
  bool has_head() const;
  HttpRequest head() const;
  void send_body_to(std::function<void(std::string_view)> sink);

  bool is_done() const;
  bool keeps_alive() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// The status line and the headers.
std::string format_head(const HttpReply& reply, bool stays_open);

// Refuses an escape that is malformed, or that stands for a zero byte.
std::string percent_decoded(std::string_view encoded);

}  // namespace convserve

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/byte_buffer.h"

// What a connection and the routes say to each other. Only the connection knows the HTTP library.

namespace convserve {

// Names are in lower case in a request, and the values of a repeated one are joined by commas.
using HttpHeaders = std::map<std::string, std::string, std::less<>>;

struct HttpRequest {
  std::string method;
  // Both are still percent-encoded.
  std::string path;
  std::string query;
  HttpHeaders headers;
  // Of the body as a handler gets it. It is unknown if that comes in chunks or compressed.
  std::optional<int64_t> body_size;
  // Any thread may call it, to have the handler asked again.
  Wake wake;

  // Empty if there is none.
  std::string_view header(std::string_view name) const;
};

struct HttpReply {
  int status = 200;
  HttpHeaders headers;
  // The body is these, or else the file.
  std::vector<std::string> parts;
  std::shared_ptr<ByteBuffer> file;
  // Kept until the reply has left.
  std::shared_ptr<void> held;

  static HttpReply of_json(std::string json, int status = 200);
  static HttpReply of_error(const Error& error);

  int64_t size() const;
};

// An error whose status is not the usual one for its code.
struct HttpError : Error {
  HttpError(int number, const Error& error) : Error(error), status(number) {}

  int status;
};

// Answers one request. Its connection calls it from one thread at a time, and none of the calls may
// wait. What they throw becomes the reply.
class Handler {
 public:
  virtual ~Handler() = default;

  // While it is false, the client is held back until the handler wakes the connection.
  virtual bool wants_body() { return true; }
  virtual void take(std::string_view bytes) = 0;
  virtual void end_body() = 0;
  // None until it is ready, and then the handler wakes the connection.
  virtual std::optional<HttpReply> reply() = 0;
  // The last call. If there has been no reply, none is wanted.
  virtual void close() {}
};

}  // namespace convserve

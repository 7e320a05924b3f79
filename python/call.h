#pragma once

#include <chrono>
#include <variant>

#include "engine/output_sink.h"
#include "python/session.h"

namespace convserve {

// A request that is under way, as the thread that made it sees it. The engine's threads leave
// events here and never enter Python, so they need no interpreter lock.
class Call {
 public:
  struct Accepted {
    Response response;
  };
  struct Opened {
    size_t index;
    OutputHeader header;
  };
  struct Chunk {
    size_t index;
    int64_t offset;
    std::string bytes;
  };
  struct Progress {
    double done;
  };
  // A Reply is the last. Unless the call streams, it is also the first.
  using Event = std::variant<Accepted, Opened, Chunk, Progress, Reply>;

  // The request's inputs must outlive it. Unless it streams, this may compute the first of it.
  Call(const Session& session, Request request, bool streams);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { cancel(); }

  std::optional<Event> next(std::chrono::milliseconds patience);
  // Returns once the engine has let go of the request.
  void cancel();

 private:
  class Channel;

  Engine& engine_;
  std::shared_ptr<Channel> channel_;
};

}  // namespace convserve

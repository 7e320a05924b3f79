#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "base/workers.h"

namespace convserve {

// The streaming calls that are under way.
class OpenStreams {
 public:
  // Either may be called from any thread, and after the call has ended.
  class Stream {
   public:
    virtual ~Stream() = default;
    // The server is stopping: it ends once it has answered what it accepted.
    virtual void drain() {}
    // It ends if it has been waiting for its client for that long.
    virtual void end_if_stalled(std::chrono::seconds /*patience*/) {}
  };

  explicit OpenStreams(size_t limit) : limit_(limit) {}

  // Throws past the limit. The stream is counted until the result goes.
  std::shared_ptr<void> add(std::weak_ptr<Stream> stream);
  void drain();
  void end_stalled(std::chrono::seconds patience);

 private:
  std::vector<std::shared_ptr<Stream>> all();

  const size_t limit_;
  std::mutex mutex_;
  std::list<std::weak_ptr<Stream>> streams_;
  bool is_draining_ = false;
};

}  // namespace convserve

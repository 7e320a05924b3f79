#include "server/open_streams.h"

#include "base/error.h"

namespace convserve {

std::shared_ptr<void> OpenStreams::add(std::weak_ptr<Stream> stream) {
  const std::scoped_lock lock(mutex_);
  if (is_draining_) fail(Code::Unavailable, "the server is shutting down");
  if (streams_.size() >= limit_) {
    fail(Code::ResourceExhausted, "{} streams are already open; close one, or raise --max-streams",
         limit_);
  }
  const auto entry = streams_.insert(streams_.end(), std::move(stream));
  return {this, [entry](OpenStreams* self) {
            const std::scoped_lock leaving(self->mutex_);
            self->streams_.erase(entry);
          }};
}

std::vector<std::shared_ptr<OpenStreams::Stream>> OpenStreams::all() {
  std::vector<std::shared_ptr<Stream>> open;
  const std::scoped_lock lock(mutex_);
  for (const std::weak_ptr<Stream>& entry : streams_) {
    if (std::shared_ptr<Stream> stream = entry.lock()) open.push_back(std::move(stream));
  }
  return open;
}

void OpenStreams::drain() {
  {
    const std::scoped_lock lock(mutex_);
    is_draining_ = true;
  }
  for (const std::shared_ptr<Stream>& stream : all()) stream->drain();
}

void OpenStreams::end_stalled(std::chrono::seconds patience) {
  for (const std::shared_ptr<Stream>& stream : all()) stream->end_if_stalled(patience);
}

}  // namespace convserve

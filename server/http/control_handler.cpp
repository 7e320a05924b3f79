#include "server/http/control_handler.h"

#include <mutex>

#include "base/text.h"

namespace convserve {
namespace {

class ControlHandler : public Handler, public std::enable_shared_from_this<ControlHandler> {
 public:
  ControlHandler(Wake wake, ControlWork work) : wake_(std::move(wake)), work_(std::move(work)) {}

  void take(std::string_view bytes) override {
    constexpr size_t kLongestBody = 64 << 10;
    body_ += bytes;
    if (body_.size() <= kLongestBody) return;
    fail(Code::ResourceExhausted, "the body is past this route's limit of {}",
         format_bytes(kLongestBody));
  }

  void end_body() override {
    work_(body_, [self = shared_from_this()](HttpReply reply) {
      const std::scoped_lock lock(self->mutex_);
      self->reply_ = std::move(reply);
      self->wake_();
    });
  }

  std::optional<HttpReply> reply() override {
    const std::scoped_lock lock(mutex_);
    return std::exchange(reply_, {});
  }

 private:
  const Wake wake_;
  const ControlWork work_;
  std::string body_;
  std::mutex mutex_;
  std::optional<HttpReply> reply_;
};

}  // namespace

std::shared_ptr<Handler> open_control(const HttpRequest& request, ControlWork work) {
  return std::make_shared<ControlHandler>(request.wake, std::move(work));
}

}  // namespace convserve

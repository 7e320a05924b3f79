#include "python/call.h"

#include <deque>

#include "engine/transfer.h"

namespace convserve {

class Call::Channel : public Transfer {
 public:
  void accept(const Response& response, const std::vector<AxisOrder>& /*orders*/) override {
    push(Accepted{response});
  }

  void report(double progress) override {
    const std::scoped_lock lock(mutex_);
    progress_ = progress;
  }

  std::unique_ptr<OutputSink> open_output(size_t index, const OutputHeader& header) override {
    push(Opened{index, header});
    return std::make_unique<Sink>(*this, index);
  }

  void push(Event event) {
    {
      const std::scoped_lock lock(mutex_);
      has_ended_ = has_ended_ || std::holds_alternative<Reply>(event);
      events_.push_back(std::move(event));
    }
    changed_.notify_all();
  }

  std::optional<Event> pop(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!progress_) changed_.wait_for(lock, patience, [&] { return !events_.empty(); });
    const bool is_accepting = !events_.empty() && std::holds_alternative<Accepted>(events_.front());
    if (progress_ && !is_accepting) return Progress{std::exchange(progress_, {}).value_or(0)};
    if (events_.empty()) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    changed_.notify_all();
    return event;
  }

  void check_wanted() const {
    if (is_cancelled_) fail(Code::Cancelled, "the call was stopped");
  }

  // False if the request has ended already.
  bool stop() {
    const std::scoped_lock lock(mutex_);
    is_cancelled_ = true;
    changed_.notify_all();
    return !has_ended_;
  }

  void await_end() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_ended_; });
  }

 private:
  static constexpr size_t kMostEvents = 4;

  class Sink : public OutputSink {
   public:
    Sink(Channel& channel, size_t index) : channel_(channel), index_(index) {}

    void write(int64_t offset, std::string_view bytes) override {
      channel_.await_room();
      channel_.push(Chunk{index_, offset, std::string(bytes)});
    }

   private:
    Channel& channel_;
    size_t index_;
  };

  void await_room() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_cancelled_ || events_.size() < kMostEvents; });
    check_wanted();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Event> events_;
  std::optional<double> progress_;
  bool has_ended_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

Call::Call(const Session& session, Request request, bool streams)
    : engine_(session.engine()), channel_(std::make_shared<Channel>()) {
  request.model = session.key();
  request.is_in_process = true;
  request.check_wanted = [channel = channel_] { channel->check_wanted(); };
  request.lends_thread = !streams;
  if (streams) request.transfer = channel_;
  engine_.infer(std::move(request),
                [channel = channel_](Reply reply) { channel->push(std::move(reply)); });
}

std::optional<Call::Event> Call::next(std::chrono::milliseconds patience) {
  return channel_->pop(patience);
}

void Call::cancel() {
  if (!channel_->stop()) return;
  engine_.recheck_requests();
  channel_->await_end();
}

}  // namespace convserve

#include "server/grpc/large_image_call.h"

#include <algorithm>
#include <condition_variable>
#include <deque>

#include "base/text.h"
#include "engine/transfer.h"
#include "server/grpc/calls.h"
#include "server/grpc/large_image_messages.h"

namespace convserve {
namespace {

// It reads only while some input has room, and makes an output's pump wait while the client is
// behind, so gRPC's flow control paces both ends. It owns itself until gRPC is done.
class LargeImageCall : public LargeImageReactor,
                       public Transfer,
                       public OpenStreams::Stream,
                       public std::enable_shared_from_this<LargeImageCall> {
 public:
  LargeImageCall(Engine& engine, grpc::CallbackServerContext& context)
      : engine_(engine), context_(context) {}

  void begin(Service& service) {
    self_ = shared_from_this();
    try {
      authorize(service, context_, Role::User);
      place_ = service.streams.add(self_);
    } catch (const Error& error) {
      stop(error);
    }
    advance(Lock(mutex_));
  }

  void drain() override {
    Lock lock(mutex_);
    if (has_started_ || status_) return;
    failure_.emplace(Code::Unavailable, "the server is shutting down");
    status_ = to_status(failure_);
    advance(std::move(lock));
  }

  void end_if_stalled(std::chrono::seconds patience) override {
    Lock lock(mutex_);
    // Until it is accepted, the client cannot know in which order to send a tensor.
    const bool is_owed_input =
        is_reading_ && (!has_started_ || (expects_chunk_ && is_clients_move_));
    if (is_finished_ || !(is_writing_ || is_owed_input) || Clock::now() - last_news_ <= patience)
      return;
    if (is_writing_) context_.TryCancel();
    lock.unlock();
    stop({Code::DeadlineExceeded,
          text("the client sent and took nothing for {} seconds (--stall-timeout-secs)",
               patience.count())});
    advance(Lock(mutex_));
  }

  void OnReadDone(bool ok) override {
    try {
      if (!ok) {
        end_input();
      } else if (!has_started_) {
        start();
      } else {
        take_chunk();
      }
    } catch (const std::exception& exception) {
      stop(context_.IsCancelled() ? cancellation(context_) : Error::from(exception));
    }
    Lock lock(mutex_);
    is_reading_ = false;
    is_input_over_ = !ok;
    last_news_ = Clock::now();
    advance(std::move(lock));
  }

  void OnWriteDone(bool ok) override {
    if (!ok) stop(cancellation(context_));
    Lock lock(mutex_);
    is_writing_ = false;
    outgoing_.pop_front();
    changed_.notify_all();
    advance(std::move(lock));
  }

  void OnCancel() override {
    stop(cancellation(context_));
    advance(Lock(mutex_));
  }

  void OnDone() override {
    place_.reset();
    std::exchange(self_, nullptr);
  }

  void accept(const Response& response, const std::vector<AxisOrder>& input_orders) override {
    v1::InferResponse message;
    export_accepted(response, input_orders, *message.mutable_accepted());
    Lock lock(mutex_);
    is_clients_move_ = true;
    enqueue(std::move(lock), std::move(message));
  }

  void report(double progress) override {
    constexpr double kLeastStep = 0.002;
    Lock lock(mutex_);
    if (progress <= reported_ || (progress < reported_ + kLeastStep && progress < 1)) return;
    v1::InferResponse message;
    message.set_progress(reported_ = progress);
    enqueue(std::move(lock), std::move(message));
  }

  std::unique_ptr<OutputSink> open_output(size_t index, const OutputHeader& header) override {
    v1::InferResponse message;
    export_header(index, header, *message.mutable_output());
    enqueue(Lock(mutex_), std::move(message));
    return std::make_unique<Sink>(*this, static_cast<int32_t>(index));
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  static constexpr size_t kMostQueuedMessages = 4;

  struct Incoming {
    std::string name;
    // Null for an input that came with its data.
    std::shared_ptr<ByteBuffer> stream;
    int64_t received = 0;

    int64_t size() const { return stream ? stream->size() : 0; }
  };

  class Sink : public OutputSink {
   public:
    Sink(LargeImageCall& call, int32_t index) : call_(call), index_(index) {}

    void write(int64_t offset, std::string_view bytes) override {
      v1::InferResponse message;
      message.mutable_chunk()->set_index(index_);
      message.mutable_chunk()->set_offset(offset);
      message.mutable_chunk()->set_data(bytes);
      Lock lock(call_.mutex_);
      call_.changed_.wait(
          lock, [&] { return call_.failure_ || call_.outgoing_.size() < kMostQueuedMessages; });
      if (call_.failure_) throw Error(*call_.failure_);
      call_.enqueue(std::move(lock), std::move(message));
    }

   private:
    LargeImageCall& call_;
    int32_t index_;
  };

  void start() {
    if (!incoming_.has_start()) reject("the first message must be Start");
    Request request = import_start(incoming_.start(), engine_.spill_folder());
    request.message_bytes = static_cast<int64_t>(incoming_.ByteSizeLong());
    request.transfer = shared_from_this();
    request.check_wanted = [this] {
      const Lock lock(mutex_);
      if (failure_) throw Error(*failure_);
    };
    {
      const Lock lock(mutex_);
      if (failure_) return;
      for (const WireTensor& input : request.inputs) inputs_.push_back({input.name, input.stream});
      is_clients_move_ = std::ranges::all_of(request.inputs, [](const WireTensor& input) {
        return !input.stream || input.datatype == kBytesDatatype;
      });
      has_started_ = true;
    }
    engine_.infer(std::move(request), [call = shared_from_this()](const Reply& reply) {
      Lock lock(call->mutex_);
      call->status_ = reply ? grpc::Status::OK : to_status(reply.error());
      call->advance(std::move(lock));
    });
  }

  // Only one read is under way at a time, so `received` needs no lock here.
  void take_chunk() {
    const v1::Chunk& chunk = incoming_.chunk();
    if (!incoming_.has_chunk()) reject("only chunks may follow Start");
    if (chunk.index() < 0 || chunk.index() >= std::ssize(inputs_)) {
      reject("a chunk is for input {}, but Start named {}", chunk.index(), inputs_.size());
    }
    Incoming& input = inputs_[chunk.index()];
    const int64_t length = std::ssize(chunk.data());
    if (chunk.offset() != input.received || length > input.size() - input.received) {
      reject("input {} has had {} of its {} bytes, but {} came at offset {}", in_quotes(input.name),
             input.received, input.size(), length, chunk.offset());
    }
    if (length == 0) return;
    input.stream->write(input.received, std::as_bytes(std::span(chunk.data())));
    input.stream->pipe()->publish(input.received += length);
  }

  void end_input() {
    if (!has_started_) reject("the stream ended before Start");
    for (const Incoming& input : inputs_) {
      if (input.received == input.size()) continue;
      reject("the stream ended after {} of the {} bytes of input {}", input.received, input.size(),
             in_quotes(input.name));
    }
  }

  void stop(const Error& error) {
    Lock lock(mutex_);
    if (failure_ || status_) return;
    failure_ = error;
    if (!has_started_) status_ = to_status(error);
    std::vector<std::shared_ptr<ByteBuffer>> streams;
    for (const Incoming& input : inputs_) {
      if (input.stream) streams.push_back(input.stream);
    }
    changed_.notify_all();
    lock.unlock();
    for (const std::shared_ptr<ByteBuffer>& stream : streams) stream->pipe()->abort(error);
    engine_.recheck_requests();
  }

  void enqueue(Lock lock, v1::InferResponse message) {
    outgoing_.push_back(std::move(message));
    advance(std::move(lock));
  }

  // With every input complete it still reads, to notice anything more.
  bool wants_more() {
    const Wake wake = [weak = weak_from_this()] {
      if (const auto call = weak.lock()) call->advance(Lock(call->mutex_));
    };
    bool is_complete = true;
    expects_chunk_ = false;
    try {
      for (const Incoming& input : inputs_) {
        if (input.received == input.size()) continue;
        expects_chunk_ = input.stream->pipe()->is_writable(wake);
        if (expects_chunk_) return true;
        is_complete = false;
      }
    } catch (const Error&) {
      // The request has failed, and its reply will say why.
      return false;
    }
    return is_complete;
  }

  // gRPC never calls back from inside StartRead, StartWrite or TryCancel, so they can run under the
  // lock.
  void advance(Lock lock) {
    if (is_finished_) return;
    if (!is_reading_ && !is_input_over_ && !failure_ && !status_ && wants_more()) {
      is_reading_ = true;
      last_news_ = Clock::now();
      StartRead(&incoming_);
    }
    if (is_writing_) return;
    if (failure_ || (status_ && !status_->ok())) outgoing_.clear();
    if (!outgoing_.empty()) {
      is_writing_ = true;
      last_news_ = Clock::now();
      StartWrite(&outgoing_.front());
    } else if (status_) {
      is_finished_ = true;
      // The request may have ended well just as its last messages were dropped.
      const grpc::Status status = status_->ok() && failure_ ? to_status(failure_) : *status_;
      lock.unlock();
      Finish(status);
    }
  }

  Engine& engine_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<LargeImageCall> self_;
  std::shared_ptr<void> place_;
  v1::InferRequest incoming_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Incoming> inputs_;
  // The first is the one being written.
  std::deque<v1::InferResponse> outgoing_;
  double reported_ = 0;
  // What went wrong on the client's side.
  std::optional<Error> failure_;
  // Set when the engine has replied.
  std::optional<grpc::Status> status_;
  Clock::time_point last_news_ = Clock::now();
  bool has_started_ = false;
  bool is_clients_move_ = false;
  bool expects_chunk_ = false;
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool is_input_over_ = false;
  bool is_finished_ = false;
};

}  // namespace

LargeImageReactor* start_large_image_call(Service& service, grpc::CallbackServerContext& context) {
  const auto call = std::make_shared<LargeImageCall>(service.engine, context);
  call->begin(service);
  return call.get();
}

}  // namespace convserve

#include "server/grpc/calls.h"

#include <grpcpp/impl/proto_utils.h>

#include <array>
#include <deque>

#include "base/text.h"
#include "server/protocol/exchange.h"

namespace convserve {
namespace {

std::function<void()> cancellation_check(const grpc::CallbackServerContext& context) {
  return [&context] {
    if (context.IsCancelled()) throw cancellation(context);
  };
}

// To gRPC it is a stream, since gRPC would otherwise read every caller's message at once.
class InferCall : public grpc::ServerGenericBidiReactor {
 public:
  InferCall(Service& service, ReadPacer& pacer, grpc::CallbackServerContext& context)
      : service_(service), pacer_(pacer), context_(context) {
    try {
      authorize(service, context, Role::User);
      const auto start = [this](ReadPacer::Turn turn) {
        turn_ = turn;
        StartRead(&bytes_);
      };
      pacer.add(start, Clock::now());
    } catch (const Error& error) {
      Finish(to_status(error));
    }
  }

  void OnReadDone(bool ok) override {
    const auto size = static_cast<int64_t>(bytes_.Length());
    const bool is_parsed = ok && Codec::Deserialize(&bytes_, &request_).ok();
    pacer_.finish(turn_, size, Clock::now());
    if (!is_parsed) {
      Finish({grpc::INVALID_ARGUMENT, "the call holds no ModelInferRequest that can be read"});
      return;
    }
    exchange_.submit(service_, request_, response_, cancellation_check(context_),
                     [this](const std::optional<Error>& failure) { reply(to_status(failure)); });
  }

  void OnCancel() override { service_.engine.recheck_requests(); }
  void OnDone() override { delete this; }

 private:
  using Codec = grpc::SerializationTraits<grpc::protobuf::MessageLite>;

  void reply(grpc::Status status) {
    bool is_own_buffer = false;
    if (status.ok()) status = Codec::Serialize(response_, &bytes_, &is_own_buffer);
    inference::ModelInferResponse().Swap(&response_);
    status.ok() ? StartWriteAndFinish(&bytes_, {}, status) : Finish(status);
  }

  Service& service_;
  ReadPacer& pacer_;
  grpc::CallbackServerContext& context_;
  ReadPacer::Turn turn_ = 0;
  // The request, and then the reply.
  grpc::ByteBuffer bytes_;
  inference::ModelInferRequest request_;
  inference::ModelInferResponse response_;
  Exchange exchange_;
};

class InferService : public grpc::CallbackGenericService {
 public:
  InferService(Service& service, ReadPacer& pacer) : service_(service), pacer_(pacer) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    if (context->method() != "/inference.GRPCInferenceService/ModelInfer") {
      return CallbackGenericService::CreateReactor(context);
    }
    return new InferCall(service_, pacer_, *context);
  }

 private:
  Service& service_;
  ReadPacer& pacer_;
};

// Runs several requests at once, and answers them in order. It owns itself until gRPC is done,
// which is only after Finish, and so after every request that it submitted has come back.
class InferStream : public StreamReactor,
                    public OpenStreams::Stream,
                    public std::enable_shared_from_this<InferStream> {
 public:
  InferStream(Service& service, grpc::CallbackServerContext& context)
      : service_(service), context_(context) {
    const auto mode = context.client_metadata().find("triton_grpc_error");
    closes_on_error_ = mode != context.client_metadata().end() && mode->second == "true";
  }

  void begin() {
    self_ = shared_from_this();
    std::unique_lock lock(mutex_);
    try {
      authorize(service_, context_, Role::User);
      place_ = service_.streams.add(self_);
    } catch (const Error& error) {
      final_status_ = to_status(error);
    }
    advance(std::move(lock));
  }

  void drain() override {
    std::unique_lock lock(mutex_);
    is_draining_ = true;
    advance(std::move(lock));
  }

  // An open stream with nothing to say is not stalled: it holds no memory.
  void end_if_stalled(std::chrono::seconds patience) override {
    const std::scoped_lock lock(mutex_);
    if (is_writing_ && Clock::now() - write_began_ > patience) context_.TryCancel();
  }

  void OnCancel() override { service_.engine.recheck_requests(); }

  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    is_reading_ = false;
    is_input_over_ = !ok;
    if (is_finished_) return;
    try {
      // A token that has been withdrawn must not live on in an open stream.
      if (ok) authorize(service_, context_, Role::User);
    } catch (const Error& error) {
      final_status_ = to_status(error);
    }
    if (ok && !final_status_ && !is_draining_) {
      StreamedExchange& exchange = exchanges_.emplace_back();
      exchange.request.Swap(&incoming_);
      exchange.bytes = last_request_bytes_ = static_cast<int64_t>(exchange.request.ByteSizeLong());
      // No other read starts meanwhile, so requests reach the engine in order.
      is_submitting_ = true;
      lock.unlock();
      exchange.submit(service_, exchange.request, *exchange.response.mutable_infer_response(),
                      cancellation_check(context_),
                      [this, &exchange](const std::optional<Error>& failure) {
                        std::unique_lock done_lock(mutex_);
                        exchange.bytes = exchange.buffers() ? exchange.buffers()->bytes() : 0;
                        exchange.status = to_status(failure);
                        advance(std::move(done_lock));
                      });
      lock.lock();
      is_submitting_ = false;
    }
    advance(std::move(lock));
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    is_writing_ = false;
    exchanges_.pop_front();
    if (!ok) final_status_ = grpc::Status::CANCELLED;
    advance(std::move(lock));
  }

  void OnDone() override {
    place_.reset();
    std::exchange(self_, nullptr);
  }

 private:
  static constexpr size_t kMostInFlight = 16;

  struct StreamedExchange : Exchange {
    inference::ModelInferRequest request;
    inference::ModelStreamInferResponse response;
    // Of the request, and then of the reply.
    int64_t bytes = 0;
    // Set when the engine has replied.
    std::optional<grpc::Status> status;
  };

  // The reply that is ready to be written, if any. Once the stream is closing, replies are dropped.
  inference::ModelStreamInferResponse* next_reply() {
    for (; !is_writing_ && !exchanges_.empty(); exchanges_.pop_front()) {
      StreamedExchange& exchange = exchanges_.front();
      if (!exchange.status) break;
      if (!final_status_ && closes_on_error_ && !exchange.status->ok())
        final_status_ = exchange.status;
      if (final_status_) continue;
      exchange.response.set_error_message(exchange.status->error_message());
      auto& parameters = *exchange.response.mutable_infer_response()->mutable_parameters();
      parameters["triton_final_response"].set_bool_param(true);
      return &exchange.response;
    }
    return nullptr;
  }

  // Until it reads again, flow control holds its client back. One request at a time is always
  // allowed, and more only while they take little of what all callers share.
  bool has_room() const {
    if (exchanges_.empty()) return true;
    int64_t bytes = last_request_bytes_;
    for (const StreamedExchange& exchange : exchanges_) bytes += exchange.bytes;
    const ByteBudget& buffers = service_.engine.buffers();
    return exchanges_.size() < kMostInFlight && bytes <= buffers.limit() / 16 &&
           buffers.used() <= buffers.limit() / 2;
  }

  // gRPC never calls back from inside StartRead, StartWrite or TryCancel, so they can run under the
  // lock.
  void advance(std::unique_lock<std::mutex> lock) {
    if (is_finished_) return;
    if (auto* reply = next_reply()) {
      is_writing_ = true;
      write_began_ = Clock::now();
      StartWrite(reply);
      // gRPC has serialised it by now.
      inference::ModelStreamInferResponse().Swap(reply);
    }
    if (is_submitting_) return;
    const bool takes_more = !is_input_over_ && !final_status_ && !is_draining_;
    if (takes_more && !is_reading_ && has_room()) {
      is_reading_ = true;
      StartRead(&incoming_);
    }
    if (takes_more || !exchanges_.empty()) return;
    is_finished_ = true;
    const grpc::Status status = final_status_.value_or(
        is_draining_ ? grpc::Status(grpc::UNAVAILABLE, "the server is shutting down")
                     : grpc::Status::OK);
    lock.unlock();
    Finish(status);
  }

  Service& service_;
  grpc::CallbackServerContext& context_;
  std::shared_ptr<InferStream> self_;
  std::shared_ptr<void> place_;
  bool closes_on_error_ = false;
  std::mutex mutex_;
  inference::ModelInferRequest incoming_;
  std::deque<StreamedExchange> exchanges_;
  std::optional<grpc::Status> final_status_;
  Clock::time_point write_began_;
  int64_t last_request_bytes_ = 0;
  bool is_draining_ = false;
  bool is_reading_ = false;
  bool is_submitting_ = false;
  bool is_writing_ = false;
  bool is_input_over_ = false;
  bool is_finished_ = false;
};

}  // namespace

Error cancellation(const grpc::CallbackServerContext& context) {
  // The client's own timer can fire, and cancel the call, a little before ours would.
  const auto soon = std::chrono::system_clock::now() + std::chrono::milliseconds(20);
  if (context.deadline() <= soon) return {Code::DeadlineExceeded, "the deadline passed"};
  return {Code::Cancelled, "the request was cancelled"};
}

void authorize(const Service& service, const grpc::ServerContextBase& context, Role role) {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find("authorization");
  service.tokens.require(role, found != metadata.end()
                                   ? std::string_view(found->second.data(), found->second.size())
                                   : "");
}

grpc::Status to_status(const std::optional<Error>& failure) {
  if (!failure) return grpc::Status::OK;
  const Error& error = *failure;
  // In the order of Code.
  constexpr std::array kCodes = {
      grpc::INVALID_ARGUMENT,   grpc::NOT_FOUND,       grpc::UNIMPLEMENTED,
      grpc::RESOURCE_EXHAUSTED, grpc::UNAVAILABLE,     grpc::CANCELLED,
      grpc::DEADLINE_EXCEEDED,  grpc::INTERNAL,        grpc::RESOURCE_EXHAUSTED,
      grpc::ALREADY_EXISTS,     grpc::UNAUTHENTICATED, grpc::PERMISSION_DENIED};
  // The message travels in a header, and clients drop a reply whose headers pass 8 KiB.
  constexpr size_t kLongest = 2000;
  const std::string_view message = error.what();
  return {kCodes[std::to_underlying(error.code())],
          as_utf8(message.substr(0, kLongest)) + (message.size() > kLongest ? "..." : "")};
}

std::unique_ptr<grpc::CallbackGenericService> make_infer_service(Service& service,
                                                                 ReadPacer& pacer) {
  return std::make_unique<InferService>(service, pacer);
}

StreamReactor* start_infer_stream(Service& service, grpc::CallbackServerContext& context) {
  const auto stream = std::make_shared<InferStream>(service, context);
  stream->begin();
  return stream.get();
}

}  // namespace convserve

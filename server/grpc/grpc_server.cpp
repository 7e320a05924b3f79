#include "server/grpc/grpc_server.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink.h>
#include <absl/log/log_sink_registry.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "base/log.h"
#include "large_image.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/credentials.h"
#include "server/grpc/inference_service.h"
#include "server/grpc/large_image_call.h"

namespace convserve {
namespace {

class LargeImageService : public v1::LargeImage::CallbackService {
 public:
  explicit LargeImageService(convserve::Service& service) : service_(service) {}

  LargeImageReactor* Infer(grpc::CallbackServerContext* context) override {
    return start_large_image_call(service_, *context);
  }

 private:
  convserve::Service& service_;
};

// gRPC answers reflection itself, and lets a server do no more than cancel it.
class ReflectionGuard : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit ReflectionGuard(const Service& service) : service_(service) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    const bool is_reflection = std::string_view(call->method()).starts_with("/grpc.reflection.");
    return is_reflection ? new Check(service_, *call->server_context()) : nullptr;
  }

 private:
  class Check : public grpc::experimental::Interceptor {
   public:
    Check(const Service& service, grpc::ServerContextBase& context)
        : service_(service), context_(context) {}

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      using enum grpc::experimental::InterceptionHookPoints;
      try {
        if (batch->QueryInterceptionHookPoint(POST_RECV_INITIAL_METADATA))
          authorize(service_, context_, Role::User);
      } catch (const Error&) {
        context_.TryCancel();
      }
      batch->Proceed();
    }

   private:
    const Service& service_;
    grpc::ServerContextBase& context_;
  };

  const Service& service_;
};

// gRPC's own lines, which can quote a client, get the format and the escaping of ours.
class LibraryLog : public absl::LogSink {
 public:
  LibraryLog() {
    absl::InitializeLog();
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
    absl::AddLogSink(this);
  }

  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() >= absl::LogSeverity::kWarning) {
      log_warning(text("gRPC: {}", entry.text_message()));
    }
  }
};

// gRPC shows no message until all of it has come, so it keeps its own count of those that are
// arriving, and resets calls if that passes this quota.
int64_t quota_bytes(Engine& engine) {
  return std::max(engine.buffers().limit(), int64_t{64} << 20);
}

// What a client may send on a call that is not being read. Left to itself, gRPC widens these
// windows until a few such calls fill the quota.
int window_bytes(const Service& service) {
  const int64_t share =
      service.engine.buffers().limit() / static_cast<int64_t>(service.options.max_streams);
  return static_cast<int>(std::clamp<int64_t>(share, 64 << 10, 8 << 20));
}

void set_lifetimes(grpc::ServerBuilder& builder, const GrpcOptions& options, int max_age) {
  const auto unless_zero = [](int limit) { return limit > 0 ? limit : INT_MAX; };
  for (const auto& [key, value] : std::initializer_list<std::pair<const char*, int>>{
           {GRPC_ARG_KEEPALIVE_TIME_MS, options.keepalive_time},
           {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options.keepalive_timeout},
           {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, options.permits_keepalive_without_calls},
           {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, options.max_pings_without_data},
           {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, options.min_ping_interval},
           {GRPC_ARG_HTTP2_MAX_PING_STRIKES, options.max_ping_strikes},
           {GRPC_ARG_MAX_CONNECTION_AGE_MS, unless_zero(max_age)},
           {GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, unless_zero(options.max_connection_age_grace)}}) {
    builder.AddChannelArgument(key, value);
  }
}

std::unique_ptr<grpc::Server> listen(grpc::ServerBuilder& builder, const std::string& address,
                                     std::shared_ptr<grpc::ServerCredentials> credentials,
                                     std::string_view flag, int& port) {
  builder.AddListeningPort(address, std::move(credentials), &port);
  // Or a second server on the same port would start, and take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    fail(Code::Unavailable, "cannot listen on {} for gRPC; if the port is taken, set {}", address,
         flag);
  }
  return server;
}

}  // namespace

struct GrpcServer::State {
  explicit State(Service& shared)
      : service(shared),
        credentials(service.certificates ? &*service.certificates : nullptr),
        pacer(quota_bytes(service.engine), window_bytes(service)),
        infer(make_infer_service(service, pacer)),
        inference(make_inference_service(service)),
        large_image(service) {}

  void report_health() {
    const std::pair health{service.is_ready(), service.engine.is_live()};
    if (std::exchange(reported, health) == health) return;
    for (const grpc::Server* each : {server.get(), health_server.get()}) {
      if (each == nullptr) continue;
      for (const char* name : {"", "inference.GRPCInferenceService", "convserve.v1.LargeImage"}) {
        each->GetHealthCheckService()->SetServingStatus(name, health.first);
      }
      each->GetHealthCheckService()->SetServingStatus("liveness", health.second);
    }
  }

  Service& service;
  RenewedCredentials credentials;
  ReadPacer pacer;
  std::unique_ptr<grpc::CallbackGenericService> infer;
  std::shared_ptr<grpc::Service> inference;
  LargeImageService large_image;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::Server> health_server;
  std::optional<std::pair<bool, bool>> reported;
  int port = 0;
  int health_port = 0;
};

GrpcServer::GrpcServer(Service& service, const GrpcOptions& options)
    : state_(std::make_unique<State>(service)) {
  [[maybe_unused]] static const LibraryLog* const library_log = new LibraryLog;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(service.max_message_bytes());
  builder.SetMaxSendMessageSize(INT_MAX);
  grpc::ResourceQuota quota;
  builder.SetResourceQuota(quota.Resize(quota_bytes(service.engine)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, window_bytes(service));
  set_lifetimes(builder, options, service.options.max_connection_age_milliseconds);
  if (service.tokens.are_required()) {
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> guards;
    guards.push_back(std::make_unique<ReflectionGuard>(service));
    builder.experimental().SetInterceptorCreators(std::move(guards));
  }
  builder.RegisterCallbackGenericService(state_->infer.get());
  builder.RegisterService(state_->inference.get());
  builder.RegisterService(&state_->large_image);
  state_->server =
      listen(builder, options.address, state_->credentials.get(), "--grpc-port", state_->port);
  state_->report_health();
  if (options.health_address.empty()) return;
  grpc::ServerBuilder health_builder;
  set_lifetimes(health_builder, options, 0);
  state_->health_server =
      listen(health_builder, options.health_address, grpc::InsecureServerCredentials(),
             "--health-port", state_->health_port);
  state_->reported.reset();
  state_->report_health();
}

GrpcServer::~GrpcServer() { shut_down(std::chrono::seconds(0)); }

int GrpcServer::port() const { return state_->port; }
int GrpcServer::health_port() const { return state_->health_port; }

void GrpcServer::poll() {
  state_->report_health();
  state_->credentials.renew();
  state_->pacer.poll(Clock::now());
}

void GrpcServer::shut_down(std::chrono::seconds grace) {
  state_->service.drain();
  state_->report_health();
  state_->server->Shutdown(std::chrono::system_clock::now() + grace);
  if (state_->health_server) state_->health_server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace convserve

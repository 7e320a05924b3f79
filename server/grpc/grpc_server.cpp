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
#include "server/grpc/inference_service.h"
#include "server/grpc/large_image_call.h"

namespace convserve {
namespace {

class LargeImageService : public v1::LargeImage::CallbackService {
 public:
  LargeImageService(Engine& engine, OpenStreams& streams) : engine_(engine), streams_(streams) {}

  LargeImageReactor* Infer(grpc::CallbackServerContext* context) override {
    return start_large_image_call(engine_, streams_, *context);
  }

 private:
  Engine& engine_;
  OpenStreams& streams_;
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
int window_bytes(Engine& engine, const GrpcOptions& options) {
  const int64_t share = engine.buffers().limit() / static_cast<int64_t>(options.max_streams);
  return static_cast<int>(std::clamp<int64_t>(share, 64 << 10, 8 << 20));
}

std::unique_ptr<grpc::Server> listen(grpc::ServerBuilder& builder, const std::string& address,
                                     std::shared_ptr<grpc::ServerCredentials> credentials,
                                     std::string_view flag, int& port) {
  builder.AddListeningPort(address, std::move(credentials), &port);
  // Or a second server on the same port would start, and take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A client that vanishes without closing its connection would hold its run's memory for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    fail(Code::Unavailable, "cannot listen on {} for gRPC; if the port is taken, set {}", address,
         flag);
  }
  return server;
}

}  // namespace

struct GrpcServer::State {
  State(Engine& served, ModelControl& models, const GrpcOptions& options)
      : engine(served),
        control(models),
        stall_timeout(options.stall_timeout_seconds),
        streams(options.max_streams),
        pacer(quota_bytes(engine), window_bytes(engine, options)),
        infer(make_infer_service(engine, pacer)),
        inference(make_inference_service(engine, control, streams, [this] { return is_ready(); })),
        large_image(engine, streams) {}

  bool is_ready() const { return control.is_ready() && engine.is_live(); }

  void report_health() {
    const std::pair health{is_ready(), engine.is_live()};
    if (std::exchange(reported, health) == health) return;
    for (const grpc::Server* each : {server.get(), health_server.get()}) {
      if (each == nullptr) continue;
      for (const char* name : {"", "inference.GRPCInferenceService", "convserve.v1.LargeImage"}) {
        each->GetHealthCheckService()->SetServingStatus(name, health.first);
      }
      each->GetHealthCheckService()->SetServingStatus("liveness", health.second);
    }
  }

  Engine& engine;
  ModelControl& control;
  std::chrono::seconds stall_timeout;
  OpenStreams streams;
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

GrpcServer::GrpcServer(Engine& engine, ModelControl& control, const GrpcOptions& options)
    : state_(std::make_unique<State>(engine, control, options)) {
  [[maybe_unused]] static const LibraryLog* const library_log = new LibraryLog;
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  const int64_t buffers = engine.buffers().limit();
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>({options.max_message_bytes, buffers, INT_MAX})));
  builder.SetMaxSendMessageSize(INT_MAX);
  grpc::ResourceQuota quota;
  builder.SetResourceQuota(quota.Resize(quota_bytes(engine)));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, window_bytes(engine, options));
  builder.RegisterCallbackGenericService(state_->infer.get());
  builder.RegisterService(state_->inference.get());
  builder.RegisterService(&state_->large_image);
  state_->server = listen(builder, options.address,
                          server_credentials(options.tls, options.requires_client_certificates),
                          "--grpc-port", state_->port);
  state_->report_health();
  if (options.health_address.empty()) return;
  grpc::ServerBuilder health_builder;
  state_->health_server =
      listen(health_builder, options.health_address, server_credentials({}, false), "--health-port",
             state_->health_port);
  state_->reported.reset();
  state_->report_health();
}

GrpcServer::~GrpcServer() { shut_down(std::chrono::seconds(0)); }

int GrpcServer::port() const { return state_->port; }
int GrpcServer::health_port() const { return state_->health_port; }

void GrpcServer::poll_health() {
  state_->report_health();
  state_->streams.end_stalled(state_->stall_timeout);
  state_->pacer.poll(Clock::now());
}

void GrpcServer::shut_down(std::chrono::seconds grace) {
  state_->control.stop();
  state_->report_health();
  state_->streams.drain();
  state_->server->Shutdown(std::chrono::system_clock::now() + grace);
  if (state_->health_server) state_->health_server->Shutdown(std::chrono::system_clock::now());
}

}  // namespace convserve

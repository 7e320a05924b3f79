#include <malloc.h>

#include <csignal>
#include <cstdlib>

#include "backends/cuda/gpu.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "engine/model_control.h"
#include "server/metrics_endpoint.h"

namespace convserve {
namespace {

// Blocks the stop signals in this thread and in all that it starts, so that they can be waited for.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // Once one has arrived, a second ends the process at once.
  bool arrive_within(std::chrono::milliseconds time) {
    const timespec wait{.tv_nsec = std::chrono::nanoseconds(time).count()};
    if (sigtimedwait(&signals_, nullptr, &wait) < 0) return false;
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
    return true;
  }

 private:
  sigset_t signals_{};
};

// glibc would give each thread an arena, and each arena would keep the bands that were freed in it.
void limit_malloc_arenas() {
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, 2);
}

std::string address(const std::string& host, int port) {
  const bool is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
  return is_bare_ipv6 ? text("[{}]:{}", host, port) : text("{}:{}", host, port);
}

void log_devices(const Devices& devices) {
  if (const std::string& reason = devices.why_no_gpu(); !reason.empty()) {
    // With a driver, the machine probably has a GPU that was meant to be used.
    (reason == cuda::kNoDriver ? log_info : log_warning)("using the CPU, since " + reason);
  }
  for (const Device* device : devices.all()) {
    log_info(text("device {} has {}", device->name(), format_bytes(device->memory().limit())));
  }
}

ControlOptions control_options(const ServeOptions& options) {
  if (options.model.empty() && options.model_repository.empty()) {
    throw UsageError("serve needs --model-repository DIR, or an ONNX file");
  }
  ControlOptions control{.repository = options.model.empty() ? options.model_repository : "",
                         .poll_interval = std::chrono::seconds(options.poll_seconds),
                         .load_at_start = options.load_models,
                         .is_strict = options.strict_readiness};
  if (options.control_mode == "poll") control.mode = ControlMode::Poll;
  if (options.control_mode == "explicit") control.mode = ControlMode::Explicit;
  if (control.mode != ControlMode::None && control.repository.empty()) {
    throw UsageError("--model-control-mode needs --model-repository, not one model");
  }
  if (control.mode != ControlMode::Explicit && !control.load_at_start.empty()) {
    throw UsageError("--load-model needs --model-control-mode explicit");
  }
  return control;
}

GrpcOptions grpc_options(const ServeOptions& options) {
  GrpcOptions grpc = options.grpc;
  grpc.address = address(options.host, options.grpc_port);
  if (options.health_port) grpc.health_address = address(options.host, *options.health_port);
  const bool asks_for_tls = options.uses_tls || grpc.requires_client_certificates ||
                            !grpc.tls.certificate.empty() || !grpc.tls.key.empty();
  if (asks_for_tls && (grpc.tls.certificate.empty() || grpc.tls.key.empty())) {
    throw UsageError("TLS needs --grpc-server-cert and --grpc-server-key");
  }
  if (grpc.requires_client_certificates && grpc.tls.root.empty()) {
    throw UsageError("--grpc-use-ssl-mutual needs --grpc-root-cert");
  }
  if (!grpc.requires_client_certificates && !grpc.tls.root.empty()) {
    log_warning("clients' certificates are not checked without --grpc-use-ssl-mutual");
  }
  return grpc;
}

void log_start(Engine& engine, const GrpcServer& server, const ServeOptions& options,
               int metrics_port) {
  const std::vector<ModelEntry> entries = engine.repository().entries();
  if (options.health_port)
    log_info("health checks on " + address(options.host, server.health_port()));
  log_info(text("serving {} of {} models: gRPC on {}, metrics on http://{}/metrics",
                std::ranges::count(entries, "READY", &ModelEntry::state), entries.size(),
                address(options.host, server.port()), address(options.host, metrics_port)));
}

}  // namespace

int serve(const ServeOptions& options, const EngineOptions& engine_options) {
  limit_malloc_arenas();
  StopSignals stop;
  const ControlOptions controls = control_options(options);
  const GrpcOptions listening = grpc_options(options);
  Engine engine(engine_options);
  log_devices(engine.devices());
  ModelControl control(engine, controls);
  const MetricsEndpoint metrics(engine.metrics(), address(options.host, options.metrics_port));
  GrpcServer server(engine, control, listening);
  if (!options.model.empty()) engine.serve(source_at(options.model));
  control.start();

  bool has_started = false;
  while (!stop.arrive_within(std::chrono::milliseconds(has_started ? 100 : 5))) {
    const bool is_start = !has_started && control.has_started();
    server.poll_health();
    if (is_start) log_start(engine, server, options, metrics.port());
    has_started = has_started || is_start;
  }
  log_info("shutting down");
  server.shut_down(std::chrono::seconds(options.exit_timeout_seconds));
  return 0;
}

}  // namespace convserve

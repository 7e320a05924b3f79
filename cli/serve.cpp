#include <malloc.h>
#include <sys/resource.h>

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
  return grpc;
}

ServiceOptions service_options(const ServeOptions& options) {
  ServiceOptions service = options.service;
  TlsFiles& tls = service.tls;
  const bool is_mutual = options.requires_client_certificates;
  const bool asks_for_tls = options.uses_tls || is_mutual || !(tls.certificate + tls.key).empty();
  if (asks_for_tls && (tls.certificate.empty() || tls.key.empty())) {
    throw UsageError("TLS needs --grpc-server-cert and --grpc-server-key");
  }
  if (is_mutual && tls.root.empty())
    throw UsageError("--grpc-use-ssl-mutual needs --grpc-root-cert");
  if (!is_mutual && !std::exchange(tls.root, {}).empty()) {
    log_warning("clients' certificates are not checked without --grpc-use-ssl-mutual");
  }
  return service;
}

// Null if it is turned off, or if the default port is taken.
std::unique_ptr<HttpServer> start_http(Service& service, const ServeOptions& options) {
  constexpr int kDefaultPort = 8000;
  if (!options.allows_http) return nullptr;
  HttpOptions http = options.http;
  http.host = options.host;
  http.port = options.http_port.value_or(kDefaultPort);
  try {
    return std::make_unique<HttpServer>(service, http);
  } catch (const Error& error) {
    if (options.http_port || error.code() != Code::Unavailable) throw;
    log_warning(text("serving without HTTP: {}", error.what()));
    return nullptr;
  }
}

// Each connection, region of shared memory and spill file takes a descriptor.
void allow_many_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  setrlimit(RLIMIT_NOFILE, &limit);
}

void log_start(const Service& service, const GrpcServer& grpc, const HttpServer* http,
               const ServeOptions& options, int metrics_port) {
  const std::vector<ModelEntry> entries = service.engine.repository().entries();
  if (options.health_port)
    log_info("health checks on " + address(options.host, grpc.health_port()));
  if (http != nullptr) {
    log_info(text("HTTP and the console on {}://{}", service.certificates ? "https" : "http",
                  address(options.host, http->port())));
  }
  log_info(text("serving {} of {} models: gRPC on {}, metrics on http://{}/metrics",
                std::ranges::count(entries, "READY", &ModelEntry::state), entries.size(),
                address(options.host, grpc.port()), address(options.host, metrics_port)));
}

}  // namespace

int serve(const ServeOptions& options, const EngineOptions& engine_options) {
  limit_malloc_arenas();
  allow_many_descriptors();
  StopSignals stop;
  const ControlOptions controls = control_options(options);
  const ServiceOptions rules = service_options(options);
  Engine engine(engine_options);
  log_devices(engine.devices());
  ModelControl control(engine, controls);
  const MetricsEndpoint metrics(engine.metrics(), address(options.host, options.metrics_port));
  Service service(engine, control, rules);
  GrpcServer grpc(service, grpc_options(options));
  // Last, since the other ports may have been given its default.
  const std::unique_ptr<HttpServer> http = start_http(service, options);
  if (!options.model.empty()) engine.serve(source_at(options.model));
  control.start();

  bool has_started = false;
  while (!stop.arrive_within(std::chrono::milliseconds(has_started ? 100 : 5))) {
    const bool is_start = !has_started && control.has_started();
    service.poll();
    grpc.poll();
    if (is_start) log_start(service, grpc, http.get(), options, metrics.port());
    has_started = has_started || is_start;
  }
  log_info("shutting down");
  const std::chrono::seconds grace(options.exit_timeout_seconds);
  const Clock::time_point deadline = Clock::now() + grace;
  if (http) http->drain();
  grpc.shut_down(grace);
  if (http) http->wait_for_connections(deadline);
  return 0;
}

}  // namespace convserve

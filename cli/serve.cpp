#include <atomic>
#include <csignal>
#include <filesystem>

#include "cli/commands.h"
#include "graph/text.h"
#include "server/grpc/grpc_server.h"
#include "server/log.h"

namespace convserve {
namespace {

constexpr std::chrono::seconds kGracePeriod{25};

// Blocks the stop signals in this thread and in all that it starts, so that they can be waited for.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  bool have_arrived() {
    const timespec no_wait{};
    arrived_ = arrived_ || sigtimedwait(&signals_, nullptr, &no_wait) > 0;
    return arrived_;
  }

  // Afterwards, a second signal ends the process at once.
  void wait() {
    int signal = 0;
    if (!have_arrived()) sigwait(&signals_, &signal);
    pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

 private:
  sigset_t signals_{};
  bool arrived_ = false;
};

std::string address(const std::string& host, int port) {
  const bool is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
  return is_bare_ipv6 ? text("[{}]:{}", host, port) : text("{}:{}", host, port);
}

void log_devices(const Devices& devices) {
  if (!devices.why_no_gpu().empty()) log_info("using the CPU, since " + devices.why_no_gpu());
  for (const Device* device : devices.all()) {
    log_info(text("device {} has {}", device->name(), format_bytes(device->memory().limit())));
  }
}

std::vector<ModelSource> find_models(const ServeOptions& options) {
  if (!options.model.empty()) return {source_at(options.model)};
  if (options.model_repository.empty())
    throw UsageError("serve needs --model-repository DIR, or an ONNX file");
  std::vector<ModelSource> sources = scan_repository(options.model_repository);
  if (sources.empty())
    log_warning("the repository holds no NAME/VERSION/model.onnx and no NAME.onnx");
  return sources;
}

}  // namespace

int serve(const ServeOptions& options, const EngineOptions& engine_options) {
  StopSignals stop;
  const std::vector<ModelSource> sources = find_models(options);
  Engine engine(engine_options);
  log_devices(engine.devices());
  for (const ModelSource& source : sources) engine.announce(source);
  const int metrics_port = engine.metrics().expose(address(options.host, options.metrics_port));
  GrpcServer server(engine, address(options.host, options.grpc_port));

  size_t loaded = 0;
  for (const ModelSource& source : sources) {
    if (stop.have_arrived()) break;
    try {
      engine.load(source);
      log_info(text("model {} version {} is ready", in_quotes(source.name), source.version));
      ++loaded;
    } catch (const Error& error) {
      if (!options.model.empty()) throw;
      log_error(error.what());
    }
  }
  server.set_ready(!stop.have_arrived());
  log_info(text("serving {} of {} models: gRPC on {}, metrics on http://{}/metrics", loaded,
                sources.size(), address(options.host, server.port()),
                address(options.host, metrics_port)));

  stop.wait();
  log_info("shutting down");
  server.shut_down(kGracePeriod);
  return 0;
}

}  // namespace convserve

#include "server/service.h"

#include <algorithm>

namespace convserve {

Service::Service(Engine& served, ModelControl& models, ServiceOptions settings)
    : engine(served),
      control(models),
      options(std::move(settings)),
      tokens(options.token_file, options.admin_token_file),
      streams(options.max_streams),
      regions(options.allows_shared_memory) {
  if (!options.tls.certificate.empty()) certificates.emplace(options.tls);
}

int Service::max_message_bytes() const {
  return static_cast<int>(
      std::min<int64_t>({options.max_message_bytes, engine.buffers().limit(), INT_MAX}));
}

void Service::poll() {
  streams.end_stalled(std::chrono::seconds(options.stall_timeout_seconds));
  if (Clock::now() - last_read_ < std::chrono::seconds(1)) return;
  last_read_ = Clock::now();
  tokens.reread();
  if (certificates) certificates->reread();
}

void Service::drain() {
  control.stop();
  streams.drain();
}

}  // namespace convserve

#pragma once

#include <climits>
#include <optional>

#include "engine/model_control.h"
#include "server/open_streams.h"
#include "server/protocol/shared_memory.h"
#include "server/tls.h"
#include "server/tokens.h"

namespace convserve {

// What holds on every port that runs models.
struct ServiceOptions {
  // Plain text without a certificate. A root makes clients' certificates required.
  TlsFiles tls;
  std::string token_file;
  std::string admin_token_file;
  bool allows_shared_memory = false;
  int64_t max_message_bytes = INT_MAX;
  size_t max_streams = 1024;
  int64_t stall_timeout_seconds = 300;
  // Zero for no limit.
  int max_connection_age_milliseconds = 0;
};

// What gRPC and HTTP share, so that neither allows what the other refuses. It must outlive both.
struct Service {
  Service(Engine& served, ModelControl& models, ServiceOptions settings);

  bool is_ready() const { return control.is_ready() && engine.is_live(); }
  int max_message_bytes() const;
  // Follows the files of certificates and tokens, and ends stalled streams. To be called often.
  void poll();
  // It is no longer ready, and takes no new streams.
  void drain();

  Engine& engine;
  ModelControl& control;
  const ServiceOptions options;
  Tokens tokens;
  std::optional<Certificates> certificates;
  OpenStreams streams;
  SharedRegions regions;

 private:
  Clock::time_point last_read_ = Clock::now();
};

}  // namespace convserve

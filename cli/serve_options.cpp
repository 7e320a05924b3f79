#include "cli/serve_options.h"

#include "cli/option_sources.h"

namespace convserve {
namespace {

void add_control_options(CLI::App& command, ServeOptions& serve) {
  add_setting(
      command, "--model-control-mode", serve.control_mode,
      "none loads at start-up, poll follows the files, explicit obeys load and unload calls")
      ->check(CLI::IsMember({"none", "poll", "explicit"}).description(""));
  add_setting(command, "--repository-poll-secs", serve.poll_seconds, "Between polls")
      ->check(from_one_to(1 << 24));
  add_setting(command, "--load-model", serve.load_models,
              "In explicit mode, a model to load at start-up, or *")
      ->type_name("NAME")
      ->default_str("")
      ->allow_extra_args(false)
      ->delimiter(',');
  add_switch(command, "--strict-readiness", serve.strict_readiness,
             "Not ready while a model has failed to load");
  add_setting(command, "--exit-timeout-secs", serve.exit_timeout_seconds,
              "For accepted requests to finish after SIGTERM")
      ->check(CLI::Range(0, 1 << 24).description(""));
}

void add_limit_options(CLI::App& command, EngineOptions& engine, ServiceOptions& service) {
  add_setting(command, "--max-queue-size", engine.max_queue_size, "Waiting requests for each model")
      ->check(from_one_to(1 << 20));
  add_size(command, "--max-queue-bytes", engine.max_queue_bytes,
           "Request and reply buffers in flight [a fifth of memory]");
  add_size(command, "--max-message-bytes", service.max_message_bytes, "In one incoming message");
  add_setting(command, "--max-tensor-rank", engine.max_tensor_rank, "Axes of an input")
      ->check(from_one_to(kMaxRank));
  add_setting(command, "--max-streams", service.max_streams, "Streaming calls open at once")
      ->check(from_one_to(1 << 20));
  add_setting(command, "--stall-timeout-secs", service.stall_timeout_seconds,
              "A stream ends when its client holds it up for this long")
      ->check(from_one_to(1 << 24));
}

void add_access_options(CLI::App& command, ServeOptions& serve) {
  TlsFiles& files = serve.service.tls;
  add_setting(command, "--grpc-server-cert", files.certificate,
              "A PEM certificate chain; turns TLS on")
      ->type_name("FILE");
  add_setting(command, "--grpc-server-key", files.key, "Its private key")->type_name("FILE");
  add_switch(command, "--grpc-use-ssl", serve.uses_tls, "Refuse to start without those two");
  add_switch(command, "--grpc-use-ssl-mutual", serve.requires_client_certificates,
             "Require clients' certificates");
  add_setting(command, "--grpc-root-cert", files.root, "What they must be signed by")
      ->type_name("FILE");
  add_setting(command, "--token-file", serve.service.token_file,
              "Users' bearer tokens, one on each line")
      ->type_name("FILE");
  add_setting(command, "--admin-token-file", serve.service.admin_token_file,
              "Tokens that may also load models and register shared memory")
      ->type_name("FILE");
  add_switch(command, "--allow-client-shm", serve.service.allows_shared_memory,
             "Let clients on this host pass tensors in shared memory");
}

void add_http_options(CLI::App& command, ServeOptions& serve) {
  add_switch(command, "--allow-http", serve.allows_http, "Serve HTTP and the console [true]");
  add_setting(command, "--http-port", serve.http_port, "0 picks a free port [8000, if it is free]")
      ->check(port_number());
  add_setting(command, "--http-allow-origin", serve.http.allowed_origins,
              "Another site whose pages may call, or another name for this server")
      ->type_name("SITE")
      ->default_str("")
      ->allow_extra_args(false)
      ->delimiter(',');
  add_size(command, "--http-max-input-size", serve.http.max_input_bytes,
           "A request's JSON, and a compressed body once it is decompressed");
  add_setting(command, "--http-max-connections", serve.http.max_connections, "Open at once")
      ->check(from_one_to(1 << 20));
}

void add_connection_options(CLI::App& command, ServeOptions& serve) {
  GrpcOptions& grpc = serve.grpc;
  const auto add = [&](const std::string& flag, int& value, const std::string& help) {
    add_setting(command, flag, value, help)->check(CLI::Range(0, INT_MAX).description(""));
  };
  add("--grpc-max-connection-age", serve.service.max_connection_age_milliseconds,
      "Milliseconds after which a gRPC or HTTP client must connect again; 0 for never");
  add("--grpc-max-connection-age-grace", grpc.max_connection_age_grace,
      "Milliseconds that its gRPC calls then have to finish; 0 for no limit");
  add("--grpc-keepalive-time", grpc.keepalive_time, "Milliseconds between pings to a quiet client");
  add("--grpc-keepalive-timeout", grpc.keepalive_timeout, "Milliseconds that it has to answer one");
  add_switch(command, "--grpc-keepalive-permit-without-calls", grpc.permits_keepalive_without_calls,
             "Send and allow pings on a connection that has no calls");
  add("--grpc-http2-max-pings-without-data", grpc.max_pings_without_data,
      "Pings that are sent with no data between them; 0 for no limit");
  add("--grpc-http2-min-recv-ping-interval-without-data", grpc.min_ping_interval,
      "Milliseconds that a client must leave between its pings");
  add("--grpc-http2-max-ping-strikes", grpc.max_ping_strikes,
      "Earlier pings that are put up with; 0 for no limit");
}

}  // namespace

void add_serve_options(CLI::App& command, ServeOptions& serve, EngineOptions& engine) {
  CLI::Option* model = command.add_option("MODEL", serve.model, "One ONNX file to serve");
  add_setting(command, "--model-repository", serve.model_repository,
              "A folder of NAME/VERSION/model.onnx or NAME.onnx")
      ->type_name("DIR")
      ->excludes(model);
  add_setting(command, "--host", serve.host, "The address for all ports");
  add_setting(command, "--grpc-port", serve.grpc_port, "0 picks a free port")->check(port_number());
  add_setting(command, "--metrics-port", serve.metrics_port, "For Prometheus, at /metrics")
      ->check(port_number());
  add_setting(command, "--health-port", serve.health_port,
              "For gRPC health checks alone, without TLS [none]")
      ->check(port_number());
  add_setting(command, "--cache-dir", engine.cache_folder,
              "Where planned shapes outlive a restart [none]")
      ->type_name("DIR");
  add_http_options(command, serve);
  add_control_options(command, serve);
  add_limit_options(command, engine, serve.service);
  add_access_options(command, serve);
  add_connection_options(command, serve);
}

}  // namespace convserve

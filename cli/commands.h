#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/service.h"

// Each command returns the program's exit status.

namespace convserve {

// Makes the program exit with status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ServeOptions {
  std::string model;
  std::string model_repository;
  std::string host = "127.0.0.1";
  int grpc_port = 8001;
  bool allows_http = true;
  // Unless it was asked for, the server can do without it.
  std::optional<int> http_port;
  int metrics_port = 8002;
  std::optional<int> health_port;
  std::string control_mode = "none";
  int64_t poll_seconds = 15;
  std::vector<std::string> load_models;
  bool strict_readiness = false;
  int64_t exit_timeout_seconds = 25;
  bool uses_tls = false;
  bool requires_client_certificates = false;
  ServiceOptions service;
  GrpcOptions grpc;
  HttpOptions http;
};
int serve(const ServeOptions& options, const EngineOptions& engine_options);

// How to reach a server.
struct Connection {
  std::string url;
  // Implied by any of the files.
  bool uses_tls = false;
  TlsFiles tls;
  // The first wins, and of the file the first token.
  std::string token;
  std::string token_file;
};

// How image files are read.
struct ImageOptions {
  // An image.pbtxt, in place of the model's own.
  std::string config;
  int64_t level = 0;
  std::optional<Region> region;
};

struct InferOptions {
  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Connection server;
  ImageOptions image;
  std::string labels;
  std::string format;
  std::optional<int64_t> top_k;
  bool argmax = false;
  std::optional<double> threshold;
  std::optional<int64_t> quality;
  std::optional<int64_t> bit_depth;
  int zarr_format = 3;
  bool pyramid = false;
  bool keep_location = false;
  bool palette = false;
  bool json = false;
  std::string overlay;
  // For the pictures that are drawn on.
  int64_t max_image_pixels = 0;
};
int infer(InferOptions options, const EngineOptions& engine_options);

struct InspectOptions {
  std::string model;
  std::vector<std::string> inputs;
  ImageOptions image;
  std::vector<std::string> shapes;
  bool json = false;
  bool profile = false;
};
int inspect(const InspectOptions& options, const EngineOptions& engine_options);

int status(const Connection& connection);

int run_selftest(DeviceOptions options);
// Prints a table in Markdown.
int list_operators();

}  // namespace convserve

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/request.h"
#include "graph/graph.h"

namespace convserve {

struct Connection;
struct EngineOptions;
struct ModelSource;

// One model, in this process or on a server.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  // The request need not name the model, and its outputs go to its Transfer. Any thread may call
  // it.
  virtual void infer(Request request) = 0;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool finds_objects = false;
};

std::unique_ptr<Endpoint> open_local(const ModelSource& source, const EngineOptions& options);
// `model` is NAME or NAME:VERSION.
std::unique_ptr<Endpoint> open_remote(const Connection& server, const std::string& model);

}  // namespace convserve

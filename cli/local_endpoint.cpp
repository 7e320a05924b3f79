#include <future>

#include "backends/cuda/gpu.h"
#include "base/log.h"
#include "cli/endpoint.h"
#include "engine/engine.h"

namespace convserve {
namespace {

class LocalEndpoint : public Endpoint {
 public:
  LocalEndpoint(const ModelSource& source, const EngineOptions& options)
      : engine_(options), name_(source.name) {
    // A machine without a driver needs no telling, but one with a GPU that is not used does.
    const std::string& why_no_gpu = engine_.devices().why_no_gpu();
    if (!why_no_gpu.empty() && why_no_gpu != cuda::kNoDriver) {
      log_warning("using the CPU, since " + why_no_gpu);
    }
    const std::shared_ptr<Model> model = engine_.serve(source);
    for (const ServedTensor& input : model->served.inputs) inputs.push_back(input.port);
    for (const ServedTensor& output : model->served.outputs) outputs.push_back(output.port);
    finds_objects = model->served.detector.has_value();
  }

  void infer(Request request) override {
    request.model = name_;
    std::promise<Reply> promise;
    std::future<Reply> future = promise.get_future();
    engine_.infer(std::move(request), [promise = std::move(promise)](Reply reply) mutable {
      promise.set_value(std::move(reply));
    });
    if (const Reply reply = future.get(); !reply) throw Error(reply.error());
  }

 private:
  Engine engine_;
  std::string name_;
};

}  // namespace

std::unique_ptr<Endpoint> open_local(const ModelSource& source, const EngineOptions& options) {
  return std::make_unique<LocalEndpoint>(source, options);
}

}  // namespace convserve

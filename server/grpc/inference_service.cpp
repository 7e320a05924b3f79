#include "server/grpc/inference_service.h"

#include <ranges>

#include "engine/version.h"
#include "inference.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/messages.h"

namespace convserve {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;
using inference::GRPCInferenceService;

template <class Handler>
Reactor* answer(Context* context, const Handler& handler) {
  grpc::Status status;
  try {
    handler();
  } catch (const std::exception& exception) {
    status = to_status(Error::from(exception));
  }
  Reactor* reactor = context->DefaultReactor();
  reactor->Finish(status);
  return reactor;
}

ModelControl::Done finisher(Reactor* reactor) {
  return [reactor](const std::optional<Error>& failure) {
    reactor->Finish(failure ? to_status(*failure) : grpc::Status::OK);
  };
}

class InferenceService : public GRPCInferenceService::WithGenericMethod_ModelInfer<
                             GRPCInferenceService::CallbackService> {
 public:
  InferenceService(Engine& engine, ModelControl& control, OpenStreams& streams,
                   std::function<bool()> is_ready)
      : engine_(engine), control_(control), streams_(streams), is_ready_(std::move(is_ready)) {}

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* /*request*/,
                      inference::ServerLiveResponse* response) override {
    return answer(context, [&] { response->set_live(engine_.is_live()); });
  }

  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* /*request*/,
                       inference::ServerReadyResponse* response) override {
    return answer(context, [&] { response->set_ready(is_ready_()); });
  }

  // An unknown model is not an error here, so that a client can poll for one.
  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override {
    return answer(context, [&] {
      try {
        response->set_ready(entry_for(*request).model != nullptr);
      } catch (const Error& error) {
        if (error.code() != Code::NotFound) throw;
      }
    });
  }

  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* /*request*/,
                          inference::ServerMetadataResponse* response) override {
    return answer(context, [&] {
      response->set_name("convserve");
      response->set_version(version());
      for (const char* extension : {"classification", "model_configuration", "model_repository",
                                    "schedule_policy", "statistics"}) {
        response->add_extensions(extension);
      }
    });
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return answer(context, [&] {
      export_metadata(*entry_for(*request).ready_model(), *response);
      for (const ModelEntry& entry :
           engine_.repository().versions_of(request->name()) | std::views::reverse) {
        if (entry.model) response->add_versions(entry.version);
      }
    });
  }

  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override {
    return answer(context, [&] {
      export_config(*entry_for(*request).ready_model(), *response->mutable_config());
    });
  }

  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override {
    return answer(context, [&] {
      for (const ModelEntry& entry : control_.index()) {
        if (request->ready() && !entry.model) continue;
        inference::RepositoryIndexResponse::ModelIndex& added = *response->add_models();
        added.set_name(entry.name);
        added.set_version(entry.version);
        added.set_state(entry.state());
        added.set_reason(entry.failure);
      }
    });
  }

  Reactor* RepositoryModelLoad(Context* context,
                               const inference::RepositoryModelLoadRequest* request,
                               inference::RepositoryModelLoadResponse* /*response*/) override {
    if (!request->parameters().empty()) {
      return answer(context, [] {
        fail(Code::Unimplemented,
             "a load takes no config and no files; put them in the repository");
      });
    }
    Reactor* reactor = context->DefaultReactor();
    control_.load(request->model_name(), finisher(reactor));
    return reactor;
  }

  Reactor* RepositoryModelUnload(Context* context,
                                 const inference::RepositoryModelUnloadRequest* request,
                                 inference::RepositoryModelUnloadResponse* /*response*/) override {
    Reactor* reactor = context->DefaultReactor();
    control_.unload(request->model_name(), finisher(reactor));
    return reactor;
  }

  Reactor* ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                           inference::ModelStatisticsResponse* response) override {
    return answer(context, [&] {
      const bool is_for_all = request->name().empty();
      if (!is_for_all) entry_for(*request).ready_model();
      for (const ModelEntry& entry : engine_.repository().entries()) {
        const bool is_named = entry.name == request->name() &&
                              (request->version().empty() || entry.version == request->version());
        if (entry.model && (is_for_all || is_named)) {
          export_statistics(*entry.model, entry.metrics->statistics(),
                            *response->add_model_stats());
        }
      }
    });
  }

  StreamReactor* ModelStreamInfer(Context* context) override {
    return start_infer_stream(engine_, streams_, *context);
  }

 private:
  template <class Message>
  ModelEntry entry_for(const Message& request) const {
    return engine_.repository().find(request.name(), request.version());
  }

  Engine& engine_;
  ModelControl& control_;
  OpenStreams& streams_;
  std::function<bool()> is_ready_;
};

}  // namespace

std::shared_ptr<grpc::Service> make_inference_service(Engine& engine, ModelControl& control,
                                                      OpenStreams& streams,
                                                      std::function<bool()> is_ready) {
  return std::make_shared<InferenceService>(engine, control, streams, std::move(is_ready));
}

}  // namespace convserve

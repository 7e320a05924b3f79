#include "server/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <climits>

#include "inference.grpc.pb.h"
#include "large_image.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/grpc/large_image_call.h"
#include "server/grpc/messages.h"
#include "server/version.h"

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

class InferenceService : public GRPCInferenceService::CallbackService {
 public:
  explicit InferenceService(Engine& engine) : engine_(engine) {}

  void set_ready(bool is_ready) { is_ready_ = is_ready; }

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* /*request*/,
                      inference::ServerLiveResponse* response) override {
    return answer(context, [&] { response->set_live(engine_.is_live()); });
  }

  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* /*request*/,
                       inference::ServerReadyResponse* response) override {
    return answer(context, [&] { response->set_ready(is_ready_ && engine_.is_live()); });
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
      for (const char* extension : {"classification", "model_configuration", "model_repository"}) {
        response->add_extensions(extension);
      }
    });
  }

  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return answer(context, [&] {
      export_metadata(*entry_for(*request).ready_model(), *response);
      const std::vector<ModelEntry> entries = engine_.repository().entries();
      for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
        if (entry->name == request->name() && entry->model) response->add_versions(entry->version);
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
      for (const ModelEntry& entry : engine_.repository().entries()) {
        if (request->ready() && !entry.model) continue;
        inference::RepositoryIndexResponse::ModelIndex& added = *response->add_models();
        added.set_name(entry.name);
        added.set_version(entry.version);
        added.set_state(entry.state());
        added.set_reason(entry.failure);
      }
    });
  }

  Reactor* ModelInfer(Context* context, const inference::ModelInferRequest* request,
                      inference::ModelInferResponse* response) override {
    return start_infer_call(engine_, *context, *request, *response);
  }

  StreamReactor* ModelStreamInfer(Context* context) override {
    return start_infer_stream(engine_, *context);
  }

 private:
  template <class Message>
  ModelEntry entry_for(const Message& request) const {
    return engine_.repository().find(request.name(), request.version());
  }

  Engine& engine_;
  std::atomic<bool> is_ready_ = false;
};

class LargeImageService : public v1::LargeImage::CallbackService {
 public:
  explicit LargeImageService(Engine& engine) : engine_(engine) {}

  LargeImageReactor* Infer(Context* context) override {
    return start_large_image_call(engine_, *context);
  }

 private:
  Engine& engine_;
};

}  // namespace

struct GrpcServer::State {
  explicit State(Engine& engine) : service(engine), large_image(engine) {}

  InferenceService service;
  LargeImageService large_image;
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

GrpcServer::GrpcServer(Engine& engine, const std::string& address)
    : state_(std::make_unique<State>(engine)) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &state_->port);
  // Or a second server on the same port would start, and take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(INT_MAX);
  builder.SetMaxSendMessageSize(INT_MAX);
  builder.RegisterService(&state_->service);
  builder.RegisterService(&state_->large_image);
  // A client that vanishes without closing its connection would hold its run's memory for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  state_->server = builder.BuildAndStart();
  if (!state_->server) {
    fail(Code::Unavailable, "cannot listen on {} for gRPC; if the port is taken, set --grpc-port",
         address);
  }
  set_ready(false);
}

GrpcServer::~GrpcServer() { shut_down(std::chrono::seconds(0)); }

int GrpcServer::port() const { return state_->port; }

void GrpcServer::set_ready(bool is_ready) {
  grpc::HealthCheckServiceInterface& health = *state_->server->GetHealthCheckService();
  health.SetServingStatus(GRPCInferenceService::service_full_name(), is_ready);
  health.SetServingStatus(v1::LargeImage::service_full_name(), is_ready);
  health.SetServingStatus(is_ready);
  state_->service.set_ready(is_ready);
}

void GrpcServer::shut_down(std::chrono::seconds grace) {
  set_ready(false);
  state_->server->Shutdown(std::chrono::system_clock::now() + grace);
}

}  // namespace convserve

#include "server/grpc/inference_service.h"

#include "inference.grpc.pb.h"
#include "server/grpc/calls.h"
#include "server/protocol/answers.h"

namespace convserve {
namespace {

using Context = grpc::CallbackServerContext;
using Reactor = grpc::ServerUnaryReactor;
using inference::GRPCInferenceService;

class InferenceService : public GRPCInferenceService::WithGenericMethod_ModelInfer<
                             GRPCInferenceService::CallbackService> {
 public:
  explicit InferenceService(convserve::Service& service) : service_(service) {}

  Reactor* ServerLive(Context* context, const inference::ServerLiveRequest* request,
                      inference::ServerLiveResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* ServerReady(Context* context, const inference::ServerReadyRequest* request,
                       inference::ServerReadyResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* ModelReady(Context* context, const inference::ModelReadyRequest* request,
                      inference::ModelReadyResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* ServerMetadata(Context* context, const inference::ServerMetadataRequest* request,
                          inference::ServerMetadataResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* ModelMetadata(Context* context, const inference::ModelMetadataRequest* request,
                         inference::ModelMetadataResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* ModelConfig(Context* context, const inference::ModelConfigRequest* request,
                       inference::ModelConfigResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* RepositoryIndex(Context* context, const inference::RepositoryIndexRequest* request,
                           inference::RepositoryIndexResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* ModelStatistics(Context* context, const inference::ModelStatisticsRequest* request,
                           inference::ModelStatisticsResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* SystemSharedMemoryStatus(
      Context* context, const inference::SystemSharedMemoryStatusRequest* request,
      inference::SystemSharedMemoryStatusResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* SystemSharedMemoryRegister(
      Context* context, const inference::SystemSharedMemoryRegisterRequest* request,
      inference::SystemSharedMemoryRegisterResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* SystemSharedMemoryUnregister(
      Context* context, const inference::SystemSharedMemoryUnregisterRequest* request,
      inference::SystemSharedMemoryUnregisterResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* CudaSharedMemoryStatus(Context* context,
                                  const inference::CudaSharedMemoryStatusRequest* request,
                                  inference::CudaSharedMemoryStatusResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* CudaSharedMemoryUnregister(
      Context* context, const inference::CudaSharedMemoryUnregisterRequest* request,
      inference::CudaSharedMemoryUnregisterResponse* response) override {
    return respond(*context, *request, *response);
  }
  Reactor* RepositoryModelLoad(Context* context,
                               const inference::RepositoryModelLoadRequest* request,
                               inference::RepositoryModelLoadResponse* /*response*/) override {
    return command(*context, *request);
  }
  Reactor* RepositoryModelUnload(Context* context,
                                 const inference::RepositoryModelUnloadRequest* request,
                                 inference::RepositoryModelUnloadResponse* /*response*/) override {
    return command(*context, *request);
  }
  StreamReactor* ModelStreamInfer(Context* context) override {
    return start_infer_stream(service_, *context);
  }

 private:
  template <class Question, class Answer>
  Reactor* respond(Context& context, const Question& request, Answer& response) {
    Reactor* reactor = context.DefaultReactor();
    try {
      authorize(service_, context, kRoleFor<Question>);
      response = answer(service_, request);
      reactor->Finish(grpc::Status::OK);
    } catch (const std::exception& exception) {
      reactor->Finish(to_status(Error::from(exception)));
    }
    return reactor;
  }

  template <class Command>
  Reactor* command(Context& context, const Command& request) {
    Reactor* reactor = context.DefaultReactor();
    try {
      authorize(service_, context, kRoleFor<Command>);
      carry_out(service_, request, [reactor](const std::optional<Error>& failure) {
        reactor->Finish(to_status(failure));
      });
    } catch (const Error& error) {
      reactor->Finish(to_status(error));
    }
    return reactor;
  }

  convserve::Service& service_;
};

}  // namespace

std::shared_ptr<grpc::Service> make_inference_service(Service& service) {
  return std::make_shared<InferenceService>(service);
}

}  // namespace convserve

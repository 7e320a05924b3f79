#include "server/protocol/answers.h"

#include <ranges>

#include "base/text.h"
#include "engine/version.h"
#include "server/protocol/messages.h"

namespace convserve {
namespace {

template <class Message>
ModelEntry entry_for(Service& service, const Message& request) {
  return service.engine.repository().find(request.name(), request.version());
}

}  // namespace

inference::ServerLiveResponse answer(Service& service,
                                     const inference::ServerLiveRequest& /*request*/) {
  inference::ServerLiveResponse response;
  response.set_live(service.engine.is_live());
  return response;
}

inference::ServerReadyResponse answer(Service& service,
                                      const inference::ServerReadyRequest& /*request*/) {
  inference::ServerReadyResponse response;
  response.set_ready(service.is_ready());
  return response;
}

// An unknown model is not an error here, so that a client can poll for one.
inference::ModelReadyResponse answer(Service& service,
                                     const inference::ModelReadyRequest& request) {
  inference::ModelReadyResponse response;
  try {
    response.set_ready(entry_for(service, request).model != nullptr);
  } catch (const Error& error) {
    if (error.code() != Code::NotFound) throw;
  }
  return response;
}

inference::ServerMetadataResponse answer(Service& service,
                                         const inference::ServerMetadataRequest& /*request*/) {
  inference::ServerMetadataResponse response;
  response.set_name("convserve");
  response.set_version(version());
  for (const char* extension :
       {"binary_tensor_data", "classification", "model_configuration", "model_repository",
        "parameters", "schedule_policy", "statistics"}) {
    response.add_extensions(extension);
  }
  if (service.options.allows_shared_memory) response.add_extensions("system_shared_memory");
  return response;
}

inference::ModelMetadataResponse answer(Service& service,
                                        const inference::ModelMetadataRequest& request) {
  inference::ModelMetadataResponse response;
  export_metadata(*entry_for(service, request).ready_model(), response);
  for (const ModelEntry& entry :
       service.engine.repository().versions_of(request.name()) | std::views::reverse) {
    if (entry.model) response.add_versions(entry.version);
  }
  return response;
}

inference::ModelConfigResponse answer(Service& service,
                                      const inference::ModelConfigRequest& request) {
  inference::ModelConfigResponse response;
  export_config(*entry_for(service, request).ready_model(), *response.mutable_config());
  return response;
}

inference::RepositoryIndexResponse answer(Service& service,
                                          const inference::RepositoryIndexRequest& request) {
  inference::RepositoryIndexResponse response;
  for (const ModelEntry& entry : service.control.index()) {
    if (request.ready() && !entry.model) continue;
    inference::RepositoryIndexResponse::ModelIndex& added = *response.add_models();
    added.set_name(entry.name);
    added.set_version(entry.version);
    added.set_state(entry.state());
    added.set_reason(entry.failure);
  }
  return response;
}

inference::ModelStatisticsResponse answer(Service& service,
                                          const inference::ModelStatisticsRequest& request) {
  inference::ModelStatisticsResponse response;
  const bool is_for_all = request.name().empty();
  if (!is_for_all) entry_for(service, request).ready_model();
  for (const ModelEntry& entry : service.engine.repository().entries()) {
    const bool is_named = entry.name == request.name() &&
                          (request.version().empty() || entry.version == request.version());
    if (entry.model && (is_for_all || is_named)) {
      export_statistics(*entry.model, entry.metrics->statistics(), *response.add_model_stats());
    }
  }
  return response;
}

inference::SystemSharedMemoryStatusResponse answer(
    Service& service, const inference::SystemSharedMemoryStatusRequest& request) {
  inference::SystemSharedMemoryStatusResponse response;
  for (const SharedRegion& region : service.regions.all()) {
    if (!request.name().empty() && request.name() != region.name) continue;
    auto& status = (*response.mutable_regions())[region.name];
    status.set_name(region.name);
    status.set_key(region.key);
    status.set_offset(region.offset);
    status.set_byte_size(region.size);
  }
  if (!request.name().empty() && response.regions().empty())
    fail(Code::NotFound, "no region {} is registered", in_quotes(request.name()));
  return response;
}

inference::SystemSharedMemoryRegisterResponse answer(
    Service& service, const inference::SystemSharedMemoryRegisterRequest& request) {
  service.regions.add(request.name(), request.key(), request.offset(), request.byte_size());
  return {};
}

inference::SystemSharedMemoryUnregisterResponse answer(
    Service& service, const inference::SystemSharedMemoryUnregisterRequest& request) {
  service.regions.remove(request.name());
  return {};
}

inference::CudaSharedMemoryStatusResponse answer(
    Service& /*service*/, const inference::CudaSharedMemoryStatusRequest& request) {
  if (!request.name().empty())
    fail(Code::NotFound, "no CUDA region {} is registered", in_quotes(request.name()));
  return {};
}

inference::CudaSharedMemoryUnregisterResponse answer(
    Service& service, const inference::CudaSharedMemoryUnregisterRequest& /*request*/) {
  service.regions.require_allowed();
  return {};
}

void carry_out(Service& service, const inference::RepositoryModelLoadRequest& request,
               ModelControl::Done done) {
  if (request.parameters().empty()) {
    service.control.load(request.model_name(), std::move(done));
  } else {
    done(Error(Code::Unimplemented,
               "a load takes no config and no files; put them in the repository"));
  }
}

void carry_out(Service& service, const inference::RepositoryModelUnloadRequest& request,
               ModelControl::Done done) {
  service.control.unload(request.model_name(), std::move(done));
}

}  // namespace convserve

#pragma once

#include "inference.pb.h"
#include "server/service.h"

// KServe's calls other than inference, for either transport.

namespace convserve {

inference::ServerLiveResponse answer(Service& service, const inference::ServerLiveRequest& request);
inference::ServerReadyResponse answer(Service& service,
                                      const inference::ServerReadyRequest& request);
inference::ModelReadyResponse answer(Service& service, const inference::ModelReadyRequest& request);
inference::ServerMetadataResponse answer(Service& service,
                                         const inference::ServerMetadataRequest& request);
inference::ModelMetadataResponse answer(Service& service,
                                        const inference::ModelMetadataRequest& request);
inference::ModelConfigResponse answer(Service& service,
                                      const inference::ModelConfigRequest& request);
inference::RepositoryIndexResponse answer(Service& service,
                                          const inference::RepositoryIndexRequest& request);
inference::ModelStatisticsResponse answer(Service& service,
                                          const inference::ModelStatisticsRequest& request);
inference::SystemSharedMemoryStatusResponse answer(
    Service& service, const inference::SystemSharedMemoryStatusRequest& request);
inference::SystemSharedMemoryRegisterResponse answer(
    Service& service, const inference::SystemSharedMemoryRegisterRequest& request);
inference::SystemSharedMemoryUnregisterResponse answer(
    Service& service, const inference::SystemSharedMemoryUnregisterRequest& request);
inference::CudaSharedMemoryStatusResponse answer(
    Service& service, const inference::CudaSharedMemoryStatusRequest& request);
inference::CudaSharedMemoryUnregisterResponse answer(
    Service& service, const inference::CudaSharedMemoryUnregisterRequest& request);

// These two take time, and call `done` once, on any thread.
void carry_out(Service& service, const inference::RepositoryModelLoadRequest& request,
               ModelControl::Done done);
void carry_out(Service& service, const inference::RepositoryModelUnloadRequest& request,
               ModelControl::Done done);

// Who may make a call.
template <class Message>
inline constexpr Role kRoleFor = Role::User;
template <>
inline constexpr Role kRoleFor<inference::ServerLiveRequest> = Role::Anyone;
template <>
inline constexpr Role kRoleFor<inference::ServerReadyRequest> = Role::Anyone;
template <>
inline constexpr Role kRoleFor<inference::ModelReadyRequest> = Role::Anyone;
template <>
inline constexpr Role kRoleFor<inference::RepositoryModelLoadRequest> = Role::Admin;
template <>
inline constexpr Role kRoleFor<inference::RepositoryModelUnloadRequest> = Role::Admin;
template <>
inline constexpr Role kRoleFor<inference::SystemSharedMemoryRegisterRequest> = Role::Admin;
template <>
inline constexpr Role kRoleFor<inference::SystemSharedMemoryUnregisterRequest> = Role::Admin;
template <>
inline constexpr Role kRoleFor<inference::CudaSharedMemoryUnregisterRequest> = Role::Admin;

}  // namespace convserve

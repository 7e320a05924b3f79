#include "tests/support/nvidia/simulated_cuda.h"

#include <gtest/gtest.h>

#include <cstring>
#include <mutex>
#include <optional>

#include "tests/support/nvidia/simulated_gpus.h"

namespace convserve::test {
namespace {

using Kind = GpuTask::Kind;
constexpr int kHost = SimulatedGpus::kHost;

std::recursive_mutex mutex;
std::optional<SimulatedGpus> simulation;
thread_local int current_gpu = 0;

SimulatedGpus& gpus() {
  if (!simulation) throw std::logic_error("there is no SimulatedCuda");
  return *simulation;
}

// A call that takes effect unless it fails.
cudaError_t call(const std::function<void()>& effect) {
  const std::scoped_lock lock(mutex);
  EXPECT_NE(current_gpu, 0) << "no GPU was selected";
  if (gpus().counts.calls++ == gpus().failing_call) return cudaErrorUnknown;
  if (gpus().broken.contains(current_gpu)) return cudaErrorIllegalAddress;
  effect();
  return cudaSuccess;
}

// One that takes effect even if it fails.
cudaError_t settle(const std::function<void()>& effect) {
  const std::scoped_lock lock(mutex);
  effect();
  return call([] {});
}

cudaError_t enqueue(cudaStream_t stream, GpuTask task) {
  return call([&] {
    EXPECT_EQ(stream->gpu, current_gpu) << "the stream is another GPU's";
    EXPECT_FALSE(stream->capture && task.kind == Kind::Marker) << "an event spoils a capture";
    gpus().enqueue(*stream, std::move(task));
  });
}

template <class Handle>
void create(Handle*& handle, Handle value) {
  ++gpus().live_handles;
  handle = new Handle(std::move(value));
}

template <class Handle>
cudaError_t destroy(Handle* handle) {
  const std::scoped_lock lock(mutex);
  --gpus().live_handles;
  delete handle;
  return cudaSuccess;
}

cudaError_t free_block(void* block) {
  const std::scoped_lock lock(mutex);
  gpus().finish_work_of(current_gpu);
  gpus().free(block);
  return cudaSuccess;
}

int owner_of(const void* first, size_t bytes) {
  const std::scoped_lock lock(mutex);
  return gpus().owner_of(first, bytes);
}

// The memory must still be there when the copy runs.
GpuTask copy(void* target, int target_owner, const void* source, int source_owner, size_t bytes) {
  const Kind transfer = target_owner == kHost ? Kind::Download : Kind::Upload;
  return {target_owner > 0 && source_owner > 0 ? Kind::Kernel : transfer, [=] {
            ASSERT_EQ(owner_of(target, bytes), target_owner);
            ASSERT_EQ(owner_of(source, bytes), source_owner);
            std::memcpy(target, source, bytes);
          }};
}

using PeerFault = SimulatedCuda::PeerFault;

PeerFault fault_between(int from, int to) {
  const std::scoped_lock lock(mutex);
  return gpus().peer_faults[{from, to}];
}

}  // namespace

SimulatedCuda::SimulatedCuda(unsigned seed) { simulation.emplace(std::mt19937(seed)); }

SimulatedCuda::~SimulatedCuda() {
  EXPECT_TRUE(simulation && simulation->blocks.empty() && simulation->live_handles == 0);
  EXPECT_TRUE(simulation && simulation->is_freed_memory_untouched());
  simulation.reset();
}

SimulatedCuda::Counts SimulatedCuda::counts() {
  const std::scoped_lock lock(mutex);
  return gpus().counts;
}

void SimulatedCuda::fail_call(int64_t number) {
  const std::scoped_lock lock(mutex);
  gpus().failing_call = number;
}

void SimulatedCuda::break_gpu(int index) {
  const std::scoped_lock lock(mutex);
  gpus().broken.insert(index);
}

void SimulatedCuda::hang_gpu(int index) {
  const std::scoped_lock lock(mutex);
  gpus().hung.insert(index);
}

void SimulatedCuda::resume() {
  const std::scoped_lock lock(mutex);
  for (const int index : std::exchange(gpus().hung, {})) gpus().finish_work_of(index);
}

void SimulatedCuda::set_peer_fault(int from, int to, PeerFault fault) {
  const std::scoped_lock lock(mutex);
  gpus().peer_faults[{from, to}] = fault;
}

cudaError_t SimulatedCuda::launch(cudaStream_t stream, std::function<void()> kernel) {
  return enqueue(stream, {Kind::Kernel, std::move(kernel)});
}

// With C linkage, these are the functions that CUDA's header declares.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a simulated failure"; }

cudaError_t cudaGetDevice(int* device) {
  *device = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return settle([&] { current_gpu = device; });
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int device, int peer) {
  return call([&] { *can_access = fault_between(device, peer) != PeerFault::NoAccess; });
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned /*flags*/) {
  return call([&] { EXPECT_NE(peer, current_gpu); });
}

cudaError_t cudaMalloc(void** block, size_t bytes) {
  return call([&] {
    ++gpus().counts.stalls;
    *block = gpus().allocate(current_gpu, bytes);
  });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int /*device*/) {
  static CUmemPoolHandle_st any;
  return call([&] { *pool = &any; });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, cudaMemPoolAttr /*name*/,
                                    void* /*value*/) {
  return call([] {});
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t /*pool*/, const cudaMemAccessDesc* access,
                                 size_t /*count*/) {
  return call([&] { EXPECT_EQ(access->location.id, current_gpu); });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*kept*/) {
  return call([] { ++gpus().counts.pool_trims; });
}

cudaError_t cudaMallocAsync(void** block, size_t bytes, cudaStream_t stream) {
  return call([&] { *block = gpus().allocate(stream->gpu, bytes); });
}

// Unlike cudaFree, it waits for no other stream.
cudaError_t cudaFreeAsync(void* block, cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  EXPECT_EQ(owner_of(block, 1), stream->gpu);
  gpus().free(block);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** block, size_t bytes, unsigned /*flags*/) {
  return call([&] { *block = gpus().allocate(kHost, bytes); });
}

cudaError_t cudaFree(void* block) {
  const std::scoped_lock lock(mutex);
  ++gpus().counts.stalls;
  return free_block(block);
}

cudaError_t cudaFreeHost(void* block) { return free_block(block); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  return call([&] { attributes->device = owner_of(address, 1); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return enqueue(stream, {Kind::Kernel, [=] { std::memset(target, value, bytes); }});
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const int to = owner_of(target, bytes);
  const int from = owner_of(source, bytes);
  EXPECT_TRUE(to == stream->gpu || to == kHost);
  EXPECT_TRUE(from == stream->gpu || from == kHost || kind == cudaMemcpyHostToDevice);
  if (from != 0) return enqueue(stream, copy(target, to, source, from, bytes));
  // CUDA has read pageable memory by the time that it returns.
  const std::string read(static_cast<const char*>(source), bytes);
  return enqueue(stream, {Kind::Upload, [=] { std::memcpy(target, read.data(), bytes); }});
}

cudaError_t cudaMemcpyPeerAsync(void* target, int to, const void* source, int from, size_t bytes,
                                cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  ++gpus().counts.peer_copies;
  if (fault_between(from, to) == PeerFault::LosesWrites) bytes = 0;
  return enqueue(stream, copy(target, to, source, from, bytes));
}

cudaError_t cudaMemcpy3DPeerAsync(const cudaMemcpy3DPeerParms* parameters, cudaStream_t stream) {
  cudaMemcpy3DPeerParms p = *parameters;
  const PeerFault fault = fault_between(p.srcDevice, p.dstDevice);
  if (fault == PeerFault::LosesWrites) p.extent.height = 0;
  if (fault == PeerFault::CorruptsPitchedRows) --p.extent.width;
  EXPECT_EQ(p.extent.depth, 1);
  EXPECT_GE(std::min(p.srcPtr.pitch, p.dstPtr.pitch), p.extent.width);
  const std::scoped_lock lock(mutex);
  ++gpus().counts.peer_copies;
  return SimulatedCuda::launch(stream, [p] {
    for (size_t row = 0; row < p.extent.height; ++row) {
      const auto start = [&](cudaPitchedPtr rows) {
        return static_cast<std::byte*>(rows.ptr) + (row * rows.pitch);
      };
      copy(start(p.dstPtr), p.dstDevice, start(p.srcPtr), p.srcDevice, p.extent.width).run();
    }
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  EXPECT_EQ(flags, cudaStreamNonBlocking);
  return call([&] {
    create(*stream, {current_gpu});
    gpus().streams.push_back(*stream);
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  gpus().run_until([&] { return stream->queue.empty(); });
  std::erase(gpus().streams, stream);
  return destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return settle([&] {
    EXPECT_FALSE(stream->capture);
    gpus().run_until([&] { return stream->queue.empty(); });
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  bool is_busy = false;
  const cudaError_t status = call([&] { is_busy = !stream->queue.empty(); });
  return is_busy ? cudaErrorNotReady : status;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  EXPECT_TRUE(event->is_reached) << "waiting for an event that was not recorded does nothing";
  return enqueue(stream, {.after = event->is_reached});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return call([&] { create(*event, {current_gpu, (flags & cudaEventDisableTiming) == 0}); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  EXPECT_EQ(event->gpu, stream->gpu);
  event->is_reached = std::make_shared<bool>();
  return enqueue(stream, {.run = [is_reached = event->is_reached] { *is_reached = true; }});
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::scoped_lock lock(mutex);
  if (!*event->is_reached && gpus().engine() % 2 == 0) return cudaErrorNotReady;
  try {
    gpus().run_until([&] { return *event->is_reached; });
  } catch (const std::logic_error&) {
    if (gpus().hung.empty()) throw;
    return cudaErrorNotReady;
  }
  return call([] {});
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&] {
    for (cudaEvent_t event : {start, end}) EXPECT_TRUE(event->has_time && *event->is_reached);
    *milliseconds = 1;
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return call([&] {
    EXPECT_FALSE(stream->capture);
    stream->capture = std::make_unique<CUgraph_st>();
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::scoped_lock lock(mutex);
  const std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
  return call([&] { create(*graph, *captured); });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return call([&] { create(*executable, {*graph}); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const std::scoped_lock lock(mutex);
  ++gpus().counts.graph_launches;
  return SimulatedCuda::launch(stream, [tasks = executable->tasks] {
    for (const GpuTask& task : tasks) task.run();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return destroy(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return destroy(executable); }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace convserve::test

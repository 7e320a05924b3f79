#include "backends/cuda/nvidia/nvidia_stream.h"

#include <cstring>

#include "backends/cuda/gpu.h"
#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/nvidia/peer_copy.h"
#include "backends/cuda/walks.h"
#include "backends/device.h"
#include "graph/error.h"

namespace convserve::cuda {
namespace {

// A CUDA graph holds addresses, so a plan has one for each arena that it runs in, by its scratch.
// It is null where the launches could not be captured.
using Graphs = std::map<const std::byte*, std::shared_ptr<CUgraphExec_st>>;

void run(const Launch& launch) {
  with_context(launch.context,
               [&] { launch.kernel->run({launch.inputs, launch.output, launch.scratch}); });
}

// Nothing runs during a capture, so after a failure the launches can still be made one by one.
std::shared_ptr<CUgraphExec_st> capture(const std::vector<Launch>& launches, cudaStream_t stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
  bool is_whole = true;
  try {
    for (const Launch& launch : launches) run(launch);
  } catch (...) {
    is_whole = false;
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  const bool is_made = cudaStreamEndCapture(stream, &graph) == cudaSuccess && is_whole &&
                       cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess;
  if (graph != nullptr) cudaGraphDestroy(graph);
  return is_made ? own(executable, cudaGraphExecDestroy) : nullptr;
}

// Null on a plan's first run, when the libraries may load kernels and allocate.
cudaGraphExec_t graph_for(const std::vector<Launch>& launches, const Recording& recording,
                          cudaStream_t stream) {
  constexpr size_t kMostArenas = 8;
  if (!recording) return nullptr;
  Graphs& graphs = *static_cast<Graphs*>(recording.get());
  const std::byte* arena = launches.front().scratch;
  if (!graphs.contains(arena)) {
    // One that is still running is freed when it ends.
    if (graphs.size() == kMostArenas) graphs.clear();
    graphs.emplace(arena, capture(launches, stream));
  }
  return graphs.at(arena).get();
}

}  // namespace

NvidiaStream::NvidiaStream(int index, GpuMemory& memory)
    : index_(index), memory_(memory), fault_(memory.allocate(sizeof(int32_t))) {
  write(fault_.get(), std::array<std::byte, sizeof(int32_t)>{});
}

void NvidiaStream::write(std::byte* target, std::span<const std::byte> bytes) {
  use_gpu(index_);
  check(cudaMemcpyAsync(target, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, uploads_.get()),
        "upload weights");
  check(cudaStreamSynchronize(uploads_.get()), "upload weights");
}

void NvidiaStream::attempt(const std::function<void()>& work) {
  if (turn_.failure) return;
  try {
    use_gpu(index_);
    work();
  } catch (...) {
    turn_.failure = std::current_exception();
  }
}

void NvidiaStream::move_to(const StreamHandle& stream) {
  if (turn_.current == stream) return;
  if (turn_.current == compute_) {
    turn_.stop = record_event(compute_, cudaEventDefault);
    wait_for(stream, turn_.stop);
  } else if (turn_.current) {
    wait_for(stream, record_event(turn_.current));
  }
  turn_.current = stream;
  if (stream == compute_ && !turn_.start) turn_.start = record_event(compute_, cudaEventDefault);
}

void NvidiaStream::launch(Launch launch) {
  attempt([&] {
    move_to(compute_);
    run(launch);
  });
}

void NvidiaStream::launch_all(std::vector<Launch> launches, Recording& recording) {
  attempt([&] {
    move_to(compute_);
    if (cudaGraphExec_t graph = graph_for(launches, recording, compute_.get())) {
      check(cudaGraphLaunch(graph, compute_.get()), "launch a graph");
      return;
    }
    for (const Launch& launch : launches) run(launch);
    if (!recording) recording = std::make_shared<Graphs>();
  });
}

void NvidiaStream::copy(View from, const std::byte* source, View to, std::byte* target) {
  attempt([&] {
    move_to(compute_);
    if (memory_.owns(source) && memory_.owns(target)) {
      check(launch_job(copy_job(from, source, to, target), compute_.get()), "launch a copy");
    } else {
      copy_between_gpus(from, source, to, target, compute_.get());
    }
  });
}

void NvidiaStream::upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) {
  attempt([&] {
    std::byte* staged = turn_.staging.emplace_back(pinned_.take(bytes)).get();
    fill(staged);
    move_to(uploads_);
    check(cudaMemcpyAsync(target, staged, bytes, cudaMemcpyHostToDevice, uploads_.get()), "upload");
  });
}

void NvidiaStream::download(const std::byte* source, int64_t bytes,
                            std::function<void(const std::byte*)> drain) {
  attempt([&] {
    std::byte* staged = turn_.staging.emplace_back(pinned_.take(bytes)).get();
    move_to(downloads_);
    check(cudaMemcpyAsync(staged, source, bytes, cudaMemcpyDeviceToHost, downloads_.get()),
          "download");
    turn_.drains.emplace_back([staged, drain = std::move(drain)] { drain(staged); });
  });
}

// After a failure there is no event, and nothing to wait for, since the run is lost anyway.
Event NvidiaStream::record() {
  EventHandle event;
  attempt([&] {
    move_to(compute_);
    event = record_event(compute_);
  });
  return event;
}

void NvidiaStream::wait(Event event) {
  if (!event) return;
  attempt([&] {
    move_to(compute_);
    wait_for(compute_, std::static_pointer_cast<CUevent_st>(event));
  });
}

void NvidiaStream::prepare(std::function<void()> work) { attempt(work); }

void NvidiaStream::notify(std::function<void(std::exception_ptr)> done) {
  // Even a failed turn must be waited for, or its memory would be used again too soon.
  const std::exception_ptr first_failure = std::exchange(turn_.failure, nullptr);
  EventHandle end;
  Buffer fault;
  attempt([&] {
    if (!turn_.current) return;
    fault = pinned_.take(sizeof(int32_t));
    // A copy would queue behind the downloads, and hold up the next turn's computing with it.
    const CopyJob report{
        .source = {{fault_.get()}}, .target = {{fault.get()}}, .unit_bytes = sizeof(int32_t)};
    check(launch_job(report, compute_.get()), "look for faults");
    check(cudaMemsetAsync(fault_.get(), 0, sizeof(int32_t), compute_.get()), "clear faults");
    move_to(downloads_);
    wait_for(downloads_, record_event(compute_));
    end = record_event(downloads_);
  });
  if (turn_.current && !end) finish_now();
  if (first_failure) turn_.failure = first_failure;
  waiter_.post([this, turn = std::exchange(turn_, {}), end, fault, done = std::move(done)] mutable {
    try {
      complete(turn, end, fault);
    } catch (...) {
      if (!turn.failure) turn.failure = std::current_exception();
    }
    if (turn.failure) look_for_damage();
    const std::exception_ptr failure = std::exchange(turn, {}).failure;
    done(failure);
  });
}

// On the feeding thread, since waiting for the computing stream would spoil a capture on it.
void NvidiaStream::finish_now() {
  cudaSetDevice(index_);
  cudaMemsetAsync(fault_.get(), 0, sizeof(int32_t), compute_.get());
  for (const StreamHandle& stream : {uploads_, compute_, downloads_}) {
    cudaStreamSynchronize(stream.get());
  }
}

// An error that the GPU still reports afterwards is sticky: it is of no more use to this process.
void NvidiaStream::look_for_damage() {
  cudaError_t status = cudaSetDevice(index_);
  if (status == cudaSuccess) status = cudaStreamQuery(uploads_.get());
  if (status != cudaSuccess && status != cudaErrorNotReady) is_broken_ = true;
}

void NvidiaStream::complete(Turn& turn, const EventHandle& end, const Buffer& fault) {
  if (!end) return;
  use_gpu(index_);
  check(cudaEventSynchronize(end.get()), "finish its work");
  if (turn.failure) return;
  if (turn.start && turn.stop) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, turn.start.get(), turn.stop.get()), "time its work");
    busy_seconds_ += milliseconds / 1e3;
  }
  int32_t reported = 0;
  std::memcpy(&reported, fault.get(), sizeof reported);
  check_fault(reported);
  for (const std::function<void()>& drain : turn.drains) drain();
}

}  // namespace convserve::cuda

#include "backends/cuda/nvidia/nvidia_stream.h"

#include <cstring>

#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/walks.h"
#include "backends/device.h"
#include "base/error.h"

namespace convserve::cuda {
namespace {

// A CUDA graph holds addresses, so a plan has one for each arena that it runs in, by its scratch.
// It is null where the launches could not be captured.
using Graphs = std::map<const std::byte*, std::shared_ptr<CUgraphExec_st>>;

void keep_first_failure(std::exception_ptr& failure, const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    if (!failure) failure = std::current_exception();
  }
}

// CUDA's own copy might queue behind transfers, and hold up the computing stream with it.
void copy_by_kernel(const std::byte* source, std::byte* target, int64_t bytes,
                    const StreamHandle& stream) {
  const View row = View::row_major({DType::UInt8, {bytes}});
  check(launch_functor(copy_functor(row, source, row, target), stream.get()), "launch a copy");
}

void run(const Launch& launch) {
  with_context(launch.context,
               [&] { launch.kernel->run({launch.inputs, launch.output, launch.scratch}); });
}

std::shared_ptr<CUgraphExec_st> capture(const std::vector<Launch>& launches, cudaStream_t stream) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
  std::exception_ptr failure;
  keep_first_failure(failure, [&] {
    for (const Launch& launch : launches) run(launch);
  });
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  keep_first_failure(failure, [&] {
    check(cudaStreamEndCapture(stream, &graph), "end a graph");
    if (!failure) check(cudaGraphInstantiate(&executable, graph, 0), "instantiate a graph");
  });
  if (graph != nullptr) cudaGraphDestroy(graph);
  if (failure) std::rethrow_exception(failure);
  return own(executable, cudaGraphExecDestroy);
}

// Null on a plan's first run, when the libraries may load kernels and allocate.
cudaGraphExec_t graph_for(const std::vector<Launch>& launches, const Recording& recording,
                          cudaStream_t stream, std::optional<std::string>& warning) {
  constexpr size_t kMostArenas = 8;
  if (!recording) return nullptr;
  Graphs& graphs = *static_cast<Graphs*>(recording.get());
  const std::byte* arena = launches.front().scratch;
  if (!graphs.contains(arena)) {
    // One that is still running is freed when it ends.
    if (graphs.size() == kMostArenas) graphs.clear();
    try {
      graphs.emplace(arena, capture(launches, stream));
    } catch (const std::exception& error) {
      // Nothing runs during a capture, so the launches can still be made one by one.
      graphs.emplace(arena, nullptr);
      warning = text("a plan runs without a CUDA graph, and so more slowly: {}", error.what());
    }
  }
  return graphs.at(arena).get();
}

}  // namespace

NvidiaStream::NvidiaStream(int index, const GpuOptions& options, int64_t relay_bytes)
    : index_(index),
      uses_graphs_(options.uses_graphs),
      memory_(index, options.uses_memory_pool),
      inward_(memory_, relay_bytes, {uploads_, copy_bytes}, {compute_, copy_by_kernel}),
      outward_(memory_, relay_bytes, {compute_, copy_by_kernel}, {downloads_, copy_bytes}),
      fault_(memory_.allocate(sizeof(int32_t))),
      pinned_(options.pinned, lock_pages) {
  write(fault_.get(), std::array<std::byte, sizeof(int32_t)>{});
}

// Freeing the pool's memory does not wait for the work that uses it.
NvidiaStream::~NvidiaStream() { synchronize_streams(); }

// On a GPU that broke while idle, runs fail here, before they give the stream any work.
Buffer NvidiaStream::allocate(int64_t bytes) {
  health_.require_intact();
  try {
    const Health::Wait wait(health_);
    return memory_.allocate(bytes);
  } catch (const Error&) {
    look_for_damage();
    throw;
  }
}

void NvidiaStream::write(std::byte* target, std::span<const std::byte> bytes) {
  health_.require_intact();
  const Health::Wait wait(health_);
  use_gpu(index_);
  check(cudaMemcpyAsync(target, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, uploads_.get()),
        "upload weights");
  health_.await(record_event(uploads_));
}

void NvidiaStream::attempt(const std::function<void()>& work) {
  if (turn_.failure) return;
  keep_first_failure(turn_.failure, [&] {
    health_.require_intact();
    use_gpu(index_);
    work();
  });
}

// A launch waits too, once the GPU's queue is full.
void NvidiaStream::compute(const std::function<void()>& work) {
  attempt([&] {
    const Health::Wait wait(health_);
    start_computing();
    issue_downloads([&](const Download& download) {
      outward_.copy(download.source, download.staged.get(), download.bytes);
    });
    work();
  });
}

void NvidiaStream::start_computing() {
  if (turn_.start) return;
  if (!turn_.uploads.empty()) wait_for(compute_, record_event(uploads_));
  turn_.start = record_event(compute_, cudaEventDefault);
}

void NvidiaStream::issue_downloads(const std::function<void(const Download&)>& issue) {
  while (turn_.downloads_issued < turn_.downloads.size()) {
    Download& download = turn_.downloads[turn_.downloads_issued++];
    issue(download);
    download.arrived = record_event(downloads_);
  }
}

void NvidiaStream::launch(Launch launch) {
  compute([&] { run(launch); });
}

void NvidiaStream::launch_all(std::vector<Launch> launches, Recording& recording) {
  compute([&] {
    if (cudaGraphExec_t graph = graph_for(launches, recording, compute_.get(), warning_)) {
      check(cudaGraphLaunch(graph, compute_.get()), "launch a graph");
      return;
    }
    for (const Launch& launch : launches) run(launch);
    if (!recording && uses_graphs_) recording = std::make_shared<Graphs>();
  });
}

void NvidiaStream::copy(View from, const std::byte* source, View to, std::byte* target) {
  if (!memory_.owns(source) || !memory_.owns(target)) {
    copy_with_peer({std::move(from), source, std::move(to), target});
    return;
  }
  compute([&] {
    check(launch_functor(copy_functor(from, source, to, target), compute_.get()), "launch a copy");
  });
}

void NvidiaStream::copy_with_peer(const PeerCopy& copy) {
  const bool is_to_peer = memory_.owns(copy.source);
  const std::byte* const remote = is_to_peer ? copy.target : copy.source;
  std::byte* pinned = nullptr;
  attempt([&] {
    turn_.peer_blocks.insert(GpuMemory::block_at(remote));
    if (!staging_.has_peers() || !staging_.has_peer(gpu_holding(remote))) return;
    const int64_t bytes = TensorType{copy.to.dtype, copy.to.shape()}.bytes();
    pinned = turn_.peer_staging.emplace_back(pinned_.take(bytes)).get();
  });
  compute([&] {
    pinned != nullptr ? staging_.copy(copy, is_to_peer, pinned, compute_)
                      : copy_between_gpus(copy, compute_.get());
  });
}

void NvidiaStream::upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) {
  std::byte* staged = nullptr;
  attempt([&] {
    staged = turn_.uploads.emplace_back(pinned_.take(bytes)).get();
    fill(staged);
  });
  if (turn_.start || !turn_.downloads.empty()) {
    compute([&] { inward_.copy(staged, target, bytes); });
    return;
  }
  attempt([&] { copy_bytes(staged, target, bytes, uploads_); });
}

void NvidiaStream::download(const std::byte* source, int64_t bytes,
                            std::function<void(const std::byte*)> drain) {
  attempt(
      [&] { turn_.downloads.emplace_back(source, bytes, pinned_.take(bytes), std::move(drain)); });
}

// After a failure there is no event, and nothing to wait for, since the run is lost anyway.
Event NvidiaStream::record() {
  EventHandle event;
  compute([&] { event = record_event(compute_); });
  return event;
}

void NvidiaStream::wait(Event event) {
  if (!event) return;
  compute([&] { wait_for(compute_, std::static_pointer_cast<CUevent_st>(event)); });
}

void NvidiaStream::prepare(std::function<void()> work) { attempt(work); }

void NvidiaStream::mark_end() {
  turn_.fault = pinned_.take(sizeof(int32_t));
  const Health::Wait wait(health_);
  start_computing();
  copy_by_kernel(fault_.get(), turn_.fault.get(), sizeof(int32_t), compute_);
  check(cudaMemsetAsync(fault_.get(), 0, sizeof(int32_t), compute_.get()), "clear faults");
  turn_.stop = record_event(compute_, cudaEventDefault);
  wait_for(downloads_, turn_.stop);
  issue_downloads([&](const Download& download) {
    copy_bytes(download.source, download.staged.get(), download.bytes, downloads_);
  });
  turn_.end = record_event(downloads_);
}

// Even a failed turn must be waited for, or its memory would be used again too soon.
void NvidiaStream::mark_end_of_failure() {
  if (is_broken()) return;
  const Health::Wait wait(health_);
  if (!turn_.peer_staging.empty()) staging_.synchronize();
  keep_first_failure(turn_.failure, [&] {
    use_gpu(index_);
    check(cudaMemsetAsync(fault_.get(), 0, sizeof(int32_t), compute_.get()), "clear faults");
    wait_for(downloads_, record_event(uploads_));
    wait_for(downloads_, record_event(compute_));
    turn_.end = record_event(downloads_);
  });
  // On the feeding thread, since waiting for the computing stream would spoil a capture on it.
  if (!turn_.end) synchronize_streams();
}

void NvidiaStream::synchronize_streams() {
  cudaSetDevice(index_);
  for (const StreamHandle& stream : {uploads_, compute_, downloads_}) {
    cudaStreamSynchronize(stream.get());
  }
}

void NvidiaStream::notify(std::function<void(std::exception_ptr)> done) {
  if (turn_.has_work()) attempt([&] { mark_end(); });
  if (turn_.has_work() && !turn_.end) mark_end_of_failure();
  waiter_.post([this, turn = std::exchange(turn_, {}), done = std::move(done),
                pinned_return = pinned_.budget().expect_return()] mutable {
    if (turn.end) complete(turn);
    const std::exception_ptr failure = turn.failure;
    if (failure) look_for_damage();
    if (failure && turn.has_work() && is_broken()) abandoned_.push_back(std::move(turn));
    turn = {};
    pinned_return.reset();
    done(failure);
  });
}

// An error that the GPU still reports afterwards is sticky: it is of no more use to this process.
void NvidiaStream::look_for_damage() {
  if (is_broken()) return;
  cudaError_t status = cudaSetDevice(index_);
  if (status == cudaSuccess) status = cudaStreamQuery(uploads_.get());
  if (status == cudaSuccess || status == cudaErrorNotReady) return;
  health_.mark_broken(text("CUDA cannot recover from \"{}\"", cudaGetErrorString(status)));
}

// Each download is drained as it arrives, while the GPU goes on with the rest of the turn.
void NvidiaStream::complete(Turn& turn) {
  keep_first_failure(turn.failure, [&] {
    use_gpu(index_);
    if (turn.failure) return;
    for (const Download& download : turn.downloads) {
      health_.await(download.arrived);
      download.drain(download.staged.get());
    }
  });
  keep_first_failure(turn.failure, [&] {
    health_.await(turn.end);
    if (turn.failure) return;
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, turn.start.get(), turn.stop.get()), "time its work");
    busy_seconds_ += milliseconds / 1e3;
    int32_t reported = 0;
    std::memcpy(&reported, turn.fault.get(), sizeof reported);
    check_fault(reported);
  });
}

}  // namespace convserve::cuda

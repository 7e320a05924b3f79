#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/nvidia/runtime.h"
#include "backends/stream.h"
#include "backends/workers.h"

namespace convserve::cuda {

// Three CUDA streams that act as one within a turn: computing, uploads and downloads. Turns belong
// to different runs or are separated by a notify(), so one's transfers overlap another's computing.
class NvidiaStream : public Stream {
 public:
  // `memory` must outlive it, and the GPU must be current.
  NvidiaStream(int index, GpuMemory& memory);

  cudaStream_t compute_stream() const { return compute_.get(); }
  int32_t* fault() const { return reinterpret_cast<int32_t*>(fault_.get()); }
  // Done when it returns.
  void write(std::byte* target, std::span<const std::byte> bytes);
  // After a failure, finds out whether the GPU is of any more use. Any thread may call it.
  void look_for_damage();

  void launch(Launch launch) override;
  void launch_all(std::vector<Launch> launches, Recording& recording) override;
  void copy(View from, const std::byte* source, View to, std::byte* target) override;
  void upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) override;
  void download(const std::byte* source, int64_t bytes,
                std::function<void(const std::byte*)> drain) override;
  Event record() override;
  void wait(Event event) override;
  void notify(std::function<void(std::exception_ptr)> done) override;
  void prepare(std::function<void()> work) override;
  double busy_seconds() const override { return busy_seconds_; }
  bool is_broken() const override { return is_broken_; }

 private:
  // All since the last notify().
  struct Turn {
    std::exception_ptr failure;
    // The stream that has its latest work.
    StreamHandle current;
    // Round its computing.
    EventHandle start;
    EventHandle stop;
    std::vector<Buffer> staging;
    std::vector<std::function<void()>> drains;
  };

  // Runs `work` unless the turn has failed, and keeps its failure.
  void attempt(const std::function<void()>& work);
  // Puts the turn's next work on `stream`, after all that it has so far.
  void move_to(const StreamHandle& stream);
  // For a turn whose end could not be marked with an event.
  void finish_now();
  void complete(Turn& turn, const EventHandle& end, const Buffer& fault);

  int index_;
  GpuMemory& memory_;
  StreamHandle compute_ = make_stream();
  StreamHandle uploads_ = make_stream();
  StreamHandle downloads_ = make_stream();
  Buffer fault_;
  PinnedPool pinned_;
  Turn turn_;
  std::atomic<double> busy_seconds_ = 0;
  std::atomic<bool> is_broken_ = false;
  // Waits for each turn's end, so that the thread that feeds the streams never does.
  Workers waiter_{1};
};

}  // namespace convserve::cuda

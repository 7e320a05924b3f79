#pragma once

#include <atomic>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "backends/cuda/gpu.h"
#include "backends/cuda/nvidia/health.h"
#include "backends/cuda/nvidia/peer_copy.h"
#include "backends/cuda/nvidia/relay.h"
#include "backends/stream.h"
#include "base/workers.h"

namespace convserve::cuda {

// Three CUDA streams that act as one: computing, uploads and downloads. A turn is all the work
// between two calls of notify(). Its first uploads and last downloads overlap other turns'
// computing, and those in its middle go through relays, to overlap its own.
class NvidiaStream : public Stream {
 public:
  static constexpr int64_t kRelayBytes = int64_t{32} << 20;

  // The GPU must be current.
  NvidiaStream(int index, const GpuOptions& options, int64_t relay_bytes = kRelayBytes);
  ~NvidiaStream() override;

  cudaStream_t compute_stream() const { return compute_.get(); }
  int32_t* fault() const { return reinterpret_cast<int32_t*>(fault_.get()); }
  // These four are as in Gpu.
  Buffer allocate(int64_t bytes);
  void trim_memory_pool() { memory_.trim(); }
  void stage_copies_with(int peer) { staging_.add_peer(peer); }
  void write(std::byte* target, std::span<const std::byte> bytes);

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
  std::optional<std::string> take_warning() override { return std::exchange(warning_, {}); }
  double busy_seconds() const override { return busy_seconds_; }
  std::optional<std::string> damage() const override { return health_.damage(); }
  std::optional<uint64_t> oldest_wait() const override { return health_.oldest_wait(); }
  void abandon(const std::string& reason) override { health_.mark_broken(reason); }

 private:
  struct Download {
    const std::byte* source;
    int64_t bytes;
    Buffer staged;
    std::function<void(const std::byte*)> drain;
    EventHandle arrived;
  };

  struct Turn {
    std::exception_ptr failure;
    std::vector<Buffer> uploads;
    std::vector<Download> downloads;
    // The rest are held until it is known whether any computing follows them.
    size_t downloads_issued = 0;
    // The other devices' blocks that it copies to or from, and the pinned memory on the way.
    std::set<Buffer> peer_blocks;
    std::vector<Buffer> peer_staging;
    // Round its computing.
    EventHandle start;
    EventHandle stop;
    // After all of its work, the report of faults included.
    EventHandle end;
    Buffer fault;

    bool has_work() const { return start || !uploads.empty() || !downloads.empty(); }
  };

  // Runs `work` unless the turn has failed, and keeps its failure.
  void attempt(const std::function<void()>& work);
  // As attempt(), for work on the computing stream that must follow all that the turn has so far.
  void compute(const std::function<void()>& work);
  void start_computing();
  void copy_with_peer(const PeerCopy& copy);
  void issue_downloads(const std::function<void(const Download&)>& issue);
  void mark_end();
  void mark_end_of_failure();
  void synchronize_streams();
  void complete(Turn& turn);
  // After a failure, finds out whether the GPU is of any more use. Any thread may call it.
  void look_for_damage();

  int index_;
  bool uses_graphs_;
  GpuMemory memory_;
  Health health_{memory_};
  HostStaging staging_{index_};
  StreamHandle compute_ = make_stream();
  StreamHandle uploads_ = make_stream();
  StreamHandle downloads_ = make_stream();
  Relay inward_;
  Relay outward_;
  Buffer fault_;
  PinnedPool pinned_;
  Turn turn_;
  // A GPU that hung may yet go on with these, so their memory is never used again.
  std::vector<Turn> abandoned_;
  std::optional<std::string> warning_;
  std::atomic<double> busy_seconds_ = 0;
  // Waits for each turn's end, so that the thread that feeds the streams never does.
  Workers waiter_{1};
};

}  // namespace convserve::cuda

#pragma once

#include <atomic>
#include <optional>
#include <semaphore>

#include "backends/stream.h"
#include "base/workers.h"

namespace convserve {

// How a device that computes on the host's processors gets them.
struct HostThreads {
  int count = 1;
  // Without a thread of its own, a stream works in its caller's, which spares two hand-overs.
  bool has_own_thread = false;
  // Shared by devices that outnumber the threads: each piece of work takes a permit.
  std::shared_ptr<std::counting_semaphore<>> permits;
  // The processors of the device's NUMA node; empty for any.
  std::vector<int> processors;
};

class HostStream : public Stream {
 public:
  explicit HostStream(HostThreads threads);

  void launch(Launch launch) override;
  void copy(View from, const std::byte* source, View to, std::byte* target) override;
  void upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) override;
  void download(const std::byte* source, int64_t bytes,
                std::function<void(const std::byte*)> drain) override;
  Event record() override;
  void wait(Event event) override;
  void notify(std::function<void(std::exception_ptr)> done) override;
  void prepare(std::function<void()> work) override;
  double busy_seconds() const override { return busy_seconds_; }

 private:
  void enqueue(Workers::Task task);
  void enqueue_work(Workers::Task work, bool counts_as_busy = true);

  HostThreads threads_;
  std::exception_ptr failure_;
  std::atomic<double> busy_seconds_ = 0;
  std::optional<Workers> thread_;
};

}  // namespace convserve

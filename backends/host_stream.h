#pragma once

#include <optional>

#include "backends/executors.h"
#include "backends/stream.h"
#include "base/workers.h"

namespace convserve {

// A stream that computes on the host's processors.
class HostStream : public Stream {
 public:
  // For one turn of one run. It works at once, in the executor that the calling thread is in.
  explicit HostStream(Team team) : team_(team) {}
  // A device's own, for runs that span devices. It has a thread, and takes the widest executor.
  explicit HostStream(Executors& executors) : executors_(&executors) {}

  void launch(Launch launch) override;
  void copy(View from, const std::byte* source, View to, std::byte* target) override;
  void upload(std::byte* target, int64_t bytes, std::function<void(std::byte*)> fill) override;
  void download(const std::byte* source, int64_t bytes,
                std::function<void(const std::byte*)> drain) override;
  Event record() override;
  void wait(Event event) override;
  void notify(std::function<void(std::exception_ptr)> done) override;
  void prepare(std::function<void()> work) override;
  double busy_seconds() const override {
    return executors_ != nullptr ? executors_->busy_seconds() : 0;
  }

 private:
  void enqueue(Workers::Task task);
  // Skips it after a failure, and keeps its own.
  template <class Work>
  void attempt(Work work);
  template <class Work>
  void compute(Work work);

  Team team_;
  Executors* executors_ = nullptr;
  std::exception_ptr failure_;
  // Started on first use.
  std::optional<Workers> thread_;
};

}  // namespace convserve

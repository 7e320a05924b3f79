#include "backends/host_stream.h"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <latch>

#include "backends/cpu/parallel.h"
#include "backends/device.h"
#include "base/stopwatch.h"
#include "graph/copy.h"
#include "base/error.h"

namespace convserve {
namespace {

// Only advice: the device works the same wherever its thread runs. Its OpenMP team follows it.
void move_thread_to(const std::vector<int>& processors) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int processor : processors) CPU_SET(processor, &set);
  if (!processors.empty()) sched_setaffinity(0, sizeof set, &set);
}

void copy_in_parallel(const View& from, const std::byte* source, const View& to,
                      std::byte* target) {
  const AxisOrder order = to.memory_order();
  const auto divides_well = [&](size_t axis) {
    const int64_t length = to.region[axis].size();
    return length % omp_get_max_threads() == 0 || length > int64_t{4} * omp_get_max_threads();
  };
  const auto axis = std::ranges::find_if(order, divides_well);
  if (axis == order.end() || is_empty(to.region)) {
    copy_elements(from, source, to, target);
    return;
  }
  const int64_t length = to.region[*axis].size();
  const int64_t width = size_of(to.dtype);
  cpu::parallel_ranges(length, element_count(to.shape()) / length, [&](int64_t begin, int64_t end) {
    View part = to;
    part.region[*axis] = {begin, end};
    copy_elements(from, source + (begin * from.strides[*axis] * width), part,
                  target + (begin * to.strides[*axis] * width));
  });
}

}  // namespace

HostStream::HostStream(HostThreads threads) : threads_(std::move(threads)) {
  if (threads_.has_own_thread)
    thread_.emplace(1).post([&] { move_thread_to(threads_.processors); });
}

void HostStream::enqueue(Workers::Task task) {
  if (thread_) {
    thread_->post(std::move(task));
  } else {
    task();
  }
}

void HostStream::enqueue_work(Workers::Task work, bool counts_as_busy) {
  enqueue([this, counts_as_busy, work = std::move(work)] mutable {
    if (failure_) return;
    if (threads_.permits) threads_.permits->acquire();
    // oneDNN divides a primitive's work when it is created, and needs the same count to run it.
    omp_set_num_threads(threads_.count);
    Stopwatch stopwatch;
    try {
      work();
    } catch (...) {
      failure_ = std::current_exception();
    }
    if (counts_as_busy) busy_seconds_ += stopwatch.lap();
    if (threads_.permits) threads_.permits->release();
  });
}

void HostStream::launch(Launch launch) {
  enqueue_work([launch = std::move(launch)] {
    with_context(launch.context,
                 [&] { launch.kernel->run({launch.inputs, launch.output, launch.scratch}); });
  });
}

void HostStream::copy(View from, const std::byte* source, View to, std::byte* target) {
  enqueue_work([from = std::move(from), source, to = std::move(to), target] {
    copy_in_parallel(from, source, to, target);
  });
}

void HostStream::upload(std::byte* target, int64_t /*bytes*/,
                        std::function<void(std::byte*)> fill) {
  enqueue_work([target, fill = std::move(fill)] { fill(target); });
}

void HostStream::download(const std::byte* source, int64_t /*bytes*/,
                          std::function<void(const std::byte*)> drain) {
  enqueue_work([source, drain = std::move(drain)] { drain(source); });
}

Event HostStream::record() {
  auto reached = std::make_shared<std::latch>(1);
  enqueue([reached] { reached->count_down(); });
  return reached;
}

void HostStream::wait(Event event) {
  enqueue([event = std::move(event)] { static_cast<std::latch*>(event.get())->wait(); });
}

void HostStream::notify(std::function<void(std::exception_ptr)> done) {
  enqueue([this, done = std::move(done)] { done(std::exchange(failure_, nullptr)); });
}

void HostStream::prepare(std::function<void()> work) {
  enqueue_work(std::move(work), /*counts_as_busy=*/false);
}

}  // namespace convserve

#include "backends/host_stream.h"

#include <algorithm>
#include <latch>

#include "backends/device.h"
#include "base/error.h"
#include "graph/copy.h"

namespace convserve {
namespace {

void copy_in_parallel(Team team, const View& from, const std::byte* source, const View& to,
                      std::byte* target) {
  const AxisOrder order = to.memory_order();
  const auto divides_well = [&](size_t axis) {
    const int64_t length = to.region[axis].size();
    return length % team.size() == 0 || length > int64_t{4} * team.size();
  };
  const auto axis = std::ranges::find_if(order, divides_well);
  if (axis == order.end() || is_empty(to.region)) {
    copy_elements(from, source, to, target);
    return;
  }
  const int64_t length = to.region[*axis].size();
  const int64_t width = size_of(to.dtype);
  team.for_ranges(length, element_count(to.shape()) / length, [&](int64_t begin, int64_t end) {
    View part = to;
    part.region[*axis] = {begin, end};
    copy_elements(from, source + (begin * from.strides[*axis] * width), part,
                  target + (begin * to.strides[*axis] * width));
  });
}

}  // namespace

void HostStream::enqueue(Workers::Task task) {
  if (executors_ == nullptr) {
    task();
    return;
  }
  if (!thread_) thread_.emplace(1);
  thread_->post(std::move(task));
}

template <class Work>
void HostStream::attempt(Work work) {
  enqueue([this, work = std::move(work)] {
    if (failure_) return;
    try {
      work();
    } catch (...) {
      failure_ = std::current_exception();
    }
  });
}

template <class Work>
void HostStream::compute(Work work) {
  attempt([this, work = std::move(work)] {
    executors_ != nullptr ? executors_->compute(executors_->widest(), std::cref(work))
                          : work(team_);
  });
}

void HostStream::launch(Launch launch) {
  compute([launch = std::move(launch)](Team team) {
    with_context(launch.context, [&] {
      launch.kernel->run({launch.inputs, launch.output, launch.scratch, team, launch.step_seconds,
                          launch.scratch_bytes});
    });
  });
}

void HostStream::copy(View from, const std::byte* source, View to, std::byte* target) {
  compute([from = std::move(from), source, to = std::move(to), target](Team team) {
    copy_in_parallel(team, from, source, to, target);
  });
}

void HostStream::upload(std::byte* target, int64_t /*bytes*/,
                        std::function<void(std::byte*)> fill) {
  compute([target, fill = std::move(fill)](Team /*team*/) { fill(target); });
}

void HostStream::download(const std::byte* source, int64_t /*bytes*/,
                          std::function<void(const std::byte*)> drain) {
  compute([source, drain = std::move(drain)](Team /*team*/) { drain(source); });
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
  attempt([this, work = std::move(work)] {
    executors_ != nullptr ? executors_->prepare(work) : work();
  });
}

}  // namespace convserve

#include "backends/feeder.h"

#include <future>

#include "backends/executors.h"
#include "base/workers.h"

namespace convserve {

void feed(const std::vector<Device*>& devices, const std::function<void()>& give) {
  // It is never joined, since a GPU that hangs may never let it go.
  static auto* const feeder = new Workers(1);
  const auto result = std::make_shared<std::promise<std::exception_ptr>>();
  std::future<std::exception_ptr> done = result->get_future();
  feeder->post([devices, &give, result] {
    std::exception_ptr own;
    try {
      give();
    } catch (...) {
      own = std::current_exception();
    }
    notify_all(devices, [result, own](const std::exception_ptr& failure) {
      result->set_value(own ? own : failure);
    });
  });
  if (const std::exception_ptr failure = done.get()) std::rethrow_exception(failure);
}

void compile_each(Device& device, size_t count, const std::function<void(size_t)>& compile) {
  constexpr std::chrono::milliseconds kLongestStretch(50);
  size_t next = 0;
  const auto compile_some = [&] {
    const Clock::time_point end = Clock::now() + kLongestStretch;
    do {
      compile(next++);
    } while (next < count && Clock::now() < end);
  };
  while (next < count) {
    if (Executors* executors = device.executors()) {
      executors->prepare(compile_some);
    } else {
      feed({&device}, [&] { device.stream().prepare(compile_some); });
    }
  }
}

}  // namespace convserve

#include "backends/device.h"

#include <algorithm>
#include <future>
#include <mutex>

namespace convserve {

void Device::write(std::byte* target, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, target);
}

std::shared_ptr<const PackedWeights> Device::place_constant(const Tensor& constant) {
  if (traits_.shares_host_memory) {
    const Buffer in_place(Buffer(), const_cast<std::byte*>(constant.data()));
    return std::make_shared<const PackedWeights>(constant, in_place, 0);
  }
  return weights_.get(
      constant, format_type(constant.type()), constant.type().bytes(),
      [&](std::byte* target) { write(target, std::as_bytes(std::span(constant.bytes()))); });
}

void notify_all(const std::vector<Device*>& devices, std::function<void(std::exception_ptr)> done) {
  struct Countdown {
    size_t left;
    std::function<void(std::exception_ptr)> done;
    std::exception_ptr failure;
    std::mutex mutex;
  };
  const auto countdown = std::make_shared<Countdown>(devices.size(), std::move(done));
  for (Device* device : devices) {
    device->stream().notify([countdown](const std::exception_ptr& failure) {
      std::unique_lock lock(countdown->mutex);
      if (!countdown->failure) countdown->failure = failure;
      if (--countdown->left > 0) return;
      lock.unlock();
      countdown->done(countdown->failure);
    });
  }
}

void synchronize(const std::vector<Device*>& devices) {
  const auto result = std::make_shared<std::promise<std::exception_ptr>>();
  notify_all(devices, [result](const std::exception_ptr& failure) { result->set_value(failure); });
  if (const std::exception_ptr failure = result->get_future().get()) {
    std::rethrow_exception(failure);
  }
}

}  // namespace convserve

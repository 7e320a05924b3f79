#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/memory.h"
#include "backends/stream.h"
#include "backends/weight_store.h"
#include "graph/layout.h"
#include "graph/op.h"
#include "graph/work.h"

namespace convserve {

struct Operand {
  View view;
  // Set when the view is the whole of a constant, which a kernel may then pack ahead of time.
  const Tensor* constant = nullptr;
  bool is_present = true;
};

// One resolved operator on a region of its output. Each input's region is its footprint, or all
// of it when the output's is. An Identity is a copy between any two layouts.
struct KernelRequest {
  const Op& op;
  std::vector<Operand> inputs;
  View output;

  bool has(size_t i) const { return i < inputs.size() && inputs[i].is_present; }
  const View& input(size_t i) const { return inputs[i].view; }
};

// The layouts that a device's kernel for an operator needs.
struct Arrangement {
  // For each input: dense in this order, or none where any strides will do.
  std::vector<std::optional<AxisOrder>> inputs;
  AxisOrder output;
};

struct KernelArguments {
  // Null for an absent input.
  std::span<const std::byte* const> inputs;
  std::byte* output;
  std::byte* scratch;
};

class Kernel {
 public:
  virtual ~Kernel() = default;

  // The library's name for the implementation that it chose, or ours.
  virtual std::string name() const = 0;
  virtual int64_t scratch_bytes() const { return 0; }
  virtual const PackedWeights* weights() const { return nullptr; }
  virtual void run(const KernelArguments& arguments) = 0;
};

// It must outlive its kernels and buffers.
class Device {
 public:
  Device(std::string name, int64_t memory_limit, DeviceMemory::Allocator allocator)
      : name_(std::move(name)), memory_(memory_limit, std::move(allocator)), weights_(memory_) {}
  virtual ~Device() = default;

  const std::string& name() const { return name_; }
  DeviceMemory& memory() { return memory_; }
  const DeviceMemory& memory() const { return memory_; }
  WeightStore& weights() { return weights_; }

  virtual Stream& stream() = 0;

  virtual Speed speed() const { return {}; }
  // The size of one tensor's band at which the device works best.
  virtual int64_t band_bytes() const { return int64_t{8} << 20; }

  // Where this device's kernels can read a constant.
  virtual Buffer place_constant(const Tensor& constant) {
    const auto held = std::make_shared<Tensor>(constant);
    return {held, held->data()};
  }
  // `request` has the inputs as they lie now; its output's strides mean nothing.
  virtual Arrangement arrange(const KernelRequest& request) const = 0;
  // Called from Stream::prepare(); for a kernel without a kernel_phase(), from any thread.
  virtual std::unique_ptr<Kernel> compile(const KernelRequest& request) = 0;

 private:
  std::string name_;
  DeviceMemory memory_;
  WeightStore weights_;
};

// Calls `done` once every device has finished its work so far, with the first failure if any.
void notify_all(const std::vector<Device*>& devices, std::function<void(std::exception_ptr)> done);
// Waits for that, and throws the failure.
void synchronize(const std::vector<Device*>& devices);

}  // namespace convserve

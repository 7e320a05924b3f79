#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/memory.h"
#include "backends/stream.h"
#include "backends/team.h"
#include "backends/weight_store.h"
#include "graph/layout.h"
#include "graph/op.h"
#include "graph/work.h"

namespace convserve {

class Executors;

struct Operand {
  View view;
  // Set when the view is the whole of a constant, which a kernel may then pack ahead of time.
  const Tensor* constant = nullptr;
  bool is_present = true;
  // False for a view that starts part-way into its buffer, at no multiple of 16 bytes. A row
  // buffer's rows count as aligned, though they are so only if a row's length is.
  bool is_aligned = true;
};

// One resolved operator on a region of its output. Each input's region is its footprint, or all
// of it when the output's is. An Identity is a copy between any two layouts.
struct KernelRequest {
  const Op& op;
  std::vector<Operand> inputs;
  View output;
  // It is for one tile, and so will only ever get one thread.
  bool is_serial = false;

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
  // No larger than the device's widest executor. A GPU's kernels have no use for it.
  Team team;
  // Null unless it is profiled. A kernel that runs several steps adds each one's time here.
  double* step_seconds = nullptr;
  // All that there is at `scratch`, if that is known.
  int64_t scratch_bytes = 0;

  // One thread's `bytes` of the scratch memory, after `shared` bytes that all use. Where there is
  // room, it lies in the same place for every kernel, so that it stays in that thread's cache.
  std::byte* scratch_of(int thread, int64_t bytes, int64_t shared = 0) const {
    constexpr int64_t kLine = 64;
    const int64_t share = (scratch_bytes - shared) / team.size() / kLine * kLine;
    return scratch + shared + (thread * std::max(share, bytes));
  }
};

// One operator, compiled for one device, for fixed layouts and for one shape of region. It is
// constant, and all that a call changes is in its arguments, so any number of runs may share it.
// Its result does not depend on the size of the team.
class Kernel {
 public:
  virtual ~Kernel() = default;

  // The library's name for the implementation that it chose, or ours.
  virtual std::string name() const = 0;
  virtual int64_t scratch_bytes() const { return 0; }
  virtual const PackedWeights* weights() const { return nullptr; }
  // False for a constant of which it keeps a copy of its own.
  virtual bool reads(size_t /*input*/) const { return true; }
  virtual void run(const KernelArguments& arguments) const = 0;
};

// A CPU's threads, as the scheduler needs to know them to cut work into tiles.
struct CoreTraits {
  // Of the widest executor.
  int threads = 1;
  // What each has to itself.
  int64_t cache_bytes = 0;
  // Its convolutions can compute any multiple of this many channels by themselves.
  int64_t channel_block = 1;
  // Of its products, beside DeviceTraits::speed, which errs on the slow side.
  double relative_speed = 1;
  // What it costs to share out a step, and to wait for the last thread at its end.
  double meeting_seconds = 4e-6;
};

struct DeviceTraits {
  Speed speed;
  // None for a device that runs no tiles.
  std::optional<CoreTraits> cores;
  // The size of one tensor's band at which it works best.
  int64_t band_bytes = int64_t{8} << 20;
  // Its 3x3 convolutions waste work on a band that is not a multiple of this many rows.
  int64_t tile_rows = 1;
  // Past this, bands are quicker than whole tensors.
  int64_t whole_run_bytes = int64_t{256} << 20;
  // The inputs and outputs of a whole run, which the host must hold a copy of if it transfers them.
  int64_t whole_transfer_bytes = INT64_MAX;
  // Whole runs that may be under way together.
  int runs_at_once = 1;
  // Whether kernels can use constants, inputs and outputs where they lie.
  bool shares_host_memory = true;
  // Whether it has kernels for operators with Encodings, and for Quantize, Dequantize and Lookup.
  bool computes_on_bytes = false;
  // What its convolutions round their inputs to. If that has 16 bits, so may its kernels' tensors.
  DType convolution_dtype = DType::Float32;
  // The relative error that its precision allows one layer.
  double tolerance = 1e-5;
};

// A CPU, a NUMA node or a GPU, as the planner sees it: it says which layouts its kernels need,
// compiles them, and has one limited memory and one stream. It must outlive its kernels and
// buffers.
class Device {
 public:
  Device(std::string name, int64_t memory_limit, DeviceMemory::Allocator allocator,
         const DeviceTraits& traits = {})
      : name_(std::move(name)),
        traits_(traits),
        memory_(memory_limit, std::move(allocator), traits.runs_at_once),
        weights_(memory_) {}
  virtual ~Device() = default;

  const std::string& name() const { return name_; }
  DeviceMemory& memory() { return memory_; }
  const DeviceMemory& memory() const { return memory_; }
  WeightStore& weights() { return weights_; }
  // Gives the system back the memory that is only kept to be used again.
  virtual void release_idle_memory() { memory_.drop_idle(); }

  virtual Stream& stream() = 0;
  // Null unless several runs can compute on it at once, each on some of its cores.
  virtual Executors* executors() { return nullptr; }

  const DeviceTraits& traits() const { return traits_; }

  // Where this device's kernels can read a constant. Called from compile_each().
  std::shared_ptr<const PackedWeights> place_constant(const Tensor& constant);
  // `request` has the inputs as they lie now; its output's strides mean nothing.
  virtual Arrangement arrange(const KernelRequest& request) const = 0;
  // Whether compile() takes these very strides, the output's too, though arrange() asks for others.
  virtual bool takes_strides(const KernelRequest& /*request*/) const { return false; }
  // Called from compile_each(); for a kernel without a kernel_phase(), from any thread.
  virtual std::unique_ptr<Kernel> compile(const KernelRequest& request) = 0;

 private:
  // Done when it returns.
  virtual void write(std::byte* target, std::span<const std::byte> bytes);

  std::string name_;
  DeviceTraits traits_;
  DeviceMemory memory_;
  WeightStore weights_;
};

// Calls `done` once every device has finished its work so far, with the first failure if any.
void notify_all(const std::vector<Device*>& devices, std::function<void(std::exception_ptr)> done);
// Waits for that, and throws the failure.
void synchronize(const std::vector<Device*>& devices);

}  // namespace convserve

#pragma once

#include <map>
#include <memory>

#include "sharding/tiles.h"

namespace convserve {

// Runs a tiled segment on one region. Its work items are the tiles, and its scratch memory holds
// each thread's buffers. Its inputs are those of all the chain's calls, in order.
class TiledKernel : public Kernel {
 public:
  using Compile = std::function<std::unique_ptr<Kernel>(const TaskCall&)>;

  TiledKernel(const TaskList& list, std::span<const TaskCall> chain, const CacheTiling& tiling,
              int threads, const Compile& compile);

  std::string name() const override { return "tiles"; }
  int64_t scratch_bytes() const override { return threads_ * thread_bytes(); }
  bool reads(size_t input) const override { return is_read_[input]; }
  void run(const KernelArguments& arguments) const override;

  // For each task, the kernel of its largest region.
  const std::vector<const Kernel*>& main_kernels() const { return main_kernels_; }
  std::vector<const Kernel*> all_kernels() const;
  int64_t buffer_bytes() const { return buffer_bytes_; }

 private:
  struct Address {
    enum class Base : uint8_t { None, Operand, Buffers };
    Base base = Base::None;
    // One of the inputs, or after them one of the tasks' outputs.
    size_t operand = 0;
    int64_t offset = 0;
    // From one image to the next.
    int64_t image_step = 0;
  };

  struct Call {
    const Kernel* kernel = nullptr;
    // In the chain.
    size_t task = 0;
    std::vector<Address> inputs;
    Address output;
  };

  struct Stage {
    std::vector<Call> calls;
    std::vector<CacheTiling::Held> held;
  };

  struct Tile {
    Stage lead_in;
    Stage own;
  };

  struct Panel {
    size_t pattern = 0;
    // In bytes, for each operand.
    std::vector<int64_t> shifts;
  };

  struct Buffer {
    size_t storage = 0;
    int64_t offset = 0;
  };

  int64_t thread_bytes() const { return buffer_bytes_ + kernel_scratch_bytes_; }
  void add_panel(std::span<const TaskCall> chain, const CacheTiling::Panel& panel);
  Address address_of(const Placement& placement, size_t operand) const;
  Stage compile_stage(const TaskList& list, const CacheTiling::Stage& stage,
                      const Compile& compile);
  void keep_rows(const Stage& before, const Stage& after, std::byte* buffers) const;
  void run_stage(const Stage& stage, const Panel& panel, int64_t image,
                 const KernelArguments& arguments, std::byte* buffers) const;

  int threads_;
  int64_t images_;
  size_t first_task_;
  // For each task, its first among the inputs.
  std::vector<size_t> first_inputs_;
  std::vector<bool> is_read_;
  std::vector<std::vector<Tile>> patterns_;
  std::vector<Panel> panels_;
  std::vector<Buffer> buffers_;
  int64_t buffer_bytes_ = 0;
  int64_t kernel_scratch_bytes_ = 0;
  std::map<Index, std::unique_ptr<Kernel>> kernels_;
  std::vector<const Kernel*> main_kernels_;
  std::vector<int64_t> main_elements_;
};

}  // namespace convserve

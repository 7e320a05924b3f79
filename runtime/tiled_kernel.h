#pragma once

#include <map>
#include <memory>

#include "sharding/tiles.h"

namespace convserve {

// Runs a tiled segment. Its work items are the tiles, and its scratch memory holds each thread's
// buffers. Its inputs and its output are the starts of whole storages.
class TiledKernel : public Kernel {
 public:
  using Compile = std::function<std::unique_ptr<Kernel>(const Tiling::Call&)>;

  TiledKernel(std::span<const Task> tasks, const Tiling& tiling, int threads,
              const Compile& compile);

  std::string name() const override { return "tiles"; }
  int64_t scratch_bytes() const override { return threads_ * thread_bytes(); }
  void run(const KernelArguments& arguments) const override;

  const std::vector<size_t>& input_storages() const { return input_storages_; }
  // For each task, the kernel of its largest region.
  const std::vector<const Kernel*>& main_kernels() const { return main_kernels_; }
  std::vector<const Kernel*> all_kernels() const;
  int64_t buffer_bytes() const { return buffer_bytes_; }

 private:
  struct Address {
    enum class Base : uint8_t { None, Input, Output, Buffers };
    Base base = Base::None;
    size_t input = 0;
    int64_t offset = 0;
    // From one image to the next.
    int64_t image_step = 0;
  };

  struct Call {
    const Kernel* kernel = nullptr;
    size_t task = 0;
    std::vector<Address> inputs;
    Address output;
  };

  struct Stage {
    std::vector<Call> calls;
    std::vector<Tiling::Held> held;
  };

  struct Tile {
    Stage lead_in;
    Stage own;
  };

  struct Buffer {
    size_t storage = 0;
    int64_t offset = 0;
    int64_t pitch_bytes = 0;
  };

  int64_t thread_bytes() const { return buffer_bytes_ + kernel_scratch_bytes_; }
  Address address_of(const Placement& placement, size_t output_storage);
  Stage compile_stage(std::span<const Task> tasks, const Tiling::Stage& stage,
                      const Compile& compile);
  void keep_rows(const Stage& before, const Stage& after, std::byte* buffers) const;
  void run_stage(const Stage& stage, int64_t image, const KernelArguments& arguments,
                 std::byte* buffers) const;

  int threads_;
  int64_t images_;
  std::vector<Tile> tiles_;
  std::vector<Buffer> buffers_;
  int64_t buffer_bytes_ = 0;
  int64_t kernel_scratch_bytes_ = 0;
  std::vector<size_t> input_storages_;
  std::map<Index, std::unique_ptr<Kernel>> kernels_;
  std::vector<const Kernel*> main_kernels_;
  std::vector<int64_t> main_elements_;
};

}  // namespace convserve

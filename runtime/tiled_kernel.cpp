#include "runtime/tiled_kernel.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <ranges>

#include "base/stopwatch.h"
#include "sharding/memory_plan.h"

namespace convserve {
namespace {

// A layer's own three, and one for each step of its epilogue.
constexpr size_t kMostInputs = 16;

int64_t aligned(int64_t bytes) { return ceil_divide(bytes, kBufferAlignment) * kBufferAlignment; }

// A buffer that keeps no rows from tile to tile lends its room to others.
MemoryPlan place_buffers(std::span<const Task> tasks, const Tiling& tiling) {
  std::vector<Lifetime> lifetimes;
  for (const Tiling::Buffer& buffer : tiling.buffers) {
    const auto keeps_rows = [b = lifetimes.size()](const Tiling::Tile& tile) {
      return tile.own.held[b].kept > 0;
    };
    const auto is_read = [&](const std::optional<Placement>& input) {
      return input && input->storage == buffer.storage;
    };
    Lifetime lifetime{buffer.bytes, SIZE_MAX, 0};
    for (size_t i = 0; i < tasks.size(); ++i) {
      if (tasks[i].output.storage == buffer.storage) {
        lifetime.first_step = std::min(lifetime.first_step, i);
      }
      if (std::ranges::any_of(tasks[i].inputs, is_read)) lifetime.last_step = i;
    }
    const bool lasts = std::ranges::any_of(tiling.tiles, keeps_rows);
    lifetimes.push_back(lasts ? Lifetime{buffer.bytes, 0, SIZE_MAX} : lifetime);
  }
  return plan_memory(lifetimes);
}

}  // namespace

TiledKernel::TiledKernel(std::span<const Task> tasks, const Tiling& tiling, int threads,
                         const Compile& compile)
    : threads_(
          static_cast<int>(std::min(int64_t{threads}, tiling.images * std::ssize(tiling.tiles)))),
      images_(tiling.images),
      main_kernels_(tasks.size()),
      main_elements_(tasks.size()) {
  const MemoryPlan memory = place_buffers(tasks, tiling);
  buffer_bytes_ = memory.bytes;
  for (const Tiling::Buffer& buffer : tiling.buffers) {
    buffers_.push_back({buffer.storage, memory.offsets[buffers_.size()], buffer.pitch_bytes});
  }
  for (const Tiling::Tile& tile : tiling.tiles) {
    tiles_.push_back(
        {compile_stage(tasks, tile.lead_in, compile), compile_stage(tasks, tile.own, compile)});
  }
}

std::vector<const Kernel*> TiledKernel::all_kernels() const {
  std::vector<const Kernel*> all;
  all.reserve(kernels_.size());
  for (const auto& [key, kernel] : kernels_) all.push_back(kernel.get());
  return all;
}

TiledKernel::Address TiledKernel::address_of(const Placement& placement, size_t output_storage) {
  const View& view = placement.view;
  const int64_t offset = placement.offset * size_of(view.dtype);
  const auto buffer = std::ranges::find(buffers_, placement.storage, &Buffer::storage);
  if (buffer != buffers_.end()) return {Address::Base::Buffers, 0, buffer->offset + offset};

  const bool has_images = view.rank() > 0 && view.region[0].size() < view.whole[0] && images_ > 1;
  const int64_t image_step =
      has_images && view.rank() == 4 ? view.strides[0] * size_of(view.dtype) : 0;
  if (placement.storage == output_storage) return {Address::Base::Output, 0, offset, image_step};
  const size_t input =
      std::ranges::find(input_storages_, placement.storage) - input_storages_.begin();
  if (input == input_storages_.size()) input_storages_.push_back(placement.storage);
  return {Address::Base::Input, input, offset, image_step};
}

TiledKernel::Stage TiledKernel::compile_stage(std::span<const Task> tasks,
                                              const Tiling::Stage& stage, const Compile& compile) {
  Stage result{.held = stage.held};
  const size_t output_storage = tasks.back().output.storage;
  for (const Tiling::Call& call : stage.calls) {
    std::unique_ptr<Kernel>& kernel = kernels_[kernel_key(tasks, call)];
    if (!kernel) kernel = compile(call);
    kernel_scratch_bytes_ = std::max(kernel_scratch_bytes_, aligned(kernel->scratch_bytes()));
    if (const int64_t elements = element_count(call.output.view.shape());
        elements > main_elements_[call.task]) {
      main_elements_[call.task] = elements;
      main_kernels_[call.task] = kernel.get();
    }
    Call& compiled = result.calls.emplace_back(kernel.get(), call.task);
    compiled.output = address_of(call.output, output_storage);
    for (const std::optional<Placement>& input : call.inputs) {
      const bool is_read = input && kernel->reads(compiled.inputs.size());
      compiled.inputs.push_back(is_read ? address_of(*input, output_storage) : Address{});
    }
  }
  return result;
}

void TiledKernel::keep_rows(const Stage& before, const Stage& after, std::byte* buffers) const {
  for (size_t b = 0; b < buffers_.size(); ++b) {
    const Tiling::Held& held = after.held[b];
    if (held.kept == 0) continue;
    std::byte* const start = buffers + buffers_[b].offset;
    const int64_t shift = held.all.begin - before.held[b].all.begin;
    std::memmove(start, start + (shift * buffers_[b].pitch_bytes),
                 held.kept * buffers_[b].pitch_bytes);
  }
}

void TiledKernel::run_stage(const Stage& stage, int64_t image, const KernelArguments& arguments,
                            std::byte* buffers) const {
  const auto offset = [&](const Address& address) {
    return address.offset + (image * address.image_step);
  };
  for (const Call& call : stage.calls) {
    std::array<const std::byte*, kMostInputs> inputs{};
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const Address& from = call.inputs[i];
      if (from.base == Address::Base::None) continue;
      inputs.at(i) = (from.base == Address::Base::Input ? arguments.inputs[from.input] : buffers) +
                     offset(from);
    }
    std::byte* const base = call.output.base == Address::Base::Output ? arguments.output : buffers;
    std::optional<Stopwatch> stopwatch;
    if (arguments.step_seconds != nullptr) stopwatch.emplace();
    call.kernel->run({std::span(inputs).first(call.inputs.size()), base + offset(call.output),
                      buffers + buffer_bytes_, Team()});
    if (stopwatch) std::atomic_ref(arguments.step_seconds[call.task]) += stopwatch->lap();
  }
}

void TiledKernel::run(const KernelArguments& arguments) const {
  const int64_t count = std::ssize(tiles_);
  arguments.team.share_out(images_ * count, [&](Team::Cursor& cursor) {
    std::byte* const buffers = arguments.scratch_of(cursor.thread(), thread_bytes());
    std::optional<int64_t> last;
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t number = *item % count;
      const Tile& tile = tiles_[number];
      const bool follows = number > 0 && last == *item - 1;
      if (!follows) run_stage(tile.lead_in, *item / count, arguments, buffers);
      keep_rows(follows ? tiles_[number - 1].own : tile.lead_in, tile.own, buffers);
      run_stage(tile.own, *item / count, arguments, buffers);
      last = item;
    }
  });
}

}  // namespace convserve

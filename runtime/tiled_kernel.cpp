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
MemoryPlan place_buffers(std::span<const TaskCall> tasks, const CacheTiling& tiling) {
  std::vector<Lifetime> lifetimes;
  for (const CacheTiling::Buffer& buffer : tiling.buffers) {
    const auto keeps_rows = [b = lifetimes.size()](const CacheTiling::Tile& tile) {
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
    const bool lasts = std::ranges::any_of(tiling.patterns | std::views::join, keeps_rows);
    lifetimes.push_back(lasts ? Lifetime{buffer.bytes, 0, SIZE_MAX} : lifetime);
  }
  return plan_memory(lifetimes);
}

}  // namespace

TiledKernel::TiledKernel(const TaskList& list, std::span<const TaskCall> chain,
                         const CacheTiling& tiling, int threads, const Compile& compile)
    : threads_(static_cast<int>(std::min<int64_t>(threads, tiling.tile_count()))),
      images_(tiling.images),
      first_task_(chain.front().task),
      main_kernels_(chain.size()),
      main_elements_(chain.size()) {
  const MemoryPlan memory = place_buffers(chain, tiling);
  buffer_bytes_ = memory.bytes;
  for (const CacheTiling::Buffer& buffer : tiling.buffers) {
    buffers_.push_back({buffer.storage, memory.offsets[buffers_.size()]});
  }
  for (const TaskCall& call : chain) {
    first_inputs_.push_back(is_read_.size());
    is_read_.resize(is_read_.size() + call.inputs.size());
  }
  for (const CacheTiling::Panel& panel : tiling.panels) add_panel(chain, panel);
  for (const std::vector<CacheTiling::Tile>& pattern : tiling.patterns) {
    std::vector<Tile>& tiles = patterns_.emplace_back();
    for (const CacheTiling::Tile& tile : pattern) {
      tiles.push_back(
          {compile_stage(list, tile.lead_in, compile), compile_stage(list, tile.own, compile)});
    }
  }
}

void TiledKernel::add_panel(std::span<const TaskCall> chain, const CacheTiling::Panel& panel) {
  std::vector<int64_t> shifts(is_read_.size() + chain.size());
  for (size_t t = 0; t < chain.size(); ++t) {
    for (size_t i = 0; i < chain[t].inputs.size(); ++i) {
      const std::optional<Placement>& input = chain[t].inputs[i];
      if (input) shifts[first_inputs_[t] + i] = panel.shifts[t][i] * size_of(input->view.dtype);
    }
    shifts[is_read_.size() + t] = panel.shifts[t].back() * size_of(chain[t].output.view.dtype);
  }
  panels_.push_back({panel.pattern, std::move(shifts)});
}

std::vector<const Kernel*> TiledKernel::all_kernels() const {
  std::vector<const Kernel*> all;
  all.reserve(kernels_.size());
  for (const auto& [key, kernel] : kernels_) all.push_back(kernel.get());
  return all;
}

TiledKernel::Address TiledKernel::address_of(const Placement& placement, size_t operand) const {
  const View& view = placement.view;
  const int64_t offset = placement.offset * size_of(view.dtype);
  const auto buffer = std::ranges::find(buffers_, placement.storage, &Buffer::storage);
  if (buffer != buffers_.end()) return {Address::Base::Buffers, 0, buffer->offset + offset};
  const bool has_images = view.rank() == 4 && view.region[0].size() < view.whole[0] && images_ > 1;
  return {Address::Base::Operand, operand, offset,
          has_images ? view.strides[0] * size_of(view.dtype) : 0};
}

TiledKernel::Stage TiledKernel::compile_stage(const TaskList& list, const CacheTiling::Stage& stage,
                                              const Compile& compile) {
  Stage result{.held = stage.held};
  for (const TaskCall& call : stage.calls) {
    const size_t task = call.task - first_task_;
    std::unique_ptr<Kernel>& kernel = kernels_[tile_key(list, call)];
    if (!kernel) kernel = compile(call);
    kernel_scratch_bytes_ = std::max(kernel_scratch_bytes_, aligned(kernel->scratch_bytes()));
    if (const int64_t elements = element_count(call.output.view.shape());
        elements > main_elements_[task]) {
      main_elements_[task] = elements;
      main_kernels_[task] = kernel.get();
    }
    Call& compiled = result.calls.emplace_back(kernel.get(), task);
    compiled.output = address_of(call.output, is_read_.size() + task);
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const std::optional<Placement>& input = call.inputs[i];
      const size_t operand = first_inputs_[task] + i;
      compiled.inputs.push_back(input && kernel->reads(i) ? address_of(*input, operand)
                                                          : Address{});
      if (compiled.inputs.back().base == Address::Base::Operand) is_read_[operand] = true;
    }
  }
  return result;
}

void TiledKernel::keep_rows(const Stage& before, const Stage& after, std::byte* buffers) const {
  for (size_t b = 0; b < buffers_.size(); ++b) {
    const CacheTiling::Held& held = after.held[b];
    if (held.kept == 0) continue;
    std::byte* const start = buffers + buffers_[b].offset;
    std::memmove(start, start + (held.start - before.held[b].start), held.kept);
  }
}

void TiledKernel::run_stage(const Stage& stage, const Panel& panel, int64_t image,
                            const KernelArguments& arguments, std::byte* buffers) const {
  const auto offset = [&](const Address& address) {
    return address.offset + (image * address.image_step) + panel.shifts[address.operand];
  };
  for (const Call& call : stage.calls) {
    std::array<const std::byte*, kMostInputs> inputs{};
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const Address& from = call.inputs[i];
      if (from.base == Address::Base::None) continue;
      inputs.at(i) = from.base == Address::Base::Operand
                         ? arguments.inputs[from.operand] + offset(from)
                         : buffers + from.offset;
    }
    std::byte* const output = call.output.base == Address::Base::Operand
                                  ? arguments.output + offset(call.output)
                                  : buffers + call.output.offset;
    std::optional<Stopwatch> stopwatch;
    if (arguments.step_seconds != nullptr) stopwatch.emplace();
    call.kernel->run(
        {std::span(inputs).first(call.inputs.size()), output, buffers + buffer_bytes_, Team()});
    if (stopwatch) std::atomic_ref(arguments.step_seconds[call.task]) += stopwatch->lap();
  }
}

void TiledKernel::run(const KernelArguments& arguments) const {
  const int64_t count = std::ssize(patterns_.front());
  const int64_t panels = std::ssize(panels_);
  arguments.team.share_out(images_ * panels * count, [&](Team::Cursor& cursor) {
    std::byte* const buffers = arguments.scratch_of(cursor.thread(), thread_bytes());
    std::optional<int64_t> last;
    while (const std::optional<int64_t> item = cursor.next()) {
      const int64_t number = *item % count;
      const Panel& panel = panels_[*item / count % panels];
      const int64_t image = *item / count / panels;
      const std::vector<Tile>& tiles = patterns_[panel.pattern];
      const Tile& tile = tiles[number];
      const bool follows = number > 0 && last == *item - 1;
      if (!follows) run_stage(tile.lead_in, panel, image, arguments, buffers);
      keep_rows(follows ? tiles[number - 1].own : tile.lead_in, tile.own, buffers);
      run_stage(tile.own, panel, image, arguments, buffers);
      last = item;
    }
  });
}

}  // namespace convserve

#include "runtime/gpus.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "backends/cuda/cuda_device.h"
#include "backends/cuda/peer_check.h"
#include "base/error.h"
#include "runtime/selftest.h"
#include "runtime/watchdog.h"

namespace convserve {
namespace {

cuda::Precision precision_named(const std::string& name) {
  using enum cuda::Precision;
  const std::map<std::string, cuda::Precision> precisions = {
      {"fp32", Fp32}, {"tf32", Tf32}, {"fp16", Fp16}, {"bf16", Bf16}};
  return precisions.at(name);
}

cuda::Tuning tuning_for(const GpuSettings& settings) {
  using enum cuda::Fusion;
  using enum cuda::Layout;
  const std::map<std::string, cuda::Fusion> fusions = {
      {"off", Off}, {"ready", Ready}, {"compiled", Compiled}};
  const std::map<std::string, std::optional<cuda::Layout>> layouts = {
      {"auto", std::nullopt}, {"nchw", ChannelsFirst}, {"nhwc", ChannelsLast}};
  return {.fusion = fusions.at(settings.fusion),
          .layout = layouts.at(settings.layout),
          .heuristic = settings.heuristic == "b" ? cuda::Heuristic::B : cuda::Heuristic::A,
          .most_workspace = settings.workspace};
}

std::shared_ptr<cuda::PinnedBudget> count_pinned_memory_in(std::shared_ptr<ByteBudget> budget,
                                                           int64_t most_idle_bytes) {
  const auto claim = [budget = std::move(budget)](int64_t bytes) {
    auto part = std::make_shared<Claim>(budget);
    part->grow(Use::Pinned, bytes);
    return part;
  };
  return std::make_shared<cuda::PinnedBudget>(claim, most_idle_bytes);
}

const cuda::Library& library_for(const DeviceOptions& options) {
  if (options.gpu_library != nullptr) return *options.gpu_library;
  cuda::require_driver();
  return cuda::load_library();
}

void require_selftest(Device& device) {
  for (const SelftestResult& result : selftest(device)) {
    if (result.failure.empty()) continue;
    fail(Code::Unavailable, "{} failed its self-test on {}: {}; `convserve selftest` shows more",
         device.name(), result.name, result.failure);
  }
}

struct OpenedGpu {
  int index;
  std::shared_ptr<cuda::Gpu> gpu;
  Device* device;
};

// Leaves the two able to copy rightly. Says why that is slower than it should be, if it is.
std::optional<std::string> link(const cuda::Library& library, const OpenedGpu& a,
                                const OpenedGpu& b, bool uses_peer_copies) {
  const std::string pair = text("{} and {}", a.device->name(), b.device->name());
  std::optional<std::string> warning;
  if (uses_peer_copies) {
    const bool is_direct = a.index == b.index ||
                           (library.connect(a.index, b.index) && library.connect(b.index, a.index));
    const std::optional<std::string> fault = cuda::check_peer_copies(*a.device, *b.device);
    if (!fault && is_direct) return std::nullopt;
    if (!fault) return pair + " have no peer access, so the driver copies through the host";
    if (a.device->stream().is_broken() || b.device->stream().is_broken()) {
      fail(Code::Unavailable, "{}; try --gpu-peer-copies=false", *fault);
    }
    warning = text("{}, so copies between {} are staged through the host", *fault, pair);
  }
  a.gpu->stage_copies_with(b.index);
  b.gpu->stage_copies_with(a.index);
  if (const std::optional<std::string> fault = cuda::check_peer_copies(*a.device, *b.device)) {
    fail(Code::Unavailable, "{}, even through the host", *fault);
  }
  return warning;
}

void link_all(const cuda::Library& library, const std::vector<OpenedGpu>& gpus,
              const GpuSettings& settings, std::vector<std::string>& warnings) {
  for (auto a = gpus.begin(); a != gpus.end(); ++a) {
    for (auto b = std::next(a); b != gpus.end(); ++b) {
      const Watchdog watchdog({a->device, b->device}, settings.timeout_seconds);
      if (auto warning = link(library, *a, *b, settings.uses_peer_copies)) {
        warnings.push_back(std::move(*warning));
      }
    }
  }
}

// Each index's memory limit, from what is free before any is opened.
std::map<int, int64_t> check_cards(const cuda::Library& library, const std::vector<int>& indices,
                                   const DeviceOptions& options,
                                   std::vector<std::string>& warnings) {
  const int count = library.count_gpus();
  std::map<int, int64_t> limits;
  for (const int index : std::set(indices.begin(), indices.end())) {
    if (index >= count) {
      fail(Code::Unavailable, "there is no cuda:{}; there are {} GPUs", index, count);
    }
    const cuda::Card card = library.describe(index);
    with_context(text("cuda:{}", index), [&] { card.require(precision_named(options.precision)); });
    if (options.gpu.uses_memory_pool && !card.has_memory_pool) {
      warnings.push_back(text("cuda:{} has no memory pool, so each allocation stalls it", index));
    }
    limits[index] = options.memory_limit.value_or(library.free_bytes(index) / 5 * 4 /
                                                  std::ranges::count(indices, index));
  }
  return limits;
}

}  // namespace

std::vector<std::unique_ptr<Device>> open_gpus(std::vector<int> indices,
                                               const DeviceOptions& options,
                                               std::vector<std::string>& warnings) {
  const cuda::Library& library = library_for(options);
  if (indices.empty()) {
    indices.resize(library.count_gpus());
    std::ranges::iota(indices, 0);
  }
  if (indices.empty()) fail(Code::Unavailable, "the driver shows no GPU");
  const std::map<int, int64_t> limits = check_cards(library, indices, options, warnings);

  // A turn's transfers are pinned, so they and what is kept of them must leave room for requests.
  const auto buffers = options.host_buffers ? options.host_buffers : make_buffer_budget();
  const int64_t share = buffers->limit() / 4 / std::ssize(indices);
  cuda::Tuning tuning = tuning_for(options.gpu);
  tuning.pinned_bytes = share;
  const cuda::GpuOptions gpu_options{
      .uses_graphs = options.gpu.uses_graphs,
      .uses_memory_pool = options.gpu.uses_memory_pool,
      .pinned = count_pinned_memory_in(buffers, std::min(share, int64_t{1} << 30))};

  const cuda::Precision precision = precision_named(options.precision);
  std::vector<std::unique_ptr<Device>> devices;
  std::vector<OpenedGpu> opened;
  for (const int index : indices) {
    const auto earlier = std::ranges::count(opened, index, &OpenedGpu::index);
    const std::string name = text("cuda:{}{}", index, earlier > 0 ? text("/{}", earlier) : "");
    const std::shared_ptr<cuda::Gpu> gpu =
        with_context(name, [&] { return library.open(index, precision, gpu_options); });
    devices.push_back(cuda::make_device(name, gpu, precision, limits.at(index), tuning));
    opened.push_back({index, gpu, devices.back().get()});
    const Watchdog watchdog({devices.back().get()}, options.gpu.timeout_seconds);
    if (options.checks_gpus) require_selftest(*devices.back());
  }
  link_all(library, opened, options.gpu, warnings);
  return devices;
}

}  // namespace convserve

#include "backends/cpu/conv/choose_kernel.h"

#include <unistd.h>

#include "backends/cpu/conv/depthwise.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/conv/winograd.h"

namespace convserve::cpu {
namespace {

// Below this many input channels, a tap is too short a loop by itself.
constexpr int64_t kFewInputs = 8;
// Dot products pay for adding up their lanes only over a depth of this many vectors.
constexpr int64_t kLeastDotVectors = 8;
constexpr int64_t kLargeWeights = int64_t{16} << 20;

FilterPanels::Form direct_form(const Plane& plane, int64_t lanes) {
  const PlaneAxis& columns = plane.columns;
  const bool can_join = !plane.is_transposed && plane.groups == 1 && columns.dilation == 1;
  if (can_join && plane.inputs < kFewInputs) return {.joins_columns = true};
  if (plane.groups > 1 ||
      plane.outputs > std::min<int64_t>(Microkernels::kMostVectors, lanes / 2) ||
      plane.inputs % lanes != 0 || plane.inputs * plane.taps() < kLeastDotVectors * lanes) {
    return {};
  }
  return {.joins_columns = can_join && plane.columns_lie_joined(), .runs_along_depth = true};
}

std::unique_ptr<Kernel> choose(const KernelRequest& request, const Machine& machine, bool packs) {
  const std::optional<Plane> plane = Plane::of(request);
  std::optional<Finishing> finishing = plane ? Finishing::of(request, machine.simd) : std::nullopt;
  if (!plane || !finishing) return nullptr;
  const auto accept = [&](auto kernel) -> std::unique_ptr<Kernel> {
    if (kernel->scratch_bytes() > machine.scratch_bytes) return nullptr;
    if (packs) kernel->pack(*plane);
    return kernel;
  };

  if (plane->groups > 1 && plane->inputs == 1 && plane->outputs == 1) {
    if (!DepthwiseKernel::can_run(*plane, machine.simd)) return nullptr;
    return accept(std::make_unique<DepthwiseKernel>(*plane, std::move(*finishing), machine));
  }
  // Reading the weights is all there is to it, and oneDNN reads several streams at once.
  if (plane->pixels() == 1 && plane->weights->type().bytes() > kLargeWeights) return nullptr;
  const FilterPanels::Form form = direct_form(*plane, machine.simd.lanes);
  if (plane->channel_pitch != 1 && !form.joins_columns) return nullptr;
  FilterPanels filters(*plane, machine, form);
  if (!form.joins_columns && !form.runs_along_depth &&
      WinogradKernel::can_run(*plane, filters, machine.simd.lanes)) {
    auto winograd = std::make_unique<WinogradKernel>(*plane, *finishing, filters, machine);
    if (auto kernel = winograd->is_faster() ? accept(std::move(winograd)) : nullptr) return kernel;
  }
  return accept(
      std::make_unique<DirectKernel>(*plane, std::move(*finishing), std::move(filters), machine));
}

}  // namespace

Machine describe_machine(int threads, int64_t memory_limit, WeightStore& weights) {
  constexpr int64_t kUsualCache = int64_t{1} << 20;
  const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return {.simd = best_microkernels(),
          .threads = threads,
          .cache_bytes = cache > 0 ? cache : kUsualCache,
          .scratch_bytes = memory_limit / 8,
          .weights = weights};
}

bool has_own_layer(const KernelRequest& request, const Machine& machine) {
  return choose(request, machine, /*packs=*/false) != nullptr;
}

std::unique_ptr<Kernel> compile_own_layer(const KernelRequest& request, const Machine& machine) {
  return choose(request, machine, /*packs=*/true);
}

}  // namespace convserve::cpu

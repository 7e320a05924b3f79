#include "backends/cpu/conv/choose_kernel.h"

#include <unistd.h>

#include "backends/cpu/conv/depthwise.h"
#include "backends/cpu/conv/direct.h"
#include "backends/cpu/conv/winograd.h"
#include "backends/cpu/vectorized.h"

namespace convserve::cpu {
namespace {

// Below this many input channels, a tap is too short a loop by itself.
constexpr int64_t kFewInputs = 8;
// Dot products pay for adding up their lanes only over a depth of this many vectors.
constexpr int64_t kLeastDotVectors = 8;
constexpr int64_t kLargeWeights = int64_t{16} << 20;

// Winograd's transforms fill in an input's zeros, so with enough of those it is the slower one.
class WinogradUnlessSparse : public Kernel {
 public:
  WinogradUnlessSparse(const ConvGeometry& geometry, const FusedEpilogue& epilogue,
                       const PackedFilters& filters, const Machine& machine)
      : winograd_(geometry, epilogue, filters, machine),
        direct_(geometry, epilogue, filters, machine),
        cost_(winograd_.cost()) {}

  bool is_faster() const { return cost_ < 1; }

  std::string name() const override { return winograd_.name(); }
  int64_t scratch_bytes() const override {
    return std::max(winograd_.scratch_bytes(), direct_.scratch_bytes());
  }
  const PackedWeights* weights() const override { return winograd_.weights(); }
  void run(const KernelArguments& arguments) const override {
    const bool is_sparse = direct_.cost_on(floats(arguments.inputs[0])) < cost_;
    is_sparse ? direct_.run(arguments) : winograd_.run(arguments);
  }

  void pack(const ConvGeometry& geometry) {
    winograd_.pack(geometry);
    direct_.pack(geometry);
  }

 private:
  WinogradKernel winograd_;
  DirectKernel direct_;
  double cost_;
};

// Pairs waste less of the last vector, and halve the loads of a layer that has only one.
bool gains_from_pairs(const ConvGeometry& geometry, int64_t depth, const Microkernels& simd) {
  constexpr int64_t kLeastDepth = 8;
  const int64_t halves = ceil_divide(geometry.outputs, simd.lanes / 2);
  if (geometry.groups > 1 || depth < kLeastDepth) return false;
  return halves <= 2 ||
         (halves % 2 == 1 && simd.most_vectors > 2 && halves < 8 && depth >= 8 * halves);
}

PackedFilters::Form direct_form(const ConvGeometry& geometry, int64_t lanes) {
  const ConvAxis& columns = geometry.columns;
  const bool can_join = !geometry.is_transposed && geometry.groups == 1 && columns.dilation == 1;
  if (can_join && geometry.inputs < kFewInputs) return {.joins_columns = true};
  if (geometry.groups > 1 ||
      geometry.outputs > std::min<int64_t>(Microkernels::kMostVectors, lanes / 2) ||
      geometry.inputs % lanes != 0 ||
      geometry.inputs * geometry.taps() < kLeastDotVectors * lanes) {
    return {};
  }
  return {.joins_columns = can_join && geometry.columns_lie_joined(), .runs_along_depth = true};
}

std::unique_ptr<Kernel> choose(const KernelRequest& request, const Machine& given, bool packs) {
  const Machine machine = given.for_call(request.is_serial);
  const std::optional<ConvGeometry> geometry = ConvGeometry::of(request);
  std::optional<FusedEpilogue> epilogue =
      geometry ? FusedEpilogue::of(request, machine.simd) : std::nullopt;
  if (!geometry || !epilogue) return nullptr;
  const auto accept = [&](auto kernel) -> std::unique_ptr<Kernel> {
    if (kernel->scratch_bytes() > machine.scratch_bytes) return nullptr;
    if (packs) kernel->pack(*geometry);
    return kernel;
  };

  const auto depthwise = [&] {
    return accept(std::make_unique<DepthwiseKernel>(*geometry, std::move(*epilogue), machine));
  };
  const bool is_narrow = DepthwiseKernel::can_run(*geometry, machine.simd);
  if (is_narrow && geometry->inputs <= machine.simd.lanes) return depthwise();
  if (geometry->groups > 1 && geometry->inputs == 1 && geometry->outputs == 1) return nullptr;
  // Reading the weights is all there is to it, and oneDNN reads several streams at once.
  if (geometry->pixels() == 1 && geometry->weights->type().bytes() > kLargeWeights) return nullptr;
  PackedFilters::Form form = direct_form(*geometry, machine.simd.lanes);
  if (geometry->channel_pitch != 1 && !form.joins_columns) return nullptr;
  PackedFilters filters(*geometry, machine, form);
  if (filters.blocks_for(*geometry).empty()) return nullptr;
  const bool suits_winograd =
      form.is_plain() && WinogradKernel::can_run(*geometry, filters, machine.simd.lanes);
  if (suits_winograd) {
    auto winograd = std::make_unique<WinogradUnlessSparse>(*geometry, *epilogue, filters, machine);
    if (auto kernel = winograd->is_faster() ? accept(std::move(winograd)) : nullptr) return kernel;
  }
  if (is_narrow) return depthwise();
  // The choice must not depend on the region, or a layer's weights would be packed both ways.
  form.pairs_inputs = !form.runs_along_depth && !suits_winograd &&
                      gains_from_pairs(*geometry, filters.depth, machine.simd);
  if (form.pairs_inputs) filters = PackedFilters(*geometry, machine, form);
  if (filters.blocks_for(*geometry).empty()) return nullptr;
  return accept(
      std::make_unique<DirectKernel>(*geometry, std::move(*epilogue), std::move(filters), machine));
}

}  // namespace

int64_t core_cache_bytes() {
  constexpr int64_t kUsualCache = int64_t{1} << 20;
  const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return cache > 0 ? cache : kUsualCache;
}

Machine describe_machine(int threads, int64_t memory_limit, WeightStore& weights) {
  return {.simd = best_microkernels(),
          .threads = threads,
          .cache_bytes = core_cache_bytes(),
          .scratch_bytes = memory_limit / 8,
          .weights = weights,
          .packing_threads = threads};
}

bool has_conv_kernel(const KernelRequest& request, const Machine& machine) {
  return choose(request, machine, /*packs=*/false) != nullptr;
}

std::unique_ptr<Kernel> choose_conv_kernel(const KernelRequest& request, const Machine& machine) {
  return choose(request, machine, /*packs=*/true);
}

}  // namespace convserve::cpu
